// Experiments and searches: those under way, the finished ones, and one report.

import { get, keepFresh, queryOf, token } from "./api.js";
import { h, redrawn } from "./dom.js";
import { address, ago, number } from "./format.js";
import { badge, card, diff, empty, heading, rowLink, table } from "./parts.js";

const COLUMNS = [
  [
    "wide",
    "Experiment",
    ({ id, name, headline }) => [
      h("div", null, rowLink(address("experiments", id), name)),
      h("small", null, headline),
    ],
  ],
  ["verdicts", "Verdicts", verdicts],
  ["name", "Team", ({ team }) => team],
  ["figure", "Cases", ({ cases }) => number(cases)],
  ["figure", "Trials", ({ trials }) => number(trials)],
  ["when", "Finished", ({ finished_at }) => ago(finished_at)],
];

function verdicts({ verdicts, complete, failed_checks }) {
  const counts = [...Map.groupBy(verdicts, ({ verdict }) => verdict)];
  return [
    failed_checks > 0 && badge("failed", "gate failed"),
    counts.map(([verdict, all]) => badge(verdict, `${all.length} ${verdict}`)),
    !complete && badge("waiting", "unfinished"),
  ];
}

export async function experimentsPage({ signal }) {
  const [live, finished] = [h("div.stack"), h("div.card.flush")];
  const none = empty(
    "No experiments yet",
    "Find out whether a change helped with ",
    h("code", null, "retinue experiment FILE"),
    ".",
  );
  const showLive = redrawn(live, (all) => all.map(drawProgress));
  const showFinished = redrawn(finished, (all) => (all.length ? table(COLUMNS, all) : none));
  await keepFresh(signal, async () => {
    const underWay = await get("progress"); // first, so that one which ends meanwhile is in either list
    const all = await get("experiments");
    showLive(underWay.map((each) => ({ ...each, at: null })));
    showFinished(all);
    finished.hidden = underWay.length > 0 && !all.length;
  });
  return [heading("Experiments"), h("div.stack", null, live, finished)];
}

function drawProgress({ name, kind, done, total, variants, steps, proposal }) {
  const mean = (metric) => ["number", metric, ({ means }) => means[metric]?.toFixed(2) ?? "–"];
  const columns = [
    ["wide", "Variant, so far", (variant) => variant.name],
    ["number", "Trials", (variant) => number(variant.trials)],
    ["number", "Failed", (variant) => number(variant.failed)],
    ...Object.keys(variants[0]?.means ?? {}).map(mean),
  ];
  const trials = `${number(done)} of ${kind === "search" ? "at most " : ""}${number(total)} trials`;
  return card(
    [name, badge("running", `${kind} under way`)],
    h("p.facts", null, h("progress", { value: done, max: total }), trials),
    steps.map((step) => h("p", null, step)),
    variants.length > 0 && h("div.scroll", null, table(columns, variants)),
    kind === "search" && [
      h("h3", null, "Proposed overlay"),
      diff(proposal, "Nothing better has been found yet."),
    ],
  );
}

export async function experimentPage({ id, signal, place }) {
  const experiment = (await get("experiments")).find((each) => each.id === id);
  if (!experiment) throw new Error(`There is no experiment '${id}' in this journal.`);
  document.title = `${experiment.name} · Retinue`;
  const sections = () => [...frame.contentDocument.querySelectorAll("details")];
  const matchTheme = () => {
    frame.contentDocument.documentElement.dataset.theme = document.documentElement.dataset.theme ?? "";
  };
  const onload = () => {
    matchTheme();
    if (place.open) sections().forEach((section, index) => (section.open = place.open[index]));
    frame.contentWindow.scrollTo({ top: place.top ?? 0, behavior: "instant" });
    const remember = () =>
      Object.assign(place, { open: sections().map((each) => each.open), top: frame.contentWindow.scrollY });
    signal.addEventListener("abort", remember);
  };
  const frame = h("iframe.report", {
    title: "Report",
    src: `/report?${queryOf({ id, token: token() })}`,
    sandbox: "allow-same-origin allow-top-navigation-by-user-activation", // and no scripts
    onload,
  });
  addEventListener("themechange", matchTheme, { signal });
  return frame;
}
