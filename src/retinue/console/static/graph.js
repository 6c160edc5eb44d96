// Draws a team from left to right: agents by their distance from the first, then tools.

import { h, svg } from "./dom.js";
import { counted, shortened } from "./format.js";

const MAX_NODES = 300;
const MAX_SCOPES = 3;
const MARGIN = 4;
const ARC = 34; // how far an arrow within one column swings out
const MAX_SHIFT = 90; // A short column is centred, but stays in sight beside a very long one.
const LINE = 15;
const LANE = 7; // between the arrows that pass over a column
const SMALL = { width: 150, across: 40, down: 14, letters: 16, roles: false };
const LARGE = { width: 250, across: 130, down: 26, letters: 29, roles: true };
const MAX_TOOL_LINES = 16; // With more, only those of the chosen agent or tool are shown.
const OFF_CENTRE = { handoff: -6, delegation: 6, dialogue: 12, next: -12, tool: 0 }; // keeps parallel arrows apart
const VERBS = {
  handoff: "hands off to",
  delegation: "asks",
  dialogue: "opens a dialogue with",
  next: "speaks before",
  tool: "uses",
};

/** A click on a node highlights it. If `onSelect` is given, it is told the name of an agent instead. */
export function drawGraph({ nodes, edges }, { isLarge = false, onSelect } = {}) {
  if (!nodes.length) return h("p.muted", null, "No agent has spoken yet.");
  if (nodes.length > MAX_NODES)
    return h("p.muted", null, `This team has more than ${MAX_NODES} agents and tools, too many to draw.`);
  const size = isLarge ? LARGE : SMALL;
  const { boxes, width, height } = layOut(columnsOf(nodes, edges), size);
  const litLast = edges.toSorted((a, b) => Boolean(a.taken) - Boolean(b.taken));
  const left = edges.some(({ source, target }) => boxes.get(source).x === 0 && boxes.get(target).x === 0)
    ? ARC
    : MARGIN;
  const skips = ({ source, target }) =>
    Math.abs(boxes.get(source).x - boxes.get(target).x) > size.width + size.across;
  const laneKey = ({ source, target, kind }) => (kind === "tool" ? source : `${source} ${target} ${kind}`);
  const lanes = new Map(
    [...new Set(edges.filter(skips).map(laneKey))].map((key, index) => [key, -LANE * (index + 1)]),
  );
  const top = MARGIN + lanes.size * LANE;
  const select = (node, isChosen) =>
    onSelect && node.kind === "agent" ? onSelect(node.name) : highlight(drawing, !isChosen && node);
  const drawing = svg(
    "svg.graph",
    {
      viewBox: `${-left} ${-top} ${width + left + MARGIN} ${height + top + MARGIN}`,
      role: "group",
      "aria-label": "The team",
    },
    litLast.map((edge) =>
      drawEdge(
        edge,
        boxes.get(edge.source),
        boxes.get(edge.target),
        skips(edge) && lanes.get(laneKey(edge)),
        size,
      ),
    ),
    [...boxes.values()].map((box) => drawNode(box, size, select)),
  );
  const isCrowded = edges.filter(({ kind }) => kind === "tool").length > MAX_TOOL_LINES;
  drawing.classList.toggle("crowded", isCrowded);
  drawing.classList.toggle(
    "with-path",
    nodes.some((node) => node.visited),
  );
  Object.assign(drawing.style, { maxWidth: `${width + left + MARGIN}px`, minWidth: `${width * 0.65}px` });
  const hint = isCrowded && h("p.legend", null, "Choose an agent or a tool to see the lines between them.");
  return [h("div.scroll", null, drawing), legend(edges), hint];
}

/**
 * Dims all but `node` and its lines. `access` has, by name, how it stands to tools further away.
 * With `onRoutes`, the ids of the agents that it leads to, its lines are those that lead away from it.
 */
