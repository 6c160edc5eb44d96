// The list of runs, from which some can be selected to compare them or to make cases of them.

import { post } from "./api.js";
import { fill, h } from "./dom.js";
import { address, ago, cost, counted, date, duration, number, search, sessionAddress } from "./format.js";
import { listing, runFilters } from "./listing.js";
import { badge, empty, form, heading, rowLink, table, toast } from "./parts.js";

const COLUMNS = [
  ["status", "Status", (run) => badge(run.status)],
  ["wide", "Input and outcome", about],
  ["name", "Team", (run) => [h("div", null, run.team), h("small", null, run.agent)]],
  ["name", "Session", (run) => [h("div", null, sessionLink(run)), h("small", null, run.user)]],
  ["figure", "Steps", (run) => number(run.steps)],
  ["figure", "Tokens", (run) => number(run.input_tokens + run.output_tokens)],
  ["figure", "Cost", (run) => cost(run.cost, run.unpriced)],
  ["figure", "Time", (run) => duration(run.seconds)],
  ["when", "Started", (run) => h("span", { title: date(run.started_at) }, ago(run.started_at))],
];

const sessionLink = (run) =>
  run.session && run.kind === "run" && h("a", { href: sessionAddress(run) }, run.session);

function about(run) {
  const tags = [
    run.kind !== "run" && run.kind,
    run.labels.fork_of && "fork",
    run.labels.variant,
    run.feedback,
  ];
  return [
    h(
      "div",
      null,
      tags.map((tag) => tag && h("span.tag", { "data-tone": tag }, tag)),
      rowLink(address("runs", run.run_id), run.input || "(no input)"),
    ),
    h("small", null, run.error ?? run.output),
  ];
}

const selected = new Map(); // by id, the run's number. It outlasts paging and searching.

export async function runsPage(visit) {
  const bar = h("div.selection");
  const showSelection = () => fill(bar, selected.size > 0 && drawSelection(clear));
  const clear = () => {
    selected.clear();
    for (const box of document.querySelectorAll("td.select input, th.select input")) box.checked = false;
    showSelection();
  };
  const checkbox = (run) => {
    const onchange = ({ target }) => {
      target.checked ? selected.set(run.run_id, run.number) : selected.delete(run.run_id);
      showSelection();
    };
    return h("input", {
      type: "checkbox",
      "aria-label": "Select",
      checked: selected.has(run.run_id),
      onchange,
    });
  };
  const list = await listing(visit, {
    noun: "runs",
    filters: runFilters(),
    draw: (runs) => table([["select", selectAll(), checkbox], ...COLUMNS], runs),
    whenEmpty: empty(
      "No runs yet",
      "Start one with ",
      h("code", null, 'retinue run TEAM "…"'),
      " and it appears here.",
    ),
  });
  showSelection();
  return [heading("Runs"), list, bar];
}

function selectAll() {
  const onchange = ({ target }) => {
    for (const box of target.closest("table").querySelectorAll("td.select input"))
      if (box.checked !== target.checked) box.click();
  };
  return h("input", { type: "checkbox", "aria-label": "All on this page", onchange });
}

function drawSelection(clear) {
  const ids = [...selected.keys()].sort((a, b) => selected.get(a) - selected.get(b));
  const download = async () => {
    const href = URL.createObjectURL(new Blob([await post("cases", { ids })]));
    h("a", { href, download: "cases.jsonl" }).click();
    toast(`${counted(ids.length, "case")} in cases.jsonl. Name that file as an experiment's cases.`);
  };
  return [
    h("b", null, `${counted(ids.length, "run")} selected`),
    ids.length === 2 && h("a.button", { href: search("compare", { a: ids[0], b: ids[1] }) }, "Compare"),
    form(download, h("button", null, "Save as cases")),
    h("button.quiet", { onclick: clear }, "Clear"),
  ];
}
