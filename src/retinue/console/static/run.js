// One run: its totals, what it waits for, its timeline and its path through the team.

import { get } from "./api.js";
import { fill, h, redrawn } from "./dom.js";
import { address, date, search, sessionAddress, shortened } from "./format.js";
import { drawGraph } from "./graph.js";
import { followRun } from "./live.js";
import { badge, card, diff, heading, problem, totals } from "./parts.js";
import { feedback } from "./steering.js";
import { drawWorkflow } from "./workflow.js";

export async function runPage({ id, signal }) {
  const [title, usage, steps, picture, forks] = [h("div.title"), h("div.card"), h("div"), h("div"), h("div")];
  const reread = async () => showUsage(await get("run", { id }).then(({ run, usage }) => ({ run, usage })));
  const showUsage = redrawn(usage, (view) => [totals(view.usage), feedback(view.run, reread)]);
  const showTitle = redrawn(title, drawTitle);
  const showPicture = redrawn(picture, drawGraph);
  const showSteps = redrawn(
    steps,
    ({ workflow, status }) => workflow && card("Workflow", drawWorkflow(workflow, status)),
  );
  const keepStepInView = stepFollower(steps);
  let view;
  const live = await followRun(id, signal, (latest) => {
    const { run, usage, graph } = (view = latest);
    showTitle(run);
    showUsage({ run, usage });
    showPicture(graph);
    showSteps({ workflow: graph.workflow, status: run.status });
    keepStepInView();
  });
  if (signal.aborted) return null;
  requestAnimationFrame(keepStepInView); // once the page is laid out
  if (view.run.kind === "run")
    get("forks", { id })
      .then(drawForks, problem)
      .then((content) => fill(forks, content));

  const path = card(["Path through the team", h("a", { href: address("team", id) }, "Enlarge")], picture);
  const overlay = view.overlay && card("Overlay", diff(view.overlay, "None: the team is the same."));
  return [
    h("div.run-head", null, title, live.buttons),
    live.questions,
    live.notices,
    h(
      "div.run-body",
      null,
      live.timeline,
      h("aside", null, usage, overlay, forks, steps, view.run.kind !== "dialogue" && path),
    ),
  ];
}

/** The side column scrolls by itself. It follows a workflow from step to step, and otherwise stays put. */
function stepFollower(steps) {
  let followed;
  return () => {
    const marked = steps.querySelectorAll("[data-state=live], [data-state=stopped], [data-state=failed]");
    const [step, column] = [[...marked].at(-1), steps.closest("aside")];
    if (!step?.isConnected || followed === (followed = step.getAttribute("transform"))) return;
    const [box, frame] = [step, column].map((element) => element.getBoundingClientRect());
    const bottom = Math.min(frame.bottom, innerHeight);
    if (box.top < frame.top || box.bottom > bottom) column.scrollBy(0, box.top - (frame.top + bottom) / 2);
  };
}

const compareLink = (a, b) => h("a", { href: search("compare", { a, b }) }, "Compare");

function drawTitle(run) {
  const { fork_of, conversation, experiment, variant, judges } = run.labels;
  const facts = [
    badge(run.status),
    h("a", { href: search("runs", { team: run.team }) }, run.team),
    h("code", null, run.run_id),
    h("span", null, date(run.started_at)),
    run.session && run.kind === "run" && h("a", { href: sessionAddress(run) }, `session ${run.session}`),
    run.user && h("a", { href: search("runs", { user: run.user }) }, `user ${run.user}`),
    run.caller && h("span", null, `for ${run.caller}`),
    fork_of && [
      h("a", { href: address("runs", fork_of) }, `fork of ${fork_of}`),
      compareLink(fork_of, run.run_id),
    ],
    conversation && h("a", { href: address("dialogues", conversation) }, "its dialogue"),
    variant && h("span", null, `trial of ${variant} in ${experiment}`),
    judges && h("a", { href: address("runs", judges) }, "the trial that it judges"),
  ];
  return [heading(shortened(run.input, 140) || "(no input)"), h("p.facts", null, facts)];
}

function drawForks(forks) {
  const line = ({ run_id, status, labels }) =>
    h(
      "p.facts",
      null,
      badge(status),
      h("a", { href: address("runs", run_id) }, `fork ${run_id}`),
      compareLink(labels.fork_of, run_id),
    );
  return forks.length > 0 && card("Forks", forks.map(line));
}
