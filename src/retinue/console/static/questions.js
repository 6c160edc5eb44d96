// The calls that wait for a person. A card never moves under the pointer or loses what was typed in it:
// once decided it stays, and says how it ended.

import { post } from "./api.js";
import { add, fill, h } from "./dom.js";
import { date, visible } from "./format.js";
import { badge, form, holdOff } from "./parts.js";

const WAITS = {
  approval: ({ agent, tool }) => [`${agent} wants to call ${tool}`, "Approve", "Deny"],
  question: ({ agent }) => [`${agent} has a question`, "Answer", "Decline"],
  unknown_outcome: ({ tool }) => [
    `A call to ${tool} was interrupted, and may have had its effect`,
    "Run it again",
    "Do not run it",
  ],
};

export const questionTitle = (asked) => WAITS[asked.reason](asked)[0];

export function verdict({ approved, by, edited, expired }, isQuestion) {
  if (expired) return "Not decided in time";
  const [yes, no] = isQuestion ? ["Answered", "Declined"] : ["Approved", "Denied"];
  return [approved ? yes : no, edited && "with changes", by && `by ${by}`].filter(Boolean).join(" ");
}

export class Questions {
  element = h("div");
  #cards = new Map(); // by the name that a decision gives
  #names = new Map(); // by call: its latest such name
  #decisions = new Map(); // by that name

  constructor(runId, changed) {
    this.runId = runId;
    this.changed = changed;
  }

  update({ events, pending }, isAtWork) {
    for (const event of events) {
      if (event.type === "call_waiting") this.#names.set(event.call.split("~")[0], event.call);
      if (event.type === "call_decided") this.#decisions.set(this.#names.get(event.call), event);
    }
    const open = new Set(pending.map(({ call }) => call));
    for (const [name, card] of this.#cards) if (!open.has(name)) card.settle(this.#decisions.get(name));
    const added = isAtWork ? [] : pending.filter(({ call }) => !this.#cards.has(call));
    if (added.length) this.#makeRoomFor(added);
  }

  /** The only time that cards move, so for a moment none of them takes a click. */
  #makeRoomFor(added) {
    for (const card of this.#cards.values()) if (card.isSpent()) card.element.remove();
    for (const asked of added) {
      this.#cards.set(asked.call, drawCard(this.runId, asked, this.changed));
      add(this.element, this.#cards.get(asked.call).element);
    }
    if (this.element.isConnected) holdOff(this.element);
  }
}

function drawCard(id, asked, changed) {
  const [title, yes, no] = WAITS[asked.reason](asked);
  const isQuestion = asked.reason === "question";
  const outcome = h("span", { role: "status" });
  const settle = (decision) => {
    element.classList.replace("question", "settled");
    fields.disabled = true;
    const tone = decision?.approved ? "completed" : "denied";
    fill(outcome, decision ? badge(tone, verdict(decision, isQuestion)) : badge("cancelled", "No longer waiting"));
  };
  const decide = async ({ words, edited }, button) => {
    if (!button && !isQuestion) return; // approving takes a press of its own button
    const approved = button?.value !== "no";
    const said = approved ? { result: isQuestion ? words : null, arguments: edited } : { reason: words };
    try {
      await post("decide", { id, call: asked.call, approved, ...said });
      settle({ approved, edited: approved && edited, by: "console" });
    } catch (error) {
      throw new Error(`Your “${approved ? yes : no}” was not applied. ${error.message}`);
    } finally {
      changed();
    }
  };
  const details = asked.text !== "{}" && h(isQuestion ? "p.text" : "pre.code", null, visible(asked.text));
  const edit = ({ target }) => {
    const rows = asked.text.split("\n").length;
    const field = h("textarea.code", { name: "edited", rows, spellcheck: "false", "aria-label": "Arguments" }, asked.text);
    fields.prepend(field);
    field.focus();
    target.disabled = true;
  };
  const label = isQuestion ? "Your answer" : "Reason, if you deny it (optional)";
  const fields = h(
    "fieldset",
    null,
    h("textarea", { name: "words", rows: 1, placeholder: label, "aria-label": label, required: isQuestion }),
    h("button.primary", { value: "yes" }, yes),
    h("button", { value: "no", formnovalidate: true }, no),
    asked.reason === "approval" && details && h("button", { type: "button", onclick: edit }, "Edit"),
  );
  const element = h(
    "section.card.asking.question",
    null,
    h("header", null, h("h2", null, title), outcome),
    asked.note && h("p.text", null, visible(asked.note)),
    details,
    asked.expires_at && h("small", null, `Without a decision, it expires on ${date(asked.expires_at)}.`),
    form(decide, fields),
  );
  return { element, settle, isSpent: () => fields.disabled && !element.querySelector(".problem") };
}
