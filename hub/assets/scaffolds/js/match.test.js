import assert from "node:assert/strict";
import { test } from "node:test";

import { checkConfig, match } from "./plugin.js";
import { Decimal } from "./sdk/decimal.js";

// The hub gives every script this global.
globalThis.Decimal = Decimal;

test("only large transfers match", () => {
  const config = { minimum: "1000.00" };
  assert.equal(match({ data: { amount: "1000" } }, config), true);
  assert.equal(match({ data: { amount: "999.999999999999999999" } }, config), false);
  assert.equal(match({}, config), false);
  assert.throws(() => checkConfig({}), /minimum/);
});
