// Sends and receives events with the CloudEvents SDK for JavaScript. ../mod.rs describes the arguments.

import { Buffer } from "node:buffer";
import { createServer } from "node:http";
import { argv, env, stdout } from "node:process";
import { buffer } from "node:stream/consumers";

import { CloudEvent, HTTP, Kafka } from "cloudevents";
import kafkajs from "kafkajs";

const [mode, ...texts] = argv.slice(2);
const events = texts.map((text) => new CloudEvent(JSON.parse(text)));
const encoding = mode.endsWith("binary") ? "binary" : "structured";

/** @type {import("node:http").RequestListener} */
async function receive(request, response) {
  const bytes = await buffer(request);
  const isText = /json|^text/.test(request.headers["content-type"] ?? "");
  const body = bytes.length === 0 ? undefined : isText ? bytes.toString() : bytes;
  stdout.write(`${request.url} ${HTTP.toEvent({ headers: request.headers, body })}\n`);
  response.writeHead(204).end();
}

/**
 * The SDK leaves a record's data as it is, and the Kafka client takes only text or bytes.
 * @param {unknown} data
 * @returns {string | Buffer | null}
 */
function serialize(data) {
  if (data instanceof Uint8Array) return Buffer.from(data);
  return typeof data === "string" ? data : (JSON.stringify(data) ?? null);
}

if (mode === "receive") {
  const server = createServer(receive).listen(0, "127.0.0.1", () => {
    const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
    stdout.write(`listening on port ${port}\n`);
  });
} else if (mode.startsWith("http")) {
  for (const { headers, body } of events.map(HTTP[encoding])) {
    const response = await fetch(env.URL ?? "", {
      method: "POST",
      headers: { .../** @type {Record<string, string>} */ (headers), authorization: `Bearer ${env.KEY}` },
      body: /** @type {string | undefined} */ (body),
    });
    if (response.status !== 202) throw new Error(await response.text());
  }
} else {
  const producer = new kafkajs.Kafka({ brokers: [env.BROKERS ?? ""] }).producer();
  const messages = events.map(Kafka[encoding]).map(({ headers, body }) => ({
    // The SDK gives an absent attribute a header with no value, which the Kafka client refuses.
    headers: Object.fromEntries(Object.entries(headers).filter(([, value]) => value !== undefined)),
    value: serialize(body),
  }));
  await producer.connect();
  await producer.send({ topic: env.TOPIC ?? "", messages });
  await producer.disconnect();
}
