// A session: its conversation in order, and a box in which to go on with it or to begin one.

import { get, keepFresh, post } from "./api.js";
import { add, fill, h, redrawn } from "./dom.js";
import { address, ago, counted, duration, sessionAddress } from "./format.js";
import { followRun } from "./live.js";
import { badge, empty, form, heading, problem, rowLink, table, totals } from "./parts.js";
import { feedback, isFinished, overlayField } from "./steering.js";

const TURNS_PER_PAGE = 50;
const TURNS_FOLLOWED = 4; // of those that have not finished, the newest
const SESSIONS_LISTED = 8;

export const talkPage = (visit) => (visit.query.has("session") ? sessionPage(visit) : newSessionPage(visit));

async function newSessionPage({ query }) {
  const team = await get("team", { team: query.get("team") });
  if (!team?.file) {
    const advice = ["Name its file: ", h("code", null, "retinue console TEAM")];
    return [heading("Talk"), h("div.card", null, empty("No team to talk to yet", advice))];
  }
  const send = async (fields) => {
    const [session, user] = [
      fields.session.trim() || `chat-${crypto.randomUUID().slice(0, 8)}`,
      fields.user.trim(),
    ];
    const key = { team: team.name, session, user: user || null };
    await post("start", { ...fields, ...key });
    sessionStorage[sessionAddress(key)] = fields.overlay;
    location.hash = sessionAddress(key);
  };
  const field = (name, label) => h("label", null, label, h("input", { name }));
  const names = h(
    "div.pair",
    null,
    field("user", "User (optional)"),
    field("session", "Session's name (optional)"),
  );
  const { runs } = await get("runs", { team: team.name, kind: "run", is_trial: false });
  return h(
    "div.talk",
    null,
    heading(`Talk to ${team.name}`),
    h("p.facts", null, h("code", null, team.file), "Model and tool calls are real."),
    composer(send, names),
    recentSessions(runs.filter((run) => run.session)),
  );
}

function recentSessions(runs) {
  const latest = [...Map.groupBy(runs, sessionAddress).values()].map(([run]) => run);
  const columns = [
    [
      "wide",
      "Session",
      (run) => [h("div", null, rowLink(sessionAddress(run), run.session)), h("small", null, run.input)],
    ],
    ["name", "User", (run) => run.user],
    ["when", "Last turn", (run) => ago(run.started_at)],
  ];
  return latest.length > 0 && h("div.card.flush", null, table(columns, latest.slice(0, SESSIONS_LISTED)));
}

async function sessionPage({ query, signal }) {
  const key = Object.fromEntries(
    ["team", "session", "user", "caller"].map((name) => [name, query.get(name)]),
  );
  const [summary, list] = [h("div.card"), h("div.turns")];
  const turns = new Map(); // by run
  let last = TURNS_PER_PAGE;
  let hurry;
  const changed = () => hurry?.();
  const earlier = h("button", { onclick: () => changed((last += TURNS_PER_PAGE)) }, "Show earlier turns");
  const showSummary = redrawn(summary, (session) => totals(session.totals, { Turns: session.count }));

  hurry = await keepFresh(signal, async () => {
    const session = await get("session", { ...key, last });
    const followed = session.turns.filter((run) => !isFinished(run)).slice(-TURNS_FOLLOWED);
    showSummary(session);
    earlier.hidden = session.turns.length === session.count;
    let previous;
    for (const run of session.turns) {
      if (!turns.has(run.run_id)) {
        turns.set(run.run_id, drawTurn(run.run_id, signal, changed));
        const { element } = turns.get(run.run_id);
        previous ? previous.after(element) : list.prepend(element);
      }
      turns.get(run.run_id).show(run, followed.includes(run));
      previous = turns.get(run.run_id).element;
    }
  });

  const send = async (fields) => {
    await post("start", { ...fields, ...key });
    sessionStorage[sessionAddress(key)] = fields.overlay;
    changed();
  };
  const box = composer(send, null, sessionStorage[sessionAddress(key)]);
  stayAtEnd(list, signal);
  const facts = [key.team, key.user && `user ${key.user}`, key.caller && `for ${key.caller}`];
  return h(
    "div.talk",
    null,
    heading(`Session ${key.session}`),
    h(
      "p.facts",
      null,
      facts.map((fact) => fact && h("span", null, fact)),
      h("a", { href: "#/talk" }, "New session"),
    ),
    summary,
    earlier,
    list,
    box,
  );
}

