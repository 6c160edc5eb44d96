// Numbers, times and addresses as the pages write them.

import { queryOf } from "./api.js";

const NUMBER = new Intl.NumberFormat("en");
const DATE = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export const number = (value) => NUMBER.format(value);
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const date = (seconds) => DATE.format(seconds * 1000);
export const shortened = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);

export function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 120) return `${seconds.toFixed(1)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}

export function cost(dollars, unpriced = 0) {
  if (dollars == null) return "–";
  if (unpriced) return `${cost(dollars)} + ${unpriced} unpriced`;
  return dollars === 0 ? "$0" : dollars < 0.0001 ? "<$0.0001" : `$${dollars.toFixed(dollars < 1 ? 4 : 2)}`;
}

export function ago(seconds) {
  const minutes = Math.floor((Date.now() / 1000 - seconds) / 60);
  if (minutes < 60) return minutes < 1 ? "just now" : `${minutes} min ago`;
  return minutes < 24 * 60 ? `${Math.floor(minutes / 60)} h ago` : date(seconds);
}

/** Spells out characters that would hide or reorder what a person is asked to approve. */
export const visible = (text) =>
  text.replace(/\p{Cf}/gu, (found) => `\\u{${found.codePointAt(0).toString(16)}}`);

export const address = (page, id) => `#/${page}/${encodeURIComponent(id)}`;
export const search = (page, values) => `#/${page}?${queryOf(values)}`;
export const sessionAddress = ({ team, session, user, caller }) =>
  search("talk", { team, session, user, caller });
