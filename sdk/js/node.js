// Gives a test on Node what the hub gives a script. Import it before the script: `import "./sdk/node.js"`.
/// <reference types="node" />

import { createHash, createHmac } from "node:crypto";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";

import { install } from "./globals.js";

process.env.TZ = "UTC";

// Before version 21, Node needs this flag to read and write every digit of a JSON number.
if (!("rawJSON" in JSON)) {
  setFlagsFromString("--harmony-json-parse-with-source");
  addMissing(JSON, { rawJSON: runInNewContext("JSON.rawJSON") });
}

// Node has these from version 25.
addMissing(Uint8Array, {
  fromHex: (/** @type {string} */ text) => new Uint8Array(Buffer.from(text, "hex")),
  fromBase64: (/** @type {string} */ text) => new Uint8Array(Buffer.from(text, "base64")),
});
addMissing(Uint8Array.prototype, {
  /** @this {Uint8Array} */
  toHex() {
    return Buffer.from(this).toString("hex");
  },
  /** @this {Uint8Array} */
  toBase64({ alphabet = "base64", omitPadding = false } = {}) {
    const padded = Buffer.from(this).toString("base64");
    const text = omitPadding ? padded.replaceAll("=", "") : padded;
    return alphabet === "base64url" ? text.replaceAll("+", "-").replaceAll("/", "_") : text;
  },
});

install({
  digest: (algorithm, data, key) =>
    new Uint8Array((key ? createHmac(algorithm, key) : createHash(algorithm)).update(data).digest()),
  zoneOffset,
  mayRound: () => true,
});

/**
 * @param {string} timeZone
 * @param {number} time
 */
function zoneOffset(timeZone, time) {
  try {
    const text = new Intl.DateTimeFormat("en", { timeZone, timeZoneName: "longOffset" }).format(time);
    const [, sign, hours = 0, minutes = 0] = /GMT([+-])(\d\d):(\d\d)/.exec(text) ?? [];
    return (+hours * 60 + +minutes) * (sign === "-" ? -60 : 60);
  } catch {
    return NaN;
  }
}

/**
 * @param {object} target
 * @param {object} members
 */
function addMissing(target, members) {
  for (const [name, value] of Object.entries(members)) {
    if (!(name in target)) Object.defineProperty(target, name, { value, writable: true, configurable: true });
  }
}
