// Pieces that several pages use.

import { fill, h } from "./dom.js";
import { cost, duration, number } from "./format.js";

const TOAST_MILLISECONDS = 5000;
const HOLD_OFF_MILLISECONDS = 700; // longer than a double click
const DIFF_LINES = { "@": "key", "+": "added", "-": "removed" };

export const badge = (status, text = status) => h("span.badge", { "data-tone": status }, text);

export function heading(title, ...beside) {
  document.title = `${title} · Retinue`;
  return h("div.heading", null, h("h1", null, title), beside);
}

export const empty = (title, ...advice) => h("div.empty", null, h("h2", null, title), h("p", null, advice));

export const problem = (error) => h("p.problem", { role: "alert" }, error.message);

/** `title` may be a list, whose other items go at the right of the header. */
export function card(title, ...content) {
  const [words, ...beside] = [title].flat();
  return h("section.card", null, h("header", null, h("h2", null, words), beside), content);
}

export function figures(values) {
  const figure = ([name, value]) => h("div", null, h("dt", null, name), h("dd", null, String(value)));
  return h("dl.totals", null, Object.entries(values).map(figure));
}

export const totals = (usage, more) =>
  figures({
    ...more,
    Steps: number(usage.steps),
    "Tokens in": number(usage.input_tokens),
    "Tokens out": number(usage.output_tokens),
    Cost: cost(usage.cost, usage.unpriced),
    Time: duration(usage.seconds),
  });

/** `lines` are `@` and a key's path, each followed by its changes as in a unified diff. */
export function diff(lines, whenEmpty) {
  const draw = (line) => h("div", { class: DIFF_LINES[line[0]] }, line.replace(/^@/, ""));
  return lines.length ? h("div.code.diff", null, lines.map(draw)) : h("p.muted", null, whenEmpty);
}

const holds = new WeakMap();

/** For a moment, lets no click through to buttons that have just appeared or moved. */
export function holdOff(element) {
  clearTimeout(holds.get(element));
  element.classList.add("held-off");
  holds.set(
    element,
    setTimeout(() => element.classList.remove("held-off"), HOLD_OFF_MILLISECONDS),
  );
}

/** Each column is [class, title, a function of the row]. */
export function table(columns, rows) {
  const head = columns.map(([name, title]) => h("th", { class: name, scope: "col" }, title));
  const cells = (row) => columns.map(([name, , cell]) => h("td", { class: name }, cell(row)));
  return h(
    "table",
    null,
    h("thead", null, h("tr", null, head)),
    h(
      "tbody",
      null,
      rows.map((row) => h("tr", null, cells(row))),
    ),
  );
}

/** The link that a table's whole row stands for. */
export const rowLink = (href, text) => h("a.row-link", { href, "data-row": true }, text);

export function toast(text) {
  const note = h("p.toast", null, text);
  document.querySelector("#toasts").append(note);
  setTimeout(() => note.remove(), TOAST_MILLISECONDS);
}

export function dialog(title, ...content) {
  const close = h("button.quiet", { onclick: () => element.close() }, "Close");
  const hasField = content.some((part) => part.querySelector?.("[autofocus]"));
  const element = h(
    "dialog",
    { "aria-label": title, onclose: () => element.remove() },
    h("header", null, h("h2", null, title), close),
    h("div.dialog-body", { tabindex: -1, autofocus: !hasField }, content),
  );
  document.body.append(element);
  element.showModal();
  return element;
}

/** A dialog with one form, which closes once `submit` has succeeded. */
export function formDialog(title, action, submit, ...content) {
  const send = async (fields) => {
    await submit(fields);
    element.close();
  };
  const element = dialog(
    title,
    form(send, content, h("div.actions", null, h("button.primary", null, action))),
  );
  element.classList.add("narrow");
}

/** Awaits `submit(fields, button)` once at a time, and shows its failure in place. Ctrl-Enter submits. */
export function form(submit, ...content) {
  const failure = h("div");
  const element = h("form", null, content, failure);
  let isBusy = false;
  element.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) element.requestSubmit();
  });
  element.onsubmit = async (event) => {
    event.preventDefault();
    if (isBusy) return;
    isBusy = element.ariaBusy = true;
    try {
      await submit(Object.fromEntries(new FormData(element)), event.submitter);
      fill(failure);
    } catch (error) {
      if (element.isConnected) fill(failure, problem(error));
      else dialog("That did not work", problem(error));
    }
    isBusy = element.ariaBusy = false;
  };
  return element;
}
