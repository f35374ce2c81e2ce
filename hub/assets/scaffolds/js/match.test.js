import assert from "node:assert/strict";
import { test } from "node:test";

// This gives Node what the hub gives every script, such as Decimal.
import "./sdk/node.js";
import { checkConfig, match } from "./plugin.js";

test("only large transfers match", () => {
  const config = { minimum: "1000.00" };
  assert.equal(match({ data: { amount: "1000" } }, config), true);
  assert.equal(match({ data: { amount: "999.999999999999999999" } }, config), false);
  assert.equal(match({}, config), false);
  assert.throws(() => checkConfig({}), /minimum/);
});
