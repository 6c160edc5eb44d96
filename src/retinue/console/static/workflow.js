// Draws a workflow from top to bottom, and marks how far a run has come.

import { h, svg } from "./dom.js";
import { shortened } from "./format.js";

const [WIDTH, HEIGHT, ACROSS, DOWN, LANE, LETTERS] = [170, 44, 18, 26, 16, 22];
const MAX_STEPS = 300;

/** `status` is the run's, which says what a step that has begun and not ended is doing. */
export function drawWorkflow({ nodes, edges }, status) {
  if (nodes.length > MAX_STEPS)
    return h("p.muted", null, `This workflow has more than ${MAX_STEPS} steps, too many to draw.`);
  const { boxes, width, height } = layOut(nodes, edges);
  // An arrow that goes back, or past a row, goes round the side so that it passes behind no box.
  const lanes = { left: 0, right: 0 };
  const arrows = edges.map(({ source, target, label }) => {
    const [from, to] = [boxes.get(source), boxes.get(target)];
    if (to.row === from.row + 1) return straight(from, to, label);
    const isLeft = to.row <= from.row;
    return roundTheSide(from, to, isLeft ? -LANE * ++lanes.left : width + LANE * ++lanes.right, label);
  });
  const [left, right] = [lanes.left, lanes.right].map((count) => count * LANE + 30);
  const drawing = svg(
    "svg.graph.workflow",
    {
      viewBox: `${-left} -4 ${left + width + right} ${height + 8}`,
      role: "group",
      "aria-label": "The workflow",
    },
    arrows,
    [...boxes.values()].map((box) => drawStep(box, status)),
  );
  Object.assign(drawing.style, { maxWidth: `${left + width + right}px`, minWidth: `${width * 0.7}px` });
  return h("div.scroll", null, drawing);
}

/** Nodes come in the order of the work, so each lies one row below the lowest that leads to it. */
function layOut(nodes, edges) {
  const into = Map.groupBy(edges, (edge) => edge.target);
  const boxes = new Map();
  for (const node of nodes) {
    const above = (into.get(node.id) ?? []).map(({ source }) => boxes.get(source)?.row ?? -1);
    boxes.set(node.id, { node, row: Math.max(-1, ...above) + 1 });
  }
  const rows = [...Map.groupBy(boxes.values(), (box) => box.row).values()];
  const widthOf = (row) => row.length * (WIDTH + ACROSS) - ACROSS;
  const width = Math.max(...rows.map(widthOf));
  for (const row of rows)
    row.forEach((box, index) => {
      box.x = (width - widthOf(row)) / 2 + index * (WIDTH + ACROSS);
      box.y = box.row * (HEIGHT + DOWN);
    });
  return { boxes, width, height: rows.length * (HEIGHT + DOWN) - DOWN };
}

function drawStep({ node, x, y }, status) {
  const state = node.state === "live" && status !== "running" ? `stopped here: ${status}` : node.state;
  const note = [
    node.kind === "if" || node.kind === "until" ? node.kind : node.note,
    node.times > 1 && `×${node.times}`,
  ];
  const words = note.filter(Boolean).join(" ");
  return svg(
    "g.node",
    { class: node.kind, "data-state": state.split(" ")[0], transform: `translate(${x} ${y})` },
    svg("title", null, [node.name, words, state].filter(Boolean).join("\n")),
    svg("rect", { width: WIDTH, height: HEIGHT, rx: ["start", "end"].includes(node.kind) ? 22 : 8 }),
    svg("text.name", { x: WIDTH / 2, y: words ? 19 : 27 }, shortened(node.name, LETTERS)),
    words && svg("text", { x: WIDTH / 2, y: 34 }, shortened(words, LETTERS * 1.3)),
  );
}

function straight(from, to, label) {
  const [x1, y1, x2, y2] = [from.x + WIDTH / 2, from.y + HEIGHT, to.x + WIDTH / 2, to.y];
  const middle = (y1 + y2) / 2;
  return arrow(
    `M${x1} ${y1}C${x1} ${middle + 4} ${x2} ${middle - 8} ${x2} ${y2 - 6}`,
    to,
    label,
    (x1 + x2) / 2 + 8,
    middle + 2,
  );
}

function roundTheSide(from, to, lane, label) {
  const [x1, y1, x2] = [from.x + WIDTH / 2, from.y + HEIGHT, to.x + WIDTH / 2];
  const path = `M${x1} ${y1}v8H${lane}V${to.y - 13}H${x2}v7`;
  return arrow(path, to, label, lane + 4, y1 + 20);
}

function arrow(path, to, label, x, y) {
  const tip = to.x + WIDTH / 2;
  return svg(
    "g.edge",
    null,
    svg("path", { d: path }),
    svg("polygon", { points: `${tip},${to.y} ${tip - 4},${to.y - 7} ${tip + 4},${to.y - 7}` }),
    label && svg("text", { x, y }, label),
  );
}
