// Follows one run, and keeps up the parts that its own page and a session's page share.

import { FAST_POLL, SLOW_POLL, get, keepFresh } from "./api.js";
import { h, redrawn } from "./dom.js";
import { holdOff } from "./parts.js";
import { Questions } from "./questions.js";
import { controls, isAtWork, isFinished, whyNotResumable } from "./steering.js";
import { Timeline } from "./timeline.js";

const TRIAL_CAUTION =
  "This is a trial of an experiment. If you go on with it here, its tools run for real, even if its case has recorded results.";

/** `onView` is given all that is known of the run, each time that it has been asked for. */
export async function followRun(id, signal, onView) {
  let view = {};
  let hurry;
  const changed = () => hurry();
  const [timeline, questions] = [new Timeline(id), new Questions(id, changed)];
  const [buttons, notices] = [h("div.actions"), h("div")];
  const showNotices = redrawn(notices, drawNotices);
  const showButtons = redrawn(buttons, (state) => {
    if (buttons.isConnected) holdOff(buttons); // Resume takes the place of Pause.
    return controls(id, state, changed);
  });

  hurry = await keepFresh(signal, async () => {
    view = { ...view, ...(await get("run", { id, after: timeline.seq })) };
    if (signal.aborted) return false;
    const { run, pending, messages, pauses } = view;
    const note = whyNotResumable(run, view.has_definition);
    timeline.extend(view.events, { canFork: !note, isAtWork: isAtWork(run) });
    timeline.showDrafts(view.drafts);
    questions.update(view, isAtWork(run));
    showButtons({
      kind: run.kind,
      status: run.status,
      canResume: !note && !pending.length,
      isPausing: pauses > timeline.heeded.pause,
    });
    const caution = run.labels.variant && !isAtWork(run) && TRIAL_CAUTION;
    showNotices({ note: note || caution, unread: messages.slice(timeline.heeded.message), isOver: isFinished(run) });
    onView(view);
    return isAtWork(run) ? FAST_POLL : !isFinished(run) && SLOW_POLL;
  });
  return { timeline: timeline.element, questions: questions.element, buttons, notices };
}

function drawNotices({ note, unread, isOver }) {
  const when = isOver
    ? "The run ended before it read this message: "
    : "To be read before the next model call: ";
  return [
    note && !isOver && h("p.notice", null, note),
    unread.map((text) => h("p.notice", null, h("b", null, when), text)),
  ];
}
