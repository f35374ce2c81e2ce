import assert from "node:assert/strict";
import { test } from "node:test";

import { transform } from "./plugin.js";
import { Decimal } from "./sdk/decimal.js";

// The hub gives every script this global.
globalThis.Decimal = Decimal;

test("a summary replaces the description", () => {
  const event = transform({ data: { amount: "2500", assetCode: "BRL", description: "Rent" } });
  assert.deepEqual(event, { summary: "2500.00 BRL", data: { amount: "2500", assetCode: "BRL" } });
});
