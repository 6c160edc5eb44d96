// The team as its file is now, with who can reach what; or as one run had it, with that run's path.

import { get, keepFresh } from "./api.js";
import { h, redrawn } from "./dom.js";
import { address } from "./format.js";
import { drawGraph, highlight } from "./graph.js";
import { card, empty, heading } from "./parts.js";
import { drawPermissions } from "./permissions.js";
import { isFinished } from "./steering.js";
import { drawWorkflow } from "./workflow.js";

export async function teamPage({ id, query, signal }) {
  if (id) return teamOfRun(id, signal, "With the path of run ");
  const team = await get("team", { team: query.get("team") });
  if (!team) {
    const advice = ["Start a run, or name a team: ", h("code", null, "retinue console TEAM")];
    return [heading("Team"), h("div.card", null, empty("No team to draw yet", advice))];
  }
  if (!team.file)
    return teamOfRun(team.run_id, signal, "There is no file to read here. This is how it was in run ");

  const { graph, permissions } = team;
  const select = (agent) => {
    const tools = new Map(agent?.access.map(({ tool, kind }) => [tool, kind]));
    const onRoutes = graph.nodes.filter(({ kind, name }) => kind === "agent" && agent?.leads_to.includes(name));
    const chosen = onRoutes.find(({ name }) => name === agent.name);
    highlight(picture, chosen, tools, new Set(onRoutes.map(({ id }) => id)));
  };
  const table = drawPermissions(permissions, select);
  const picture = h("div.card.picture", null, drawGraph(graph, { isLarge: true, onSelect: table.select }));
  return [
    heading(team.name),
    h("p.facts", null, h("span", null, "As ", h("code", null, team.file), " is now")),
    h(
      "div.stack",
      null,
      graph.workflow && card("Workflow", drawWorkflow(graph.workflow)),
      table.element,
      picture,
    ),
  ];
}

async function teamOfRun(id, signal, words) {
  const pictures = h("div.stack");
  const show = redrawn(pictures, ({ graph, status }) => [
    graph.workflow && card("Workflow", drawWorkflow(graph.workflow, status)),
    h("div.card.picture", null, drawGraph(graph, { isLarge: true })),
  ]);
  let view = {};
  let after = 0;
  await keepFresh(signal, async () => {
    view = { ...view, ...(await get("run", { id, after })) };
    after = view.events.at(-1)?.seq ?? after;
    show({ graph: view.graph, status: view.run.status });
    if (isFinished(view.run)) return false;
  });
  const source = h("span", null, words, h("a", { href: address("runs", id) }, id));
  return [heading(view.run.team), h("p.facts", null, source), pictures];
}
