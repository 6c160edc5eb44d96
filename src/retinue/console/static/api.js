// Talks to the console's server.

export const SLOW_POLL = 1000; // milliseconds
export const FAST_POLL = 200;

class Unreachable extends Error {}

export const token = () => localStorage.token ?? "";

/** A query string of those values that are given. */
export const queryOf = (values) =>
  new URLSearchParams(Object.entries(values).filter(([, value]) => value !== "" && value != null));

export const get = (path, query = {}) => request(`${path}?${queryOf(query)}`);

export const post = (path, body, key) => request(path, { method: "POST", body: JSON.stringify(body) }, key);

async function request(path, options, key = token()) {
  const headers = { "content-type": "application/json", "x-console-token": encodeURIComponent(key) };
  const response = await fetch(`/api/${path}`, { ...options, headers }).catch(() => {
    throw new Unreachable("The console is not answering. Is `retinue console` still running?");
  });
  if (response.ok) return response.json();
  if (response.status === 403 && key === token()) dispatchEvent(new Event("loggedout"));
  const { error } = await response.json().catch(() => ({}));
  throw new Error(error ?? `The console failed with status ${response.status}. Its terminal says more.`);
}

/**
 * Calls `refresh` now, and then again until the page is left. It may return false to stop, or how many
 * milliseconds to wait. Only the first call's failure is thrown.
 * Returns a function that brings the next call forward.
 */
export async function keepFresh(signal, refresh) {
  const notice = document.querySelector("#connection");
  let wake;
  let isHurried = false;
  const timed = async () => {
    isHurried = false;
    const start = performance.now();
    const pace = (await refresh()) ?? SLOW_POLL;
    notice.textContent = "";
    // A slow answer is asked for less often, so that watching takes little of the server's time.
    return pace && Math.max(pace, (performance.now() - start) * (pace / 100));
  };
  const repeat = async (wait) => {
    while (wait && !signal.aborted) {
      if (!isHurried) await new Promise((resolve) => setTimeout((wake = resolve), wait));
      if (signal.aborted || (document.hidden && !isHurried)) continue;
      wait = await timed().catch((error) => {
        notice.textContent = error instanceof Unreachable ? "Disconnected. Trying again…" : error.message;
        return SLOW_POLL;
      });
    }
  };
  const hurry = () => {
    isHurried = true;
    wake?.();
  };
  repeat(await timed());
  document.addEventListener("visibilitychange", () => document.hidden || hurry(), { signal });
  return hurry;
}
