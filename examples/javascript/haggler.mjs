// A buyer in plain Node.js, following docs/wire-format.md. It haggles over NATS with any
// agent that plays `responder` in the shipped negotiation protocol.
//
//   node haggler.mjs NATS_PORT KEYS_FOLDER OWN_NAME SELLER_NAME

import { createPrivateKey, createPublicKey, randomUUID, sign, verify } from "node:crypto";
import { on } from "node:events";
import { readFileSync } from "node:fs";
import { connect } from "node:net";

const [port, keys, me, seller] = process.argv.slice(2);
const FIRST_OFFER = 50, STEP = 10, LIMIT = 80;

// Node wants DER, which for Ed25519 is a fixed prefix before the key's 32 bytes.
const der = (prefix, file) => Buffer.from(prefix + readFileSync(`${keys}/${file}`, "utf8").slice(0, 64), "hex");
const ownKey = createPrivateKey({ key: der("302e020100300506032b657004220420", `${me}.key`), format: "der", type: "pkcs8" });
const sellerKey = createPublicKey({ key: der("302a300506032b6570032100", `${seller}.pub`), format: "der", type: "spki" });

function seal(message) {
  const body = JSON.stringify(message);
  return `${sign(null, Buffer.from(body), ownKey).toString("hex")}\n${body}`;
}

function unseal(frame) {
  const body = frame.subarray(129);
  const signature = Buffer.from(frame.subarray(0, 128).toString(), "hex");
  return verify(null, body, sellerKey, signature) ? JSON.parse(body) : null;
}

// Just enough of the NATS text protocol.
const socket = connect(Number(port), "127.0.0.1");
const publish = (subject, text, replyTo = "") =>
  socket.write(`PUB ${subject} ${replyTo} ${Buffer.byteLength(text)}\r\n${text}\r\n`);

async function* deliveries() {
  let buffer = Buffer.alloc(0);
  for await (const [chunk] of on(socket, "data", { signal: AbortSignal.timeout(120_000) })) {
    buffer = Buffer.concat([buffer, chunk]);
    for (let end; (end = buffer.indexOf("\r\n")) >= 0; ) {
      const [verb, subject, , ...rest] = buffer.subarray(0, end).toString().trim().split(/ +/);
      const next = verb === "MSG" ? end + 4 + Number(rest.pop()) : end + 2;
      if (buffer.length < next) break;
      if (verb === "PING") socket.write("PONG\r\n");
      if (verb === "MSG") yield { subject, replyTo: rest[0], data: buffer.subarray(end + 2, next - 2) };
      buffer = buffer.subarray(next);
    }
  }
}

const inbox = `_INBOX.${randomUUID()}`, mail = `_INBOX.mail.${me}`;
socket.write(`CONNECT {"verbose":false}\r\nSUB ${inbox}.* 1\r\nSUB ${mail} 2\r\n`);
const consumer = { durable_name: me, filter_subject: `retinue.inbox.${me}`, deliver_subject: mail, ack_policy: "explicit" };
publish(`$JS.API.CONSUMER.DURABLE.CREATE.RETINUE_INBOXES.${me}`, JSON.stringify({ stream_name: "RETINUE_INBOXES", config: consumer }), `${inbox}.created`);

// The dialogue.
const conversation = randomUUID();
let sent = 0, received = 0, offer = FIRST_OFFER, outcome = null;

function say(performative, content, answered) {
  console.log(`${me}: ${performative} ${JSON.stringify(content)}`);
  const message = {
    message_id: randomUUID(), sender_id: me, receiver_id: seller, performative, content,
    conversation_id: conversation, reply_to: answered?.message_id,
    sent_at: Date.now() / 1000, sequence: ++sent, protocol: "negotiation",
  };
  publish(`retinue.inbox.${seller}`, seal(message), `${inbox}.stored`);
}

function answer(message) {
  console.log(`${seller}: ${message.performative} ${JSON.stringify(message.content ?? null)}`);
  if (message.performative !== "propose_counter") return message.performative === "accept" ? "agreed" : "refused";
  if (message.content.price <= LIMIT) {
    say("accept", message.content, message);
    return "agreed";
  }
  if ((offer += STEP) > LIMIT) {
    say("refuse", "Too dear.", message);
    return "refused";
  }
  say("propose_counter", { price: offer }, message);
  return null;
}

say("propose", { price: offer });
let stored = 0;
for await (const { subject, replyTo, data } of deliveries()) {
  if (subject.startsWith(inbox)) {
    const { error } = JSON.parse(data);
    if (error) throw new Error(`JetStream: ${error.description}`);
    if (subject.endsWith(".stored")) stored += 1;
  } else {
    const message = unseal(data);
    publish(replyTo, "+ACK");
    // Anything else is forged, for another dialogue, or a second copy.
    if (message?.conversation_id === conversation && message.sequence === received + 1) {
      received += 1;
      outcome = answer(message);
    }
  }
  if (outcome && stored === sent) break;
}
console.log(outcome);
socket.end();
