import assert from "node:assert/strict";
import { test } from "node:test";

import { validate } from "./plugin.js";
import { Decimal } from "./sdk/decimal.js";

// The hub gives every script this global.
globalThis.Decimal = Decimal;

test("an event with no description gets a warning", () => {
  const events = [{ description: "Recorded" }, { pointer: "/events/1", eventKey: "balance.changed" }];
  const expected = { severity: "warning", pointer: "/events/1", message: "describe balance.changed" };
  assert.deepEqual(validate({ events }), [expected]);
});