/** Keeps the end of a growing conversation in view, unless the reader has scrolled up. */
function stayAtEnd(list, signal) {
  let height = Infinity;
  const observer = new ResizeObserver(() => {
    const isDeciding = list.querySelector(".asking:hover");
    if (scrollY + innerHeight >= height - 40 && !isDeciding) scrollTo(0, document.body.scrollHeight);
    height = document.body.scrollHeight;
  });
  observer.observe(list);
  signal.addEventListener("abort", () => observer.disconnect());
}

/** One run: what was said, the steps while they go on, and the answer. */
function drawTurn(id, signal, changed) {
  const [said, live, answer] = [h("p.text.said"), h("div"), h("div")];
  const steps = h("details.steps", null, h("summary", null, "Steps"));
  const showAnswer = redrawn(answer, (run) => drawAnswer(run, changed));
  let following;
  let status;
  const onView = ({ run }) => status !== (status = run.status) && changed();
  const follow = async () => {
    try {
      const { timeline, questions, notices, buttons } = await followRun(id, signal, onView);
      fill(live, questions, notices);
      add(steps, timeline, buttons);
    } catch (error) {
      fill(live, problem(error));
    }
  };
  steps.ontoggle = () => steps.open && (following ??= follow());
  let wasFollowed = false;
  const show = (run, isFollowed) => {
    if (said.textContent !== run.input) said.textContent = run.input;
    if (isFollowed !== wasFollowed) steps.open = wasFollowed = isFollowed;
    showAnswer(run);
  };
  return { element: h("article.turn", null, said, live, steps, answer), show };
}

function drawAnswer(run, changed) {
  const figures = `${counted(run.input_tokens + run.output_tokens, "token")} · ${duration(run.seconds)}`;
  return [
    run.output && h("div.card.answer", null, h("b", null, run.agent), h("p.text", null, run.output)),
    run.error && h("p.problem", null, run.error),
    h(
      "div.facts",
      null,
      badge(run.status),
      h("span", null, figures),
      run.labels.overlay_on && h("span.tag", null, "overlay"),
      h("a", { href: address("runs", run.run_id), "data-row": true }, "Open the run"),
      feedback(run, changed),
    ),
  ];
}

/** Enter sends. The session keeps context variables, so those are sent once; the overlay stays. */
function composer(send, names, overlay = "") {
  const submit = async (fields) => {
    await send(fields);
    if (text.value === fields.text) text.value = "";
    context.value = "";
  };
  const onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    element.requestSubmit();
  };
  const label = { placeholder: "Message", "aria-label": "Message to the team" };
  const text = h("textarea", {
    name: "text",
    rows: 2,
    required: true,
    "data-focus": true,
    onkeydown,
    ...label,
  });
  const context = h("textarea.code", {
    name: "context",
    rows: 2,
    placeholder: "plan: gold",
    spellcheck: "false",
  });
  const element = form(
    submit,
    h(
      "details",
      { open: Boolean(overlay) },
      h("summary", null, names ? "User, context and overlay" : "Context and overlay"),
      names,
      h("label", null, "Context variables, as YAML or JSON (optional)", context),
      overlayField({ rows: 4 }),
    ),
    h("div.send", null, text, h("button.primary", null, "Send")),
  );
  element.elements.overlay.value = overlay;
  element.className = "card composer";
  return element;
}
