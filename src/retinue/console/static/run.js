// One run: its totals, what it waits for, its timeline and its path through the team.

import { get, keepFresh } from "./api.js";
import { h, redrawn } from "./dom.js";
import { address, cost, date, duration, number, shortened } from "./format.js";
import { drawGraph } from "./graph.js";
import { badge, heading } from "./parts.js";
import { controls, isFinished, question, whyNotResumable } from "./steering.js";
import { Timeline } from "./timeline.js";

export async function runPage({ id, signal }) {
  const [title, buttons, totals, questions, picture] = [
    h("div.title"),
    h("div.actions"),
    h("dl.totals.card"),
    h("div"),
    h("div"),
  ];
  const timeline = new Timeline(id);
  let view = {};
  let hurry;
  const changed = () => hurry();

  const showTitle = redrawn(title, drawTitle);
  const showButtons = redrawn(buttons, (state) => controls(id, state, changed));
  const showTotals = redrawn(totals, drawTotals);
  const showPicture = redrawn(picture, drawGraph);
  const showQuestions = redrawn(questions, ({ pending, note }) => [
    note && h("p.notice", null, note),
    pending.map((asked) => question(id, asked, changed)),
  ]);

  hurry = await keepFresh(signal, async () => {
    view = { ...view, ...(await get("run", { id, after: timeline.seq })) };
    if (signal.aborted) return false;
    const { run, pending, has_definition } = view;
    const note = whyNotResumable(run, has_definition);
    const isAtWork = ["running", "queued"].includes(run.status);
    timeline.extend(view.events, { canFork: !note, isAtWork });
    showTitle(run);
    showButtons({ kind: run.kind, status: run.status, canResume: !note && !pending.length });
    showTotals(view.usage);
    showPicture(view.graph);
    showQuestions({ pending: isAtWork ? [] : pending, note: !isFinished(run) && note });
    return !isFinished(run);
  });

  const enlarge = h("a", { href: address("team", id) }, "Enlarge");
  const path = h(
    "section.card",
    null,
    h("header", null, h("h2", null, "Path through the team"), enlarge),
    picture,
  );
  return [
    h("div.run-head", null, title, buttons),
    questions,
    h("div.run-body", null, timeline.element, h("aside", null, totals, view.run.kind !== "dialogue" && path)),
  ];
}

function drawTitle(run) {
  const { fork_of, conversation, experiment, variant, judges } = run.labels;
  const runsWith = (filters) => `#/runs?${new URLSearchParams({ team: run.team, ...filters })}`;
  const facts = [
    badge(run.status),
    h("a", { href: runsWith() }, run.team),
    h("code", null, run.run_id),
    h("span", null, date(run.started_at)),
    run.session && h("a", { href: runsWith({ session: run.session }) }, `session ${run.session}`),
    run.caller && h("span", null, `for ${run.caller}`),
    fork_of && h("a", { href: address("runs", fork_of) }, `fork of ${fork_of}`),
    conversation && h("a", { href: address("dialogues", conversation) }, "its dialogue"),
    variant && h("span", null, `trial of ${variant} in ${experiment}`),
    judges && h("a", { href: address("runs", judges) }, "the trial that it judges"),
  ];
  return [heading(shortened(run.input, 140) || "(no input)"), h("p.facts", null, facts)];
}

function drawTotals(usage) {
  const totals = {
    Steps: number(usage.steps),
    "Tokens in": number(usage.input_tokens),
    "Tokens out": number(usage.output_tokens),
    Cost: cost(usage.cost, usage.unpriced),
    Time: duration(usage.seconds),
  };
  return Object.entries(totals).map(([name, value]) =>
    h("div", null, h("dt", null, name), h("dd", null, value)),
  );
}
