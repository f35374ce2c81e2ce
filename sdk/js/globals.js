// What a script has beside the language, and where the hub's JavaScript departs from it.
// The hub's engine and `node.js` both install this, so that a test on Node meets what the hub does.

import { structuredClone } from "./clone.js";
import { installDates, localTime } from "./dates.js";
import { Decimal, refuseCopy } from "./decimal.js";
import { installLocales } from "./locales.js";

/**
 * What JavaScript cannot do by itself.
 * @typedef {object} Host
 * @property {(algorithm: string, data: Uint8Array, key?: Uint8Array) => Uint8Array} digest An HMAC, given a key.
 * @property {(zone: string, time: number) => number} zoneOffset In seconds, or `NaN` if there is no such zone.
 * @property {(json: string) => boolean} mayRound False only if a float can hold each number in the text.
 */

/** @param {Host} host */
export function install(host) {
  const globals = {
    Decimal,
    structuredClone,
    /** @type {typeof hash} */
    hash: (algorithm, data) => host.digest(known(algorithm), bytes(data, "data")),
    /** @type {typeof hmac} */
    hmac: (algorithm, key, data) => host.digest(known(algorithm), bytes(data, "data"), bytes(key, "key")),
    /** @type {typeof globalThis.localTime} */
    localTime: (date, zone) => localTime(date, zone, host.zoneOffset),
  };
  Object.assign(globalThis, globals);
  installExactJson(host.mayRound);
  keepDecimalsWhole();
  installDates();
  installLocales();
}

/**
 * `SHA-256` is `sha256` too.
 * @param {unknown} algorithm
 */
function known(algorithm) {
  const name = String(algorithm).toLowerCase().replace("-", "");
  if (name === "sha256" || name === "sha512") return name;
  throw new RangeError('the algorithm must be "sha256" or "sha512"');
}

/**
 * @param {unknown} value
 * @param {string} name
 */
function bytes(value, name) {
  if (typeof value === "string") return new TextEncoder().encode(value);
  if (value instanceof ArrayBuffer) return new Uint8Array(value);
  if (ArrayBuffer.isView(value)) return new Uint8Array(value.buffer, value.byteOffset, value.byteLength);
  throw new TypeError(`the ${name} must be text or bytes, and is ${value === null ? "null" : typeof value}`);
}

/**
 * Makes `JSON.parse` read numbers as an event's are read: one that a float would round becomes a `Decimal`.
 * @param {Host["mayRound"]} mayRound
 */
function installExactJson(mayRound) {
  const roundingParse = JSON.parse;
  JSON.parse = function parse(value, reviver) {
    const text = `${value}`;
    if (!mayRound(text)) return roundingParse(text, reviver);
    return roundingParse(text, function (key, parsed, /** @type {{source?: string}} */ context = {}) {
      const exact = typeof parsed === "number" && context.source ? exactly(parsed, context.source) : parsed;
      return typeof reviver === "function" ? Reflect.apply(reviver, this, [key, exact, context]) : exact;
    });
  };
}

/** Code that rebuilds objects would otherwise take a `Decimal`, or its form in JSON, for one, and lose the number. */
function keepDecimalsWhole() {
  const { entries, values } = Object;
  Object.entries = (/** @type {object} */ object) => (object instanceof Decimal ? refuseCopy() : entries(object));
  Object.values = (/** @type {object} */ object) => (object instanceof Decimal ? refuseCopy() : values(object));

  const plainStringify = JSON.stringify;
  JSON.stringify = function stringify(value, /** @type {any} */ replacer, space) {
    if (typeof replacer !== "function") return plainStringify(value, replacer, space);
    return plainStringify(value, function (key, member) {
      const replaced = replacer.call(this, key, this[key] instanceof Decimal ? this[key] : member);
      return replaced instanceof Decimal ? replaced.toJSON() : replaced;
    }, space);
  };
}

/**
 * @param {number} number
 * @param {string} source
 */
function exactly(number, source) {
  if (String(number) === source) return number;
  const decimal = new Decimal(source);
  return Number.isFinite(number) && decimal.eq(number) ? number : decimal;
}
