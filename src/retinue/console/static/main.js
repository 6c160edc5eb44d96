// Chooses the page from the address, and looks after the reader's place, the keyboard and the theme.

import { comparePage } from "./compare.js";
import { dialoguePage, dialoguesPage } from "./dialogues.js";
import { fill, h } from "./dom.js";
import { experimentPage, experimentsPage } from "./experiments.js";
import { startLogin } from "./login.js";
import { overviewPage } from "./overview.js";
import { dialog, heading, problem } from "./parts.js";
import { runPage } from "./run.js";
import { runsPage } from "./runs.js";
import { talkPage } from "./talk.js";
import { teamPage } from "./team.js";

// For each section, its page without an id and its page with one.
const PAGES = new Map([
  ["runs", [runsPage, runPage]],
  ["talk", [talkPage, talkPage]],
  ["overview", [overviewPage, overviewPage]],
  ["compare", [comparePage, comparePage]],
  ["team", [teamPage, teamPage]],
  ["dialogues", [dialoguesPage, dialoguePage]],
  ["experiments", [experimentsPage, experimentPage]],
]);
const KEYS = [
  ["1 2 3 4 5 6", "Go to the pages, in their order"],
  ["/", "Search"],
  ["j k", "Next and previous row"],
  ["Enter", "Open the row, or its prompt"],
  ["x", "Select the row"],
  ["f", "Fork from the row"],
  ["Esc", "Close, or leave a field"],
  ["t", "Switch between light and dark"],
  ["?", "Show these keys"],
];

const main = document.querySelector("main");
const links = [...document.querySelectorAll("nav a")];
const places = new Map(); // by entry in the history: what its page wants back when the reader returns
let visit = new AbortController();

function placeInHistory() {
  if (!history.state) history.replaceState(crypto.randomUUID(), "");
  if (!places.has(history.state)) places.set(history.state, {});
  return places.get(history.state);
}

async function show() {
  visit.abort();
  const { signal } = (visit = new AbortController());
  const place = placeInHistory();
  const [path, query] = (location.hash.slice(2) || "runs").split(/\?(.*)/);
  const [section, id] = path.split(/\/(.*)/);
  for (const link of links) link.ariaCurrent = link.hash === `#/${section}` ? "page" : null;
  document.querySelector("dialog")?.close();
  main.ariaBusy = true;
  let content;
  try {
    if (!PAGES.has(section)) throw new Error("There is no such page.");
    const page = PAGES.get(section)[id ? 1 : 0];
    content = await page({
      id: decodeURIComponent(id ?? ""),
      query: new URLSearchParams(query),
      signal,
      place,
    });
  } catch (error) {
    content = [
      heading("This cannot be shown"),
      problem(error),
      h("p", null, h("button", { onclick: show }, "Try again")),
    ];
  }
  if (signal.aborted) return;
  fill(main, content).ariaBusy = false;
  scrollTo(0, place.scrolled ?? 0);
  (main.querySelector("[data-focus]") ?? main).focus({ preventScroll: "scrolled" in place });
  if (document.activeElement === main) scrollTo(0, place.scrolled ?? 0);
  addEventListener("scroll", () => (place.scrolled = scrollY), { signal });
}

function moveFocus(by) {
  const rows = [...main.querySelectorAll("[data-row]")].filter((row) => row.checkVisibility());
  const now = rows.indexOf(document.activeElement.closest("[data-row]"));
  rows[Math.max(0, now + by)]?.focus();
}

function showKeys() {
  const line = ([keys, effect]) => [
    h(
      "dt",
      null,
      keys.split(" ").map((key) => h("kbd", null, key)),
    ),
    h("dd", null, effect),
  ];
  dialog("Keys", h("dl.keys", null, KEYS.map(line))).classList.add("narrow");
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme
    ? dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.theme = dataset.theme = isDark ? "light" : "dark";
  dispatchEvent(new Event("themechange"));
}

const SHORTCUTS = new Map([
  ...links.map((link, index) => [String(index + 1), () => link.click()]),
  ["/", () => main.querySelector("[type=search]")?.focus()],
  ["j", () => moveFocus(1)],
  ["k", () => moveFocus(-1)],
  ["x", () => document.activeElement.closest("tr")?.querySelector("[type=checkbox]")?.click()],
  ["f", () => document.activeElement.closest("[data-row]")?.querySelector(".fork")?.click()],
  ["t", switchTheme],
  ["?", showKeys],
]);

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog")) return;
  if (event.target.matches("input:not([type=checkbox]), textarea, select")) {
    if (event.key !== "Escape") return;
    main.focus({ preventScroll: true });
  } else if (event.key === "Enter" && event.target.matches("li[data-row]")) {
    event.target.querySelector(".prompt")?.click();
  } else if (SHORTCUTS.has(event.key)) {
    SHORTCUTS.get(event.key)();
  } else return;
  event.preventDefault();
}

if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;
history.scrollRestoration = "manual"; // The browser would restore it before the page has its content.
document.querySelector("#theme").onclick = switchTheme;
document.querySelector("#keys").onclick = showKeys;
addEventListener("keydown", onKey);
// A key that is pressed inside a report does not reach this window.
main.addEventListener(
  "load",
  ({ target }) => target.contentDocument?.addEventListener("keydown", onKey),
  true,
);
await startLogin(show);
addEventListener("hashchange", show);
show();
