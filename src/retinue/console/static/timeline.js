// A run's events as rows. A request and its reply share a row, as do all the events of one tool call.

import { get } from "./api.js";
import { add, fill, h } from "./dom.js";
import { cost, counted, duration, number } from "./format.js";
import { badge, dialog, problem, toast } from "./parts.js";
import { verdict } from "./questions.js";
import { askForFork } from "./steering.js";

const MAX_INDENT = 4;
const ROWS_PER_BLOCK = 50; // A browser lays out only the blocks that are in view.

export class Timeline {
  seq = 0;
  element = h("section.card.timeline", { "aria-label": "Timeline" });
  heeded = { pause: 0, message: 0 }; // how many of the run's signals
  #start;
  #rows = [];
  #canFork;
  #depths = new Map(); // by turn
  #requests = new Map(); // by turn: the row that awaits a reply
  #replies = new Map(); // by turn: the last reply and its row
  #arguments = new Map(); // by call
  #calls = new Map(); // by call: its row
  #steps = new Map(); // by workflow step: its row, which holds the rows of its events
  #items = new Map(); // by step and item: the same for one item

  constructor(runId) {
    this.runId = runId;
  }

  extend(events, { canFork, isAtWork }) {
    this.#canFork = canFork;
    this.element.classList.toggle("at-work", isAtWork);
    for (const event of events) {
      this.#start ??= event.at;
      this.seq = event.seq;
      (this.#shows[event.type] ?? this.#shows.other)(event);
    }
  }

  /** `drafts` has, by turn, what a model has written of its reply so far. */
  showDrafts(drafts) {
    for (const [turn, row] of this.#requests)
      if (row.body.textContent !== (drafts[turn] ?? ""))
        fill(row.body, drafts[turn] && h("p.text.draft", null, drafts[turn]));
  }

  /** Marks the rows that show nothing after the event `seq`. */
  markShared(seq) {
    for (const row of this.#rows) row.element.classList.toggle("shared", row.seq <= seq);
  }

  #shows = {
    run_started: (event) => {
      add(
        this.#row(event, "person", "Input", event.seq).body,
        this.#text(event),
        event.context && h("pre.code", null, event.context),
      );
    },
    step_began: (event) => {
      const row = this.#group(event, this.#holder(event), h("b", null, event.name), event.seq - 1);
      fill(row.figures, h("span.unfinished", null, "running"));
      this.#steps.set(event.step, { ...row, kind: event.kind, at: event.at });
    },
    step_ended: (event) => {
      const row = this.#steps.get(event.step);
      fill(row.figures, duration(event.at - row.at));
      if (row.kind === "call" || !row.body.firstChild) add(row.body, this.#text(event, "pre.code.result"));
    },
    step_failed: (event) => {
      const row = this.#steps.get(event.step);
      if (!event.will_retry) fill(row.figures, badge("failed"));
      if (["group", "for_each"].includes(row.kind)) return; // The step inside it has said why.
      add(
        this.#row(event, "problem", event.will_retry ? "Failed, and tried again" : "Failed").body,
        this.#text(event),
      );
    },
    step_reopened: () => {},
    flow_ended: (event) =>
      event.reason
        ? this.#row(event, "note", `The rounds ended by ${event.reason}`)
        : add(this.#row(event, "person", "Output").body, this.#text(event)),
    turn_began: (event) => {
      if (event.parent == null) return;
      this.#depths.set(event.turn, Math.min(MAX_INDENT, (this.#depths.get(event.parent) ?? 0) + 1));
      this.#row(event, "move", [
        event.dialogue ? "A dialogue's move by " : "Delegated to ",
        h("b", null, event.agent),
      ]);
    },
    model_asked: (event) => {
      this.#giveUp(event.turn);
      const row = this.#row(event, "model", h("b", null, event.agent), event.seq - 1);
      row.buttons.prepend(
        h("button.quiet.prompt", { onclick: () => showPrompt(this.runId, event) }, "Prompt"),
      );
      fill(row.figures, h("span.unfinished", null, "asking the model"));
      this.#requests.set(event.turn, row);
    },
    model_replied: (event) => {
      const row = this.#requests.get(event.turn) ?? this.#row(event, "model", h("b", null, event.agent));
      this.#requests.delete(event.turn);
      row.seq = event.seq;
      this.#replies.set(event.turn, { row, text: event.text });
      for (const call of event.calls) this.#arguments.set(call.id, { ...call, seq: event.seq });
      const tokens = `${number(event.input_tokens)} in, ${number(event.output_tokens)} out`;
      fill(
        row.figures,
        [tokens, event.cost > 0 && cost(event.cost), duration(event.seconds)].filter(Boolean).join(" · "),
      );
      add(row.title, event.truncated && badge("waiting", "cut short"), h("small", null, event.model));
      fill(row.body, this.#text(event));
    },
    call_started: (event) => fill(this.#call(event).figures, h("span.unfinished", null, "running")),
    call_waiting: (event) => {
      const row = this.#call(event);
      row.isQuestion = event.reason === "question";
      fill(row.figures, badge("waiting"));
    },
    call_decided: (event) => {
      const [row, detail] = [this.#call(event), event.reason || event.edited];
      fill(row.figures);
      add(row.body, h("p.decision", null, verdict(event, row.isQuestion), detail && `: ${detail}`));
    },
    call_ended: (event) => {
      const row = this.#call(event);
      fill(row.figures, event.outcome === "ok" ? duration(event.seconds) : badge(event.outcome));
      if (event.outcome !== "ok") row.element.dataset.kind = "problem";
      if (!event.handoff) add(row.body, this.#text(event, "pre.code.result"));
    },
    handed_off: (event) => {
      this.#row(
        event,
        "move",
        [h("b", null, event.agent), " hands off to ", h("b", null, event.to)],
        event.seq,
      );
    },
    answered: (event) => {
      const reply = this.#replies.get(event.turn);
      if (reply?.text === event.text) reply.row.title.firstChild.after(h("span.tag", null, "answer"));
      else add(this.#row(event, "model", "The answer, as the output hooks left it").body, this.#text(event));
    },
    message_added: (event) => {
      const [kind, title] =
        event.source === "person" ? ["person", "Message from a person"] : ["note", "Correction"];
      add(this.#row(event, kind, title).body, this.#text(event));
    },
    context_changed: (event) =>
      add(this.#row(event, "note", "Context changed").body, this.#text(event, "pre.code")),
    model_billed: (event) => {
      const tokens = counted(event.input_tokens + event.output_tokens, "token");
      this.#row(event, "note", `Also billed: ${tokens}${event.cost == null ? "" : `, ${cost(event.cost)}`}`);
    },
    history_summarised: (event) =>
      this.#row(event, "note", `${event.agent} summarised ${counted(event.covers, "earlier message")}`),
    memory_summarised: (event) =>
      this.#row(event, "note", `${event.agent} summarised ${counted(event.covers, "remembered turn")}`),
    noted: (event) => this.#row(event, "note", this.#text(event, "span")),
    signal_heeded: (event) => {
      this.heeded[event.signal] += 1;
      // A request that is still open was journaled, and then withheld because of this signal.
      for (const turn of event.signal === "pause" ? [...this.#requests.keys()] : [event.turn]) {
        this.#requests.get(turn)?.element.remove();
        this.#requests.delete(turn);
      }
      if (event.signal === "pause") this.#row(event, "person", "Paused by a person");
    },
    session_joined: () => {},
    run_resumed: (event) => {
      for (const turn of this.#requests.keys()) this.#giveUp(turn);
      this.#row(event, "note", "Resumed");
    },
    run_stopped: (event) => {
      for (const turn of this.#requests.keys()) this.#giveUp(turn);
      const row = this.#row(event, event.status === "failed" ? "problem" : "note", badge(event.status));
      add(row.body, event.error && h("p.text", null, event.error));
    },
    other: (event) => {
      add(
        this.#row(event, "note", event.type.replaceAll("_", " ")).body,
        event.text !== "{}" && this.#text(event, "pre.code"),
      );
    },
  };

  #giveUp(turn) {
    const row = this.#requests.get(turn);
    if (!row) return;
    fill(row.figures, "no reply");
    fill(row.body);
    this.#requests.delete(turn);
  }

  /** A refused call never starts, so its arguments come from the reply that asked for it. */
  #call(event) {
    const id = event.call.split("~")[0];
    if (!this.#calls.has(id)) {
      const row = this.#row(
        event,
        "tool",
        [h("code", null, event.tool), h("small", null, event.agent)],
        event.seq - 1,
      );
      const given = event.type === "call_ended" ? this.#arguments.get(event.call) : event;
      if (given && given.text !== "{}") add(row.body, this.#text(given, "pre.code"));
      this.#calls.set(id, row);
    }
    return Object.assign(this.#calls.get(id), { seq: event.seq });
  }

  /** Where a step that begins belongs: in the step that holds it, under its item if it has one. */
  #holder(event) {
    const outer = this.#steps.get(event.parent)?.body ?? this.element;
    if (event.item == null) return outer;
    const key = `${event.parent}/${event.item}`;
    const words = event.item === "fallback" ? "Fallback" : `Item ${event.item}`;
    if (!this.#items.has(key)) this.#items.set(key, this.#group(event, outer, words).body);
    return this.#items.get(key);
  }

  #group(event, holder, words, forkAfter) {
    return this.#row(event, "group", words, forkAfter, holder);
  }

  /** `forkAfter` is the last event that a fork from this row keeps. */
  #row(event, kind, words, forkAfter, holder = this.#steps.get(event.step)?.body ?? this.element) {
    const [title, figures, buttons, body] = [
      h("span.words", null, words),
      h("span.figures"),
      h("span.buttons"),
      h("div.body"),
    ];
    if (forkAfter && this.#canFork)
      add(buttons, h("button.quiet.fork", { onclick: () => askForFork(this.runId, forkAfter) }, "Fork"));
    const element = h(
      "li",
      { "data-row": true, "data-kind": kind, "data-depth": this.#depths.get(event.turn), tabindex: -1 },
      h("time", null, duration(Math.max(0, event.at - this.#start))),
      h("div.step", null, h("div.line", null, title, figures, buttons), body),
    );
    const block = holder.lastElementChild;
    if (block?.tagName !== "OL" || block.childElementCount >= ROWS_PER_BLOCK) add(holder, h("ol"));
    add(holder.lastChild, element);
    this.#rows.push({ element, title, figures, buttons, body, seq: event.seq });
    return this.#rows.at(-1);
  }

  /** `part` is an event, or one of a reply's calls. */
  #text(part, tag = "p.text") {
    if (!part.text) return null;
    const showAll = async () => {
      const whole = await get("event", { id: this.runId, seq: part.seq });
      fill(element, (part.id ? whole.calls.find((call) => call.id === part.id) : whole).text);
    };
    const more =
      part.is_cut &&
      h("button.link", { onclick: () => showAll().catch((error) => toast(error.message)) }, "… Show all");
    const element = h(tag, null, part.text, more);
    return element;
  }
}

async function showPrompt(id, { seq, agent }) {
  const content = await get("prompt", { id, seq }).then(drawPrompt, problem);
  dialog(`The prompt for ${agent}`, content);
}

function drawPrompt({ messages, tools, left_out, was_answered }) {
  const drawMessage = ({ role, text, calls }) =>
    h(
      "section.message",
      null,
      h("h3", null, role),
      h(
        "div",
        null,
        text && h("p.text", null, text),
        calls.map((call) => h("pre.code", null, `${call.tool} ${call.text}`)),
      ),
    );
  const drawTool = ({ name, description, parameters }) =>
    h(
      "details",
      null,
      h("summary", null, h("code", null, name), " ", description),
      h("pre.code", null, JSON.stringify(parameters, null, 2)),
    );
  return [
    !was_answered &&
      h("p.notice", null, "No reply to this request is recorded, so it may not have reached the model."),
    left_out > 0 &&
      h("p.notice", null, `${counted(left_out, "earlier message")} did not fit the model's window.`),
    messages.map(drawMessage),
    tools.length > 0 &&
      h("section.message", null, h("h3", null, "tools offered"), h("div", null, tools.map(drawTool))),
  ];
}
