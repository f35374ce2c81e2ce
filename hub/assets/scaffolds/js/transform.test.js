import assert from "node:assert/strict";
import { test } from "node:test";

// This gives Node what the hub gives every script, such as Decimal.
import "./sdk/node.js";
import { transform } from "./plugin.js";

test("a summary replaces the description", () => {
  const event = transform({ data: { amount: "2500", assetCode: "BRL", description: "Rent" } });
  assert.deepEqual(event, { summary: "2500.00 BRL", data: { amount: "2500", assetCode: "BRL" } });
});
