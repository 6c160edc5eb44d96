// All text from people and models goes in through textContent, so none of it becomes markup.
const $ = (selector, within = document) => within.querySelector(selector);
const copyOf = (template) => $(template).content.firstElementChild.cloneNode(true);
const SESSION = "web"; // Each user has their own session of this name.

async function api(method, path, body) {
  $("#problem").textContent = "";
  const response = await fetch(`/agents/v1/${path}`, { method, body: JSON.stringify(body) });
  const value = await response.json();
  if (!response.ok) throw new Error(value.error.message);
  return value;
}

function showTurn(runId) {
  const turn = $("#turns").appendChild(copyOf("#turn"));
  const show = (part, text) => ($(part, turn).textContent = text);
  // While a run waits, its stream ends and the browser keeps asking for what comes next.
  const events = new EventSource(`/agents/v1/runs/${runId}/events`);
  const on = (type, handle) => events.addEventListener(type, ({ data }) => handle(JSON.parse(data)));
  on("run_started", ({ input }) => show(".question", input));
  on("model_asked", () => (show(".answer", ""), show(".status", "Working…")));
  on("text_streamed", ({ text }) => $(".answer", turn).append(text));
  on("answered", ({ text, sources }) => {
    show(".answer", text);
    $(".sources", turn).replaceChildren(...sources.map(linkTo));
  });
  on("run_stopped", ({ status }) => {
    if (status === "waiting") return show(".status", "Waiting for a manager's approval.");
    show(".status", status === "completed" ? "" : "Sorry, that did not work. Please ask again.");
    events.close();
  });
}

function linkTo({ file, place }) {
  return Object.assign(document.createElement("a"), { href: `/help/${encodeURI(file)}`, textContent: `${file}: ${place}` });
}

async function showChat(user) {
  const { runs } = await api("GET", `runs?session=${SESSION}`);
  runs.reverse().forEach((run) => showTurn(run.run_id));
  $("#chat").hidden = false;
  $("#ask").onsubmit = async (event) => {
    event.preventDefault();
    const run = await api("POST", "runs", { input: event.target.input.value, session: SESSION, stream_text: true });
    event.target.reset();
    showTurn(run.run_id);
  };
  $("#forget").onclick = async () => {
    await api("DELETE", `users/${encodeURIComponent(user)}`);
    location.reload();
  };
}

async function showApprovals() {
  const { approvals } = await api("GET", "approvals");
  $("#approvals").replaceChildren(...(approvals.length ? approvals.map(approvalForm) : ["No refund waits for you."]));
  $("#approvals").hidden = false;
}

function approvalForm({ run_id, user, call }) {
  const form = copyOf("#approval");
  $("span", form).textContent = `Refund order ${call.arguments.order} of ${user}:`;
  form.amount.value = call.arguments.amount;
  form.onsubmit = async (event) => {
    event.preventDefault();
    const verdict = event.submitter.value;
    const edit = verdict === "approve" && { arguments: { ...call.arguments, amount: form.amount.valueAsNumber } };
    await api("POST", `runs/${run_id}/${verdict}`, { call: call.id, ...edit });
    await showApprovals();
  };
  return form;
}

function signIn(name) {
  document.cookie = `signed_in=${name}; SameSite=Strict`;
  $("#who").value = name;
}

addEventListener("unhandledrejection", ({ reason }) => ($("#problem").textContent = reason.message));
$("#who").onchange = ({ target }) => (signIn(target.value), location.reload());
signIn(document.cookie.match(/signed_in=([\w-]+)/)?.[1] ?? "customer-1");
$("#who").value === "manager" ? showApprovals() : showChat($("#who").value);
