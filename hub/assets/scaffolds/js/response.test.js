import assert from "node:assert/strict";
import { test } from "node:test";

// This gives Node what the hub gives every script, such as Decimal.
import "./sdk/node.js";
import { response } from "./plugin.js";

test("a duplicate is delivered, and a failure is retried", () => {
  assert.equal(response({ status: 409, body: "" }), "delivered");
  assert.equal(response({ status: 200, body: '{"ok": false}' }), "retry");
  assert.equal(response({ status: 503, body: "" }), undefined);
});
