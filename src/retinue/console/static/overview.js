// Totals over the runs that match the filters, and all that waits for a person.

import { get, keepFresh } from "./api.js";
import { h, redrawn } from "./dom.js";
import { address, ago, cost, counted, duration, number, search } from "./format.js";
import { filterBar, runFilters } from "./listing.js";
import { badge, empty, figures, heading, rowLink, table } from "./parts.js";
import { questionTitle } from "./questions.js";

const POLL = 5000; // milliseconds
const DAYS_DRAWN = 60;
const MAX_ROWS = 200;
const GROUPS = ["day", "agent", "model", "user", "team"];

export async function overviewPage(visit) {
  const { query, signal } = visit;
  const [summary, waiting, groups] = [h("div.card"), h("div"), h("div")];
  const by = query.get("by") ?? "day";
  const filters = () => Object.fromEntries([...query].filter(([name]) => name !== "by"));
  const showSummary = redrawn(summary, drawSummary);
  const showWaiting = redrawn(waiting, ([found, where]) => drawWaiting(found, where));
  const showGroups = redrawn(groups, ([rows, where]) => drawGroups(rows, by, where));

  const refreshDays = async () => {
    const where = filters();
    const days = await get("usage", { ...where, by: "day" });
    showSummary(days);
    if (by === "day") showGroups([days, where]);
    return POLL;
  };
  const refreshRest = async () => {
    const where = filters();
    const [rows, found] = await Promise.all([
      by !== "day" && get("usage", { ...where, by }),
      get("waiting", where),
    ]);
    if (rows) showGroups([rows, where]);
    showWaiting([found, where]);
    return POLL;
  };
  const hurries = await Promise.all([keepFresh(signal, refreshDays), keepFresh(signal, refreshRest)]);
  return [
    heading("Overview"),
    filterBar(visit, runFilters(), () => hurries.forEach((hurry) => hurry())),
    h("div.stack", null, summary, waiting, groups),
  ];
}

const sum = (rows, name) => rows.reduce((total, row) => total + (row[name] ?? 0), 0);

function drawSummary(days) {
  if (!days.length) return empty("No runs to add up", "None has been made yet, or none matches the filters.");
  const [runs, failed] = [sum(days, "runs"), sum(days, "failed")];
  const isPriced = days.some((day) => day.cost != null);
  return [
    figures({
      Runs: number(runs),
      Failed: `${number(failed)} (${((100 * failed) / runs).toFixed(1)}%)`,
      Tokens: number(sum(days, "input_tokens") + sum(days, "output_tokens")),
      Cost: cost(isPriced ? sum(days, "cost") : null, sum(days, "unpriced")),
      "Time a run": duration(sum(days, "seconds") / runs),
    }),
    drawDays(days),
  ];
}

/** A bar for each of the last days, with or without runs. */
function drawDays(days) {
  const byDay = new Map(days.map((day) => [day.key, day]));
  const times = days.map(({ key }) => Date.parse(key));
  const count = Math.min(DAYS_DRAWN, (Math.max(...times) - Math.min(...times)) / 86_400_000 + 1);
  if (count < 2) return null;
  const keys = Array.from({ length: count }, (_, index) =>
    new Date(Math.max(...times) - (count - 1 - index) * 86_400_000).toISOString().slice(0, 10),
  );
  const most = Math.max(...keys.map((key) => byDay.get(key)?.runs ?? 0));
  const part = (name, runs) => {
    const element = h("div", { class: name });
    element.style.height = `${(100 * runs) / most}%`;
    return element;
  };
  const bar = (key) => {
    const { runs = 0, failed = 0 } = byDay.get(key) ?? {};
    const title = `${key}: ${counted(runs, "run")}, ${number(failed)} failed`;
    return h("div", { title }, part("fine", runs - failed), part("failed", failed));
  };
  return [
    h("div.bars", { role: "img", "aria-label": "Runs and failures by day" }, keys.map(bar)),
    h("p.axis", null, h("small", null, keys[0]), h("small", null, keys.at(-1))),
  ];
}

function drawWaiting(found, where) {
  const about = ({ run, asks }) => [
    h(
      "div",
      null,
      rowLink(address("runs", run.run_id), asks.map(questionTitle).join("; ") || "It can be resumed"),
    ),
    h("small", null, run.input),
  ];
  const columns = [
    ["status", "Status", ({ run }) => badge(run.status)],
    ["wide", "Waits for a person", about],
    ["name", "Team", ({ run }) => [h("div", null, run.team), h("small", null, run.user)]],
    ["when", "Since", ({ run }) => ago(run.stopped_at ?? run.started_at)],
  ];
  const rows = found.flatMap(({ rows }) => rows);
  const more = ({ kind, status, has_more }) => {
    const href = search("runs", { is_trial: false, ...where, kind, status });
    return has_more && h("p.more", null, h("a", { href }, `All ${status} ${kind}s`));
  };
  if (!rows.length) return h("p.card.muted", null, "Nothing waits for a person.");
  return h("div.card.flush.waiting", null, table(columns, rows), found.map(more));
}

function drawGroups(rows, by, where) {
  const tab = (name) =>
    h(
      "a",
      { href: search("overview", { ...where, by: name }), "aria-current": name === by && "page" },
      `By ${name}`,
    );
  const narrowed = (key) => (by === "day" ? { since: key, until: key } : { [by]: key });
  const name = ({ key, caller }) => [
    key && by !== "model" ? rowLink(search("runs", { ...where, ...narrowed(key) }), key) : key || "(none)",
    caller && h("small", null, `for ${caller}`),
  ];
  const columns = [
    ["wide", by === "day" ? "Day (UTC)" : by[0].toUpperCase() + by.slice(1), name],
    ["number", "Runs", (row) => number(row.runs)],
    ["number", "Failed", (row) => number(row.failed)],
    ["figure", "Tokens", (row) => number(row.input_tokens + row.output_tokens)],
    ["number", "Cost", (row) => cost(row.cost, row.unpriced)],
    ["figure", "Time a run", (row) => duration(row.seconds / row.runs)],
  ];
  const sorted = rows.toSorted((a, b) =>
    by === "day" ? b.key.localeCompare(a.key) : b.cost - a.cost || b.runs - a.runs,
  );
  return [
    h("nav.tabs", { "aria-label": "Totals" }, GROUPS.map(tab)),
    h(
      "div.card.flush.groups",
      null,
      table(columns, sorted.slice(0, MAX_ROWS)),
      rows.length > MAX_ROWS && h("p.more", null, `The first ${MAX_ROWS} of ${number(rows.length)}.`),
    ),
  ];
}
