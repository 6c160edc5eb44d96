// Two runs side by side, from where they part.

import { get, keepFresh } from "./api.js";
import { h, redrawn } from "./dom.js";
import { address, counted } from "./format.js";
import { badge, card, diff, heading, totals } from "./parts.js";
import { feedbackBadge, isAtWork, isFinished } from "./steering.js";
import { Timeline } from "./timeline.js";

export async function comparePage({ query, signal }) {
  const [a, b] = [query.get("a"), query.get("b")];
  if (!a || !b) throw new Error("Select two runs in the list of runs, and press Compare.");
  const sides = [drawSide(a, "−"), drawSide(b, "+")];
  const columns = h(
    "div.pair.compared",
    null,
    sides.map((side) => side.element),
  );
  const [parting, overlay] = [h("span"), h("div")];
  const onchange = ({ target }) => columns.classList.toggle("whole", target.checked);
  const toggle = h("label", null, h("input", { type: "checkbox", onchange }), " Show the shared steps");
  const showOverlay = redrawn(overlay, (lines) =>
    lines
      ? diff(lines, "The two teams are the same.")
      : h("p.muted", null, "A team built in Python cannot be compared."),
  );

  await keepFresh(signal, async () => {
    const runs = await Promise.all(sides.map((side) => side.refresh()));
    const { shared, are_alike, shared_until, overlay: lines } = await get("compare", { a, b });
    sides.forEach((side, index) => side.timeline.markShared(shared_until[index]));
    parting.textContent = partingWords(shared, are_alike);
    toggle.hidden = !shared;
    showOverlay(lines);
    if (runs.every(isFinished)) return false;
  });
  return [
    heading("Compare two runs"),
    h("p.facts", null, parting, toggle),
    card("Between their teams", overlay),
    columns,
  ];
}

function partingWords(shared, areAlike) {
  if (areAlike) return "They said and did the same at every step.";
  return shared ? `They part after ${counted(shared, "shared step")}.` : "They part at the input.";
}

/** `sign` is the side's own in the diff. */
function drawSide(id, sign) {
  const [head, timeline] = [h("div.card"), new Timeline(id)];
  const show = redrawn(head, ({ run, usage }) => [
    h(
      "p.facts",
      null,
      h("b", null, sign),
      badge(run.status),
      h("a", { href: address("runs", id) }, id),
      feedbackBadge(run),
    ),
    totals(usage),
  ]);
  let view = {};
  const refresh = async () => {
    view = { ...view, ...(await get("run", { id, after: timeline.seq })) };
    timeline.extend(view.events, { canFork: false, isAtWork: isAtWork(view.run) });
    show({ run: view.run, usage: view.usage });
    return view.run;
  };
  return { element: h("section", null, head, timeline.element), timeline, refresh };
}
