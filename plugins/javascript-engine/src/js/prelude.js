// Runs once, before the engine's snapshot is taken. It adds what Node has and QuickJS lacks.

import { install } from "../../../../sdk/js/globals.js";
import { installSort } from "./sort.js";
import { installText } from "./text.js";

/** @param {import("../../../../sdk/js/globals.js").Host & import("./text.js").Utf8 & {passingTime: () => number}} host */
export function start(host) {
  installText(host);
  installSort();
  install(host);
  installNow(host.passingTime);
  warmUp();
}

/**
 * A script that reads the clock at its top level gets no snapshot. But lodash times its own loading, through a copy
 * of `Date.now` that it calls on no object. Such a call gives the same time, and allows a snapshot.
 * @param {() => number} passingTime
 */
function installNow(passingTime) {
  const nativeNow = Date.now;
  /** @this {unknown} */
  Date.now = function now() {
    return this === undefined ? passingTime() : nativeNow();
  };
}

/** QuickJS makes each built-in function on its first use. Those that this uses are in the snapshot. */
function warmUp() {
  new Decimal("1.50").mul(2).round(2).gte("1.5");
  [""].map(String).filter(Boolean).includes("".toLowerCase());
  for (const [, value] of Object.entries(JSON.parse(JSON.stringify({ list: [] })))) Array.isArray(value);
  new Date("2026-12-01T10:00:00Z").toISOString();
}
