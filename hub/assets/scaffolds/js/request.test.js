import assert from "node:assert/strict";
import { test } from "node:test";

// This gives Node what the hub gives every script, such as Decimal.
import "./sdk/node.js";
import { request } from "./plugin.js";

test("the subject is one segment of the path", () => {
  const expected = { method: "PUT", path: "/accounts/br%2F7", headers: { "Idempotency-Key": "msg_1" } };
  assert.deepEqual(request({ subject: "br/7" }, {}, { id: "msg_1" }), expected);
});
