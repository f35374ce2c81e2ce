// The standard `structuredClone`, which also keeps a `Decimal`.

import { Decimal } from "./decimal.js";

const ERRORS = [EvalError, RangeError, ReferenceError, SyntaxError, TypeError, URIError];

/**
 * @template T
 * @param {T} value
 * @returns {T}
 */
export function structuredClone(value) {
  return /** @type {T} */ (clone(value, new Map()));
}

/**
 * @param {unknown} value
 * @param {Map<object, object>} copies Those made so far, so that what was shared stays shared.
 * @returns {unknown}
 */
function clone(value, copies) {
  if (typeof value === "function" || typeof value === "symbol") refuse(`a ${typeof value}`);
  if (typeof value !== "object" || value === null || value instanceof Decimal) return value;
  if (copies.has(value)) return copies.get(value);

  const copy = Array.isArray(value) ? new Array(value.length) : (builtIn(value, copies) ?? {});
  copies.set(value, copy);
  if (value instanceof Map && copy instanceof Map) {
    value.forEach((member, key) => copy.set(clone(key, copies), clone(member, copies)));
  } else if (value instanceof Set && copy instanceof Set) {
    value.forEach((member) => copy.add(clone(member, copies)));
  } else if (Array.isArray(copy) || Object.getPrototypeOf(copy) === Object.prototype) {
    for (const key of Object.keys(value)) {
      const member = clone(Reflect.get(value, key), copies);
      // Assigning would take a member named `__proto__` for the prototype.
      if (key !== "__proto__") Reflect.set(copy, key, member);
      else Object.defineProperty(copy, key, { value: member, writable: true, enumerable: true, configurable: true });
    }
  }
  return copy;
}

/**
 * A copy of one of the language's own kinds of object, without a map's or a set's members.
 * @param {object} value
 * @param {Map<object, object>} copies
 * @returns {object | undefined}
 */
function builtIn(value, copies) {
  if (Object.getPrototypeOf(value) === Object.prototype) return undefined;
  if (value instanceof Date) return new Date(value.getTime());
  if (value instanceof RegExp) return new RegExp(value.source, value.flags);
  if (value instanceof Map) return new Map();
  if (value instanceof Set) return new Set();
  if (value instanceof ArrayBuffer) return value.slice(0);
  if (ArrayBuffer.isView(value)) {
    const length = "length" in value ? value.length : value.byteLength;
    return Reflect.construct(value.constructor, [clone(value.buffer, copies), value.byteOffset, length]);
  }
  if (value instanceof Error) {
    const Kind = ERRORS.find((kind) => kind.name === value.name) ?? Error;
    return new Kind(value.message, "cause" in value ? { cause: clone(value.cause, copies) } : {});
  }
  if ([Boolean, Number, String, BigInt].some((kind) => value instanceof kind)) return Object(value.valueOf());
  if ([Promise, WeakMap, WeakSet, WeakRef].some((kind) => value instanceof kind)) refuse(String(value));
  return undefined;
}

/**
 * @param {string} what
 * @returns {never}
 */
function refuse(what) {
  throw new DOMException(`${what} could not be cloned`, "DataCloneError");
}
