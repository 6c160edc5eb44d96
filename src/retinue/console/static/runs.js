// The list of runs.

import { add, h } from "./dom.js";
import { address, ago, cost, date, duration, number } from "./format.js";
import { listing } from "./listing.js";
import { badge, empty, heading, rowLink, table } from "./parts.js";

const STATUSES = ["running", "waiting", "paused", "queued", "completed", "failed", "interrupted", "cancelled"];
const KINDS = ["run", "swarm", "dialogue", "move"];

/** A run's totals reach the list when it stops. */
const total = (cell) => (run) => (run.stopped_at ? cell(run) : "");

const COLUMNS = [
  ["status", "Status", (run) => badge(run.status)],
  ["wide", "Input and outcome", about],
  ["name", "Team", (run) => [h("div", null, run.team), h("small", null, run.agent)]],
  ["figure", "Steps", total((run) => number(run.steps))],
  ["figure", "Tokens", total((run) => number(run.input_tokens + run.output_tokens))],
  ["figure", "Cost", total((run) => cost(run.cost, run.unpriced))],
  ["figure", "Time", total((run) => duration(run.seconds))],
  ["when", "Started", (run) => h("span", { title: date(run.started_at) }, ago(run.started_at))],
];

function about(run) {
  const tags = [run.kind !== "run" && run.kind, run.labels.fork_of && "fork", run.labels.variant];
  return [
    h(
      "div",
      null,
      tags.map((tag) => tag && h("span.tag", null, tag)),
      rowLink(address("runs", run.run_id), run.input || "(no input)"),
    ),
    h("small", null, run.error ?? run.output),
  ];
}

const option = (value) => h("option", { value }, value);
const choice = (name, any, values) =>
  h("select", { name, "aria-label": name }, h("option", { value: "" }, any), values.map(option));

export async function runsPage(visit) {
  const teams = new Set(visit.query.getAll("team"));
  const team = choice("team", "Any team", [...teams]);
  const draw = (runs) => {
    for (const { team: name } of runs) {
      if (name && !teams.has(name)) add(team, option(name));
      teams.add(name);
    }
    return table(COLUMNS, runs);
  };
  const session = visit.query.get("session");
  const list = await listing(visit, {
    noun: "runs",
    filters: [choice("status", "Any status", STATUSES), team, choice("kind", "Any kind", KINDS)],
    draw,
    whenEmpty: empty(
      "No runs yet",
      "Start one with ",
      h("code", null, 'retinue run TEAM "…"'),
      " and it appears here.",
    ),
  });
  return [heading(session ? `Runs in session ${session}` : "Runs"), list];
}
