// The forms through which a person acts on a run.

import { post } from "./api.js";
import { h } from "./dom.js";
import { address } from "./format.js";
import { badge, form, formDialog } from "./parts.js";

const OVERLAY_EXAMPLE = "agents:\n  - name: editor\n    system_prompt: Be brief.\n    llm: {temperature: 0}";

export const isFinished = (run) => ["completed", "cancelled"].includes(run.status);
export const isAtWork = (run) => ["running", "queued"].includes(run.status);

export function whyNotResumable(run, hasDefinition) {
  if (run.kind !== "run")
    return `This is a ${run.kind} run. It can be viewed here, but not resumed or forked.`;
  if (hasDefinition) return "";
  return "This team was built in Python. You can decide its calls here, but it goes on only in that program: team.resume(run_id).";
}

export function controls(id, { kind, status, canResume, isPausing }, changed) {
  if (kind !== "run" || isFinished({ status })) return [];
  const action = (name) => () => post(name, { id }).finally(changed);
  return [
    isAtWork({ status })
      ? form(action("pause"), h("button", { disabled: isPausing }, isPausing ? "Pausing…" : "Pause"))
      : canResume && form(action("resume"), h("button.primary", null, "Resume")),
    h("button", { onclick: () => askForMessage(id, changed) }, "Add a message"),
    h("button", { onclick: () => confirmCancel(action("cancel")) }, "Cancel run"),
  ];
}

function askForMessage(id, changed) {
  const field = h("textarea", {
    name: "text",
    rows: 4,
    required: true,
    autofocus: true,
    "aria-label": "Message",
  });
  formDialog("Add a message", "Send", ({ text }) => post("message", { id, text }).then(changed), field);
}

function confirmCancel(cancel) {
  const warning = h("p", null, "A cancelled run cannot be resumed, only forked.");
  formDialog("Cancel this run?", "Cancel it", cancel, warning);
}

export const overlayField = (attributes) =>
  h(
    "label",
    null,
    "Overlay, as YAML or a file's path (optional)",
    h("textarea.code", { name: "overlay", placeholder: OVERLAY_EXAMPLE, spellcheck: "false", ...attributes }),
  );

export function askForFork(id, after) {
  const fork = async ({ overlay }) => {
    location.hash = address("runs", await post("fork", { id, after, overlay }));
  };
  const words =
    "A new run copies what came before this step and goes on from there. Its model and tool calls are real.";
  formDialog(
    "Fork from this step",
    "Start the fork",
    fork,
    h("p", null, words),
    overlayField({ rows: 7, autofocus: true }),
  );
}

export const feedbackBadge = ({ feedback }) => feedback && badge(feedback, `marked ${feedback}`);

/** The run's feedback, and the buttons that give it. `changed` is called once it is stored. */
export function feedback(run, changed) {
  if (run.kind !== "run" || isAtWork(run)) return null;
  const send = (good, more) => post("feedback", { id: run.run_id, good, ...more }).then(changed);
  const field = (name, label, value) =>
    h("label", null, label, h("textarea", { name, rows: 2, autofocus: name === "note" }, value));
  const markBad = () =>
    formDialog(
      "Mark this run bad",
      "Mark it",
      (fields) => send(false, fields),
      field("note", "What was wrong (optional)", run.feedback_note),
      field("expected", "What a right answer holds (optional)", run.expected),
    );
  const isMarked = (rating) => ({ "aria-pressed": String(run.feedback === rating) });
  return h(
    "div.feedback",
    null,
    feedbackBadge(run),
    h("small", null, run.feedback_note, run.expected && ` Expected: ${run.expected}`),
    form(() => send(true), h("button.quiet", isMarked("good"), "Good")),
    h("button.quiet", { onclick: markBad, ...isMarked("bad") }, "Bad"),
  );
}