export function highlight(within, node, access = new Map(), onRoutes = null) {
  const near = new Set([node?.id]);
  for (const edge of within.querySelectorAll("g.edge")) {
    const ends = [edge.dataset.source, edge.dataset.target];
    const isRoute = ends.every((end) => onRoutes?.has(end)) && !edge.matches(".next");
    const isNear = onRoutes ? isRoute || ends[0] === node?.id : ends.includes(node?.id);
    if (edge.classList.toggle("near", isNear)) ends.forEach((end) => near.add(end));
    edge.classList.toggle("dimmed", Boolean(node) && !isNear);
  }
  for (const element of within.querySelectorAll(".node")) {
    const { id, tool } = element.dataset;
    element.dataset.access = access.get(tool) ?? "";
    element.classList.toggle("chosen", id === node?.id);
    element.classList.toggle("dimmed", Boolean(node) && !near.has(id) && !access.has(tool));
  }
  markClosingDelegations(within);
}

/** A delegation that is open in itself can still lose a tool, for want of a scope further up the route. */
function markClosingDelegations(within) {
  const all = (selector) => [...within.querySelectorAll(selector)];
  const tools = new Set(all(".node[data-access=closed]").map(({ dataset }) => dataset.id));
  const uses = all("g.edge.tool:not(.blocked)").filter(({ dataset }) => tools.has(dataset.target));
  const agents = new Set(uses.map(({ dataset }) => dataset.source));
  for (const edge of all("g.edge.delegation"))
    edge.classList.toggle("closing", edge.matches(".near") && agents.has(edge.dataset.target));
}

function columnsOf(nodes, edges) {
  const moves = Map.groupBy(
    edges.filter(({ kind }) => ["handoff", "delegation", "dialogue"].includes(kind)),
    (edge) => edge.source,
  );
  const agents = nodes.filter((node) => node.kind === "agent");
  const depths = new Map();
  for (const agent of agents) {
    if (depths.has(agent.id)) continue;
    const queue = [agent.id];
    depths.set(agent.id, 0);
    for (const id of queue) {
      for (const { target } of moves.get(id) ?? []) {
        if (depths.has(target)) continue;
        depths.set(target, depths.get(id) + 1);
        queue.push(target);
      }
    }
  }
  const columns = [];
  for (const agent of agents) (columns[depths.get(agent.id)] ??= []).push(agent);
  return [...columns, toolsNearTheirUsers(nodes, edges, columns)].filter((column) => column.length);
}

function toolsNearTheirUsers(nodes, edges, columns) {
  const heights = new Map(
    columns.flatMap((column) => column.map(({ id }, row) => [id, row - column.length / 2])),
  );
  const uses = Map.groupBy(edges, (edge) => edge.target);
  const height = ({ id }) =>
    uses.get(id).reduce((sum, { source }) => sum + heights.get(source), 0) / uses.get(id).length;
  return nodes.filter((node) => node.kind === "tool").sort((a, b) => height(a) - height(b));
}

function layOut(columns, size) {
  const boxes = new Map();
  const stacks = columns.map((column, index) => {
    let y = 0;
    return column.map((node) => {
      const lines = linesOf(node, size);
      const box = { node, lines, x: index * (size.width + size.across), y, height: 21 + lines.length * LINE };
      y += box.height + size.down;
      return box;
    });
  });
  const bottom = (stack) => stack.at(-1).y + stack.at(-1).height;
  const height = Math.max(...stacks.map(bottom));
  for (const stack of stacks) {
    const shift = Math.min(MAX_SHIFT, (height - bottom(stack)) / 2);
    for (const box of stack) boxes.set(box.node.id, { ...box, y: box.y + shift });
  }
  return { boxes, height, width: columns.length * (size.width + size.across) - size.across };
}

/** A name is wrapped and never cut, since two may differ only at their ends. */
function linesOf({ kind, name, note, scopes }, size) {
  const named = name.match(new RegExp(`.{1,${size.letters}}(?:$|(?<=[ _-]))|.{1,${size.letters}}`, "gsu"));
  const verb = kind === "agent" ? "holds" : "needs";
  const noted = note && (size.roles || kind === "tool") ? [["note", note]] : [];
  const listed = scopes.length > MAX_SCOPES ? [counted(scopes.length, "scope")] : scopes;
  return [
    ...named.map((part) => ["name", part]),
    ...noted,
    ...listed.map((scope) => ["scope", `${verb} ${scope}`]),
  ];
}

