// Filters that the address keeps, and a live list with pages under them.

import { get, keepFresh } from "./api.js";
import { h, redrawn } from "./dom.js";
import { empty, problem } from "./parts.js";

const TYPING_MILLISECONDS = 150;
const PAGING = ["before", "skip"];
const STATUSES = [
  "running",
  "waiting",
  "paused",
  "queued",
  "completed",
  "failed",
  "interrupted",
  "cancelled",
];
const KINDS = ["run", "swarm", "dialogue", "move"];

const pagePath = () => location.hash.split("?")[0] || "#/runs";

export const searchBox = (noun) =>
  h("input", { type: "search", name: "text", placeholder: `Search ${noun}`, "aria-label": "Search" });

export const filter = (name, label, type = "text") => h("label", null, label, h("input", { name, type }));

function choice(name, any, values, words = (value) => value) {
  const options = values.map((value) => h("option", { value }, words(value)));
  return h("select", { name, "aria-label": name.replace("is_", "").replace("_", " ") }, h("option", { value: "" }, any), options);
}

/** Those of `retinue runs`. */
export const runFilters = () => [
  searchBox("inputs, answers and sessions"),
  choice("status", "Any status", STATUSES),
  choice("feedback", "Any feedback", ["good", "bad"], (rating) => `marked ${rating}`),
  choice("is_trial", "With trials", ["false", "true"], (is) => (is === "true" ? "Only trials" : "No trials")),
  h(
    "details",
    null,
    h("summary.button", null, "More filters"),
    h(
      "div",
      null,
      ["Team", "User", "Session", "Agent", "Tool"].map((label) => filter(label.toLowerCase(), label)),
      filter("since", "From", "date"),
      filter("until", "To", "date"),
      choice("kind", "Any kind", KINDS),
      choice("tool_failed", "Any tool outcome", ["true"], () => "A tool failed"),
    ),
  ),
];

/** Keeps `query` and the address in step with the named fields in `content`, and then calls `changed`. */
export function filterBar({ query, signal }, content, changed) {
  let typing;
  const apply = () => {
    if (signal.aborted) return;
    for (const name of PAGING) query.delete(name);
    for (const { name, value } of fields) value.trim() ? query.set(name, value.trim()) : query.delete(name);
    history.replaceState(history.state, "", query.size ? `${pagePath()}?${query}` : pagePath());
    changed();
  };
  const oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(apply, TYPING_MILLISECONDS);
  };
  const element = h("div.filters", { role: "search", oninput }, content);
  const fields = element.querySelectorAll("[name]");
  for (const field of fields) {
    field.value = query.get(field.name) ?? "";
    if (field.value) field.closest("details")?.setAttribute("open", "");
  }
  return element;
}

/** `noun` names both the rows and the API that lists them. `draw` shows those found. */
export async function listing(visit, { noun, filters, draw, whenEmpty }) {
  const { query, signal } = visit;
  const [results, path] = [h("div"), pagePath()];
  const pageLink = (cursor, text) => {
    const kept = [...query].filter(([name]) => !PAGING.includes(name));
    return h(
      "a.button",
      { href: `${path}?${new URLSearchParams([...kept, ...Object.entries(cursor)])}` },
      text,
    );
  };
  const show = redrawn(results, ({ runs, older, error }) => {
    if (error) return problem({ message: error });
    const clear = h("a", { href: path }, "Clear the search and filters");
    const list = runs.length ? draw(runs) : query.size ? empty(`No ${noun} match`, clear) : whenEmpty;
    const pages = [query.has("before") && pageLink({}, "Newest"), older && pageLink(older, "Older")];
    return [h("div.card.flush", null, list), h("div.pages", null, pages)];
  });
  const refresh = async () => {
    const asked = String(query);
    const found = await get(noun, Object.fromEntries(query));
    if (asked === String(query)) show({ ...found, asked, minute: Math.floor(Date.now() / 60_000) });
  };
  await keepFresh(signal, refresh);
  return [
    filterBar(visit, filters, () => refresh().catch((error) => show({ error: error.message }))),
    results,
  ];
}
