// Takes the token from the printed address, or asks for it. It is kept for this port alone.

import { post, token } from "./api.js";
import { fill, h } from "./dom.js";
import { form } from "./parts.js";

const banner = document.querySelector("#login");

async function logIn(key) {
  await post("login", {}, key);
  localStorage.token = key;
  fill(banner);
}

/** `changed` is called when a token is entered later. */
export async function startLogin(changed) {
  const enter = async ({ typed }) => {
    await logIn(typed.match(/token=([\w-]+)/)?.[1] ?? typed.trim()).catch(() => {
      throw new Error("That is not the token of the console that is running now.");
    });
    changed();
  };
  const ask = form(
    enter,
    h(
      "p",
      null,
      "You are not logged in. Open the address that ",
      h("code", null, "retinue console"),
      " printed, or paste it here.",
    ),
    h("input", {
      name: "typed",
      type: "password",
      required: true,
      autocomplete: "off",
      "aria-label": "Token",
    }),
    h("button", null, "Log in"),
  );
  addEventListener("loggedout", () => ask.isConnected || fill(banner, ask));

  const given = new URLSearchParams(location.search).get("token");
  if (given) history.replaceState(history.state, "", `/${location.hash}`);
  await logIn(given ?? token())
    .catch(() => given && logIn(token()))
    .catch(() => {}); // The banner says so.
}