function drawNode({ node, lines, x, y, height }, size, select) {
  const onclick = ({ currentTarget }) => select(node, currentTarget.classList.contains("chosen"));
  return svg(
    "g.node",
    {
      class: `${node.kind} ${node.visited ? "lit" : ""}`,
      transform: `translate(${x} ${y})`,
      "data-id": node.id,
      "data-tool": node.kind === "tool" && node.name,
      onclick,
    },
    svg("title", null, [node.name, node.note, ...node.scopes].filter(Boolean).join("\n")),
    svg("rect", { width: size.width, height, rx: node.kind === "agent" ? 12 : 4 }),
    lines.map(([name, text], row) =>
      svg("text", { class: name, x: 12, y: 22.5 + row * LINE }, shortened(text, size.letters * 1.25)),
    ),
  );
}

/** An arrow that would pass behind a column, and seem to start there, goes over the top in its `lane`. */
function drawEdge(edge, from, to, lane, size) {
  const isForward = to.x > from.x;
  const isBack = to.x < from.x;
  // Arrows that go back or sideways leave a little off centre, so that two opposite ones stay apart.
  const middle = (box) => box.y + box.height / 2 + OFF_CENTRE[edge.kind];
  const [x1, y1] = [from.x + (isForward ? size.width : 0), middle(from) + (isForward ? 0 : 4)];
  const [x2, y2] = [to.x + (isBack ? size.width : 0), middle(to) + (isForward ? 0 : isBack ? 4 : -4)];
  const arc = ARC * (edge.kind === "handoff" ? 1.25 : 0.8);
  const tip = isBack ? 7 : -7;
  const hasTip = edge.kind !== "tool";
  const end = x2 + (hasTip ? tip : 0);
  const gap = isBack ? -size.across : size.across;
  let path = curve(x1, y1, end, y2);
  if (lane) path = `${curve(x1, y1, x1 + gap, lane)}H${x2 - gap}${curve(x2 - gap, lane, end, y2)}`;
  if (to.x === from.x) path = `C${x1 - arc} ${y1} ${x2 - arc} ${y2} ${end} ${y2}`;
  const words = [
    `${from.node.name} ${VERBS[edge.kind]} ${to.node.name}`,
    edge.lacks.length > 0 && `lacks ${edge.lacks.join(", ")}`,
    edge.closes.length > 0 && `who then may not call ${edge.closes.join(", ")}`,
    edge.taken > 0 && counted(edge.taken, "time"),
    edge.refused > 0 && `${edge.refused} refused`,
  ];
  return svg(
    "g.edge",
    {
      class: `${edge.kind} ${edge.taken ? "lit" : ""} ${isBlocked(edge) ? "blocked" : ""} ${edge.closes.length ? "narrowed" : ""}`,
      "data-source": edge.source,
      "data-target": edge.target,
    },
    svg("title", null, words.filter(Boolean).join(", ")),
    svg("path", { d: `M${x1} ${y1}${path}` }),
    hasTip && svg("polygon", { points: `${x2},${y2} ${x2 + tip},${y2 - 4} ${x2 + tip},${y2 + 4}` }),
  );
}

const curve = (x1, y1, x2, y2) => `C${(x1 + x2) / 2} ${y1} ${(x1 + x2) / 2} ${y2} ${x2} ${y2}`;

const isBlocked = (edge) => !edge.taken && (edge.lacks.length > 0 || edge.refused > 0);

const LEGEND = [
  ["handoff", "hands off", (edge) => edge.kind === "handoff"],
  ["delegation", "asks", (edge) => edge.kind === "delegation"],
  ["narrowed", "asks, and lacks scopes for some of its tools", (edge) => edge.closes.length],
  ["dialogue", "opens a dialogue with", (edge) => edge.kind === "dialogue"],
  ["next", "speaks before", (edge) => edge.kind === "next"],
  ["tool", "may call", (edge) => edge.kind === "tool"],
  ["blocked", "lacks the scope, or was refused", isBlocked],
  ["lit", "taken in this run", (edge) => edge.taken],
];

function legend(edges) {
  const sample = (name) =>
    svg(
      "svg.edge",
      { class: name, width: 24, height: 8, "aria-hidden": "true" },
      svg("path", { d: "M0 4H20" }),
      ["handoff", "delegation", "dialogue", "next"].includes(name) &&
        svg("polygon", { points: "24,4 17,0 17,8" }),
    );
  return h(
    "p.legend",
    null,
    LEGEND.map(([name, words, applies]) => edges.some(applies) && h("span", null, sample(name), words)),
  );
}
