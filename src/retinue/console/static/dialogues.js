// Dialogues: the list with everyone's standing, and one dialogue as a sequence diagram.

import { get, keepFresh } from "./api.js";
import { h, redrawn } from "./dom.js";
import { address, ago, counted, date, duration, number, search } from "./format.js";
import { filter, listing, searchBox } from "./listing.js";
import { badge, card, empty, heading, rowLink, table } from "./parts.js";

const MAX_STANDINGS = 200;

const COLUMNS = [
  ["status", "Outcome", outcome],
  ["wide", "Dialogue", about],
  ["figure", "Messages", ({ messages }) => number(messages)],
  ["when", "Started", ({ started_at }) => ago(started_at)],
];

/** One badge if all sides saw the same end, or else one for each. */
function outcome({ outcomes }) {
  if (new Set(outcomes.map(({ label }) => label)).size === 1)
    return badge(outcomes[0].tone, outcomes[0].label);
  return outcomes.map(({ agent, label, tone }) => h("div", null, badge(tone, `${agent}: ${label}`)));
}

function about({ conversation, run_id, title, team, opening }) {
  const href = conversation ? address("dialogues", conversation) : address("runs", run_id);
  return [
    h("div", null, rowLink(href, title)),
    h("small", null, [team, opening].filter(Boolean).join(" · ")),
  ];
}

export async function dialoguesPage(visit) {
  const standing = h("div.stack");
  const showStanding = redrawn(standing, drawStandings);
  const refresh = async () =>
    showStanding(rounded(await get("standings", { team: visit.query.get("team") })));
  const names = h("div", null, filter("team", "Team"), filter("agent", "Agent"), filter("peer", "With"));
  const [list] = await Promise.all([
    listing(visit, {
      noun: "dialogues",
      filters: [
        searchBox("names and messages"),
        h("details", null, h("summary.button", null, "More filters"), names),
      ],
      draw: (rows) => table(COLUMNS, rows),
      whenEmpty: empty(
        "No dialogues yet",
        "They appear when agents talk under a protocol, as set in a team's ",
        h("code", null, "dialogues"),
        " section.",
      ),
    }),
    keepFresh(visit.signal, refresh),
  ]);
  return [heading("Dialogues"), h("div.run-body", null, h("div", null, list), h("aside", null, standing))];
}

export async function dialoguePage({ id, signal }) {
  const [title, diagram, standing] = [h("div"), h("div.card.scroll"), h("div.stack")];
  const sideLink = ({ agent, run_id }) => h("a", { href: address("runs", run_id) }, `${agent}'s events`);
  const showTitle = redrawn(title, (about) => [
    heading(about.protocol),
    h(
      "div.facts",
      null,
      outcome(about),
      h("code", null, id),
      h("span", null, date(about.started_at)),
      about.outcomes.map(sideLink),
    ),
  ]);
  const [showDiagram, showStanding] = [redrawn(diagram, drawSequence), redrawn(standing, drawStandings)];
  await keepFresh(signal, async () => {
    const { agents, steps, standings, ...about } = await get("dialogue", { id });
    if (signal.aborted) return;
    showTitle(about);
    showDiagram({ agents, steps });
    showStanding(rounded(standings));
  });
  return [title, h("div.run-body", null, diagram, h("aside", null, standing))];
}

/** A grid with two columns for each agent, whose lifeline runs between them. */
function drawSequence({ agents, steps }) {
  const lifelines = new Map(agents.map(({ name }, index) => [name, 2 * index + 2]));
  const placed = (element, row, first, last) => {
    element.style.gridArea = `${row} / ${first} / span 1 / ${last}`;
    return element;
  };
  const around = (element, row, name) =>
    placed(element, row, lifelines.get(name) - 1, lifelines.get(name) + 1);
  const drawAgent = ({ name, role }) => {
    const lifeline = around(h("div.lifeline"), 2, name);
    lifeline.style.gridRowEnd = steps.length + 3;
    return [around(h("div.actor", null, h("b", null, name), h("small", null, role)), 1, name), lifeline];
  };
  const drawStep = ({ kind, agent, to, label, text, at }, index) => {
    const [from, target] = [lifelines.get(agent), lifelines.get(to) ?? lifelines.get(agent)];
    const spoken = to ? `${agent} to ${to}: ${label}` : `${agent}: ${label}`;
    const caption = h("div.caption", null, h("b", null, label), h("small", null, duration(at - steps[0].at)));
    const step = h(
      "div",
      { "data-row": true, tabindex: -1, role: "group", "aria-label": spoken },
      caption,
      text && h("pre.code", { tabindex: 0 }, text),
    );
    step.className = from === target ? `mark ${kind}` : `arrow ${from < target ? "right" : "left"}`;
    return from === target
      ? around(step, index + 2, agent)
      : placed(step, index + 2, Math.min(from, target), Math.max(from, target));
  };
  const grid = h("div.sequence", null, agents.map(drawAgent), steps.map(drawStep));
  grid.style.gridTemplateColumns = `repeat(${2 * agents.length}, minmax(80px, 1fr))`;
  return grid;
}

/** Evidence fades by the second, and each change would redraw the list under the reader. */
const rounded = (standings) =>
  JSON.parse(
    JSON.stringify(standings, (_, value) => (typeof value === "number" ? +value.toFixed(2) : value)),
  );

function drawStandings(standings) {
  if (!standings.length)
    return h(
      "div.card",
      null,
      empty("No standings yet", "An agent forms an opinion of a peer from how their dialogues end."),
    );
  const teams = Map.groupBy(standings.slice(0, MAX_STANDINGS), ({ team }) => team);
  return [
    [...teams].map(([team, all]) => card(team ? `Standings in ${team}` : "Standings", all.map(drawStanding))),
    standings.length > MAX_STANDINGS && h("p.notice", null, `These are the lowest ${MAX_STANDINGS}.`),
  ];
}

function drawStanding({ team, agent, peer, score, blacklisted_until: until, own, heard }) {
  const weights = ({ good, bad }) => `${good.toFixed(1)} for, ${bad.toFixed(1)} against`;
  return h(
    "div.standing",
    null,
    h(
      "p.line",
      null,
      h("span.words", null, h("b", null, peer), ` in the eyes of ${agent}`),
      h("meter", { value: score, low: 0.35, high: 0.6, optimum: 1 }),
      score.toFixed(2),
    ),
    until && badge("failed", `blacklisted until ${date(until)}`),
    h(
      "p.muted",
      null,
      `Own evidence: ${weights(own)}. `,
      h("a", { href: search("dialogues", { team, agent, peer }) }, "Their dialogues"),
    ),
    heard.length > 0 &&
      h(
        "details.muted",
        null,
        h("summary", null, `Hearsay from ${counted(heard.length, "agent")}: ${weights(sumOf(heard))}`),
        heard.map((each) => h("p", null, `${each.witness}: ${weights(each)}`)),
      ),
  );
}

const sumOf = (heard) => heard.reduce((a, b) => ({ good: a.good + b.good, bad: a.bad + b.bad }));
