// Who can reach which tool: the facts of `retinue check`, as a table with a row for each agent.

import { fill, h } from "./dom.js";
import { counted } from "./format.js";
import { card } from "./parts.js";

const MARKS = new Map([
  ["direct", ["●", "calls it itself"]],
  ["indirect", ["○", "through another agent"]],
  ["closed", ["✕", "a path leads there, but a scope is lacking"]],
]);
const mark = (kind) => h("span.access", { "data-access": kind }, MARKS.get(kind)[0]);

/** `onSelect` is given the chosen agent, or nothing. The returned `select` chooses one by its name. */
export function drawPermissions({ agents, tools, agents_left_out }, onSelect) {
  const details = h("div.reach", { role: "status" });
  let chosen;
  const select = (name) => {
    chosen = chosen?.name === name ? undefined : agents.find((agent) => agent.name === name);
    rows.forEach((row, index) => (row.ariaSelected = agents[index] === chosen));
    fill(details, chosen ? drawReach(chosen) : h("p.muted", null, "Choose an agent to see its routes."));
    onSelect(chosen);
  };
  const rows = agents.map(({ name, access }) => {
    const byTool = new Map(access.map((each) => [each.tool, each]));
    const cell = (tool) => {
      const found = byTool.get(tool.name);
      return h("td", { title: found && `${name} → ${tool.name}, ${found.how}` }, found && mark(found.kind));
    };
    const title = h("th", { scope: "row" }, h("button.link", { "data-row": true }, name));
    return h("tr", { onclick: () => select(name) }, title, tools.map(cell));
  });
  const head = tools.map(({ name, scopes }) =>
    h(
      "th",
      { scope: "col", title: scopes.length > 0 && `needs ${scopes.join(", ")}` },
      h("span", null, name),
    ),
  );
  fill(details, h("p.muted", null, "Choose an agent to see its routes."));
  const element = card(
    "Who can reach what",
    h(
      "div.scroll",
      null,
      h("table.permissions", null, h("thead", null, h("tr", null, h("td"), head)), h("tbody", null, rows)),
    ),
    agents_left_out > 0 && h("p.notice", null, `And ${counted(agents_left_out, "more agent")}.`),
    h(
      "p.legend",
      null,
      [...MARKS].map(([kind, [, words]]) => h("span", null, mark(kind), " ", words)),
    ),
    details,
  );
  return { element: tools.length > 0 && element, select };
}

function drawReach({ name, scopes, lines, access }) {
  const closed = access.filter(({ kind }) => kind === "closed");
  return [
    h("p", null, h("b", null, name), scopes.length > 0 && ` holds ${scopes.join(", ")}`),
    (lines.length ? lines : ["no tools"]).map((line) => h("p.open", null, line)),
    closed.map(({ tool, how }) => h("p.closed", null, `not ${tool}, ${how}`)),
  ];
}
