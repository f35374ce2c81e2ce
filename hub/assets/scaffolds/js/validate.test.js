import assert from "node:assert/strict";
import { test } from "node:test";

// This gives Node what the hub gives every script, such as Decimal.
import "./sdk/node.js";
import { validate } from "./plugin.js";

test("an event with no description gets a warning", () => {
  const events = [{ description: "Recorded" }, { pointer: "/events/1", eventKey: "balance.changed" }];
  const expected = { severity: "warning", pointer: "/events/1", message: "describe balance.changed" };
  assert.deepEqual(validate({ events }), [expected]);
});
