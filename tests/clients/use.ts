// Uses the types that openapi-typescript has generated, in api.d.ts, through openapi-fetch.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";

import createClient from "openapi-fetch";

import type { components, paths } from "./api.js";

const [baseUrl, key, receiver, plugin] = process.argv.slice(2);
const client = createClient<paths>({ baseUrl, headers: { Authorization: `Bearer ${key}` } });

const uploaded = await client.PUT("/v1/plugins/{name}", {
  params: { path: { name: "typescript" } },
  body: plugin,
  bodySerializer: (path) => readFileSync(path),
});
assert.deepEqual(uploaded.data?.hooks, ["match"]);

const aws = { region: "sa-east-1", access_key_id: "AKIA1", secret_access_key: "secret" };
const sinks: components["schemas"]["Sink"][] = [
  { kind: "webhook", url: receiver },
  { kind: "sqs", queue_url: "https://sqs.sa-east-1.amazonaws.com/123456789012/events", ...aws },
  { kind: "eventbridge", event_bus: "default", ...aws },
  { kind: "rabbitmq", url: "amqp://u:p@127.0.0.1:9", exchange: "events" },
  { kind: "kafka", brokers: ["127.0.0.1:9"], topic: "events" },
  { kind: "pull" },
];
let subscription = "";
for (const sink of sinks) {
  const { data, error } = await client.POST("/v1/subscriptions", {
    body: {
      types: [sink.kind === "pull" ? "typescript" : "never"],
      filters: [{ not: { any: [{ sql: "id = 'other'" }] } }],
      match: [{ plugin: "typescript", config: { minimum: "1" } }],
      sink,
    },
  });
  assert.ok(data?.sink.kind === sink.kind, error?.detail);
  subscription = data.id;
}

const change = { params: { path: { id: subscription } }, body: { name: "renamed" } };
assert.equal((await client.PATCH("/v1/subscriptions/{id}", change)).data?.name, "renamed");

const event = { specversion: "1.0", id: "typescript", source: "ledger", type: "typescript", data: { amount: "2" } };
const headers = { "Content-Type": "application/cloudevents-batch+json" };
assert.equal((await client.POST("/v1/events", { body: [event], headers })).data?.accepted, 1);
const page = await client.GET("/v1/events", { params: { query: { subscription, wait: "30s" } } });
assert.deepEqual(page.data?.items[0].event.data, event.data);
