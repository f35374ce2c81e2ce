// Exact decimal numbers. Every script has this class as a global.

/** @typedef {Decimal | string | number | bigint} Amount */
/** @typedef {"half-even" | "half-up" | "down" | "up" | "floor" | "ceiling"} Rounding */

const SYNTAX = /^([+-]?)0*(\d+)(?:\.(\d+))?(?:[eE]([+-]?\d+))?$/;

/** The usual way to write an amount, which needs no tidying. */
const PLAIN = /^-?[1-9]\d*(?:\.\d+)?$/;

/** Arithmetic takes numbers of this many digits at most, written without an exponent. */
const MAX_DIGITS = 1000;

/** @returns {never} */
export function refuseCopy() {
  throw new TypeError(
    "a Decimal was taken apart as if it were an object: leave a value whole if it is `instanceof Decimal`",
  );
}

/** A member of every Decimal. Code that rebuilds objects member by member copies it, and then it cannot be written. */
const KEEP_WHOLE = Object.assign(() => refuseCopy(), { toJSON: refuseCopy, [Symbol.toPrimitive]: refuseCopy });

export class Decimal {
  #text;

  /** @param {Amount} amount */
  constructor(amount) {
    this.#text = textOf(amount);
    this.keepWhole = KEEP_WHOLE;
    // For libraries that clone or compare objects by their members. A symbol is safe from code that edits texts.
    this.digits = Symbol.for(this.#text);
  }

  /**
   * -1, 0 or 1, as this is less than, equal to or more than `other`.
   * @param {Amount} other
   */
  cmp(other) {
    const left = this.toString(), right = textOf(other);
    // Rounding keeps the order of numbers, so floats decide unless they are equal.
    const gap = +left - +right;
    if (gap) return gap < 0 ? -1 : 1;

    const a = normal(left), b = normal(right);
    if (a.sign !== b.sign || a.sign === 0) return Math.sign(a.sign - b.sign);
    if (a.exponent !== b.exponent) return a.exponent > b.exponent ? a.sign : -a.sign;
    const length = Math.max(a.digits.length, b.digits.length);
    const first = a.digits.padEnd(length, "0"), second = b.digits.padEnd(length, "0");
    return first === second ? 0 : first > second ? a.sign : -a.sign;
  }

  /** @param {Amount} other */
  eq(other) { return this.cmp(other) === 0; }
  /** @param {Amount} other */
  lt(other) { return this.cmp(other) < 0; }
  /** @param {Amount} other */
  lte(other) { return this.cmp(other) <= 0; }
  /** @param {Amount} other */
  gt(other) { return this.cmp(other) > 0; }
  /** @param {Amount} other */
  gte(other) { return this.cmp(other) >= 0; }

  /**
   * The sum has as many decimal places as the longer of the two.
   * @param {Amount} other
   */
  add(other) {
    const a = split(this), b = split(other), places = Math.max(a.places, b.places);
    return fromUnits(units(a, places) + units(b, places), places);
  }

  /** @param {Amount} other */
  sub(other) {
    const a = split(this), b = split(other), places = Math.max(a.places, b.places);
    return fromUnits(units(a, places) - units(b, places), places);
  }

  /**
   * The product has the decimal places of both together.
   * @param {Amount} other
   */
  mul(other) {
    const a = split(this), b = split(other);
    return fromUnits(units(a, a.places) * units(b, b.places), a.places + b.places);
  }

  /**
   * The quotient has exactly `places` decimal places.
   * @param {Amount} by
   * @param {number} places
   * @param {Rounding} [mode]
   */
  div(by, places, mode = "half-even") {
    if (!Number.isInteger(places) || places < 0) throw new RangeError("places must be a whole number, 0 or more");
    const a = split(this), b = split(by);
    const from = Math.max(a.places, b.places + places);
    const dividend = units(a, from), divisor = units(b, from - places);
    if (divisor === 0n) throw new RangeError("a Decimal cannot be divided by zero");

    const kept = dividend / divisor, isNegative = dividend < 0n !== divisor < 0n;
    const twiceRest = 2n * magnitude(dividend % divisor), step = magnitude(divisor);
    const awayIn = {
      "half-even": twiceRest > step || (twiceRest === step && kept % 2n !== 0n),
      "half-up": twiceRest >= step,
      down: false,
      up: true,
      floor: isNegative,
      ceiling: !isNegative,
    };
    if (!Object.hasOwn(awayIn, mode)) throw new RangeError(`mode must be one of: ${Object.keys(awayIn).join(", ")}`);
    const away = isNegative ? -1n : 1n;
    return fromUnits(twiceRest > 0n && awayIn[mode] ? kept + away : kept, places);
  }

  /**
   * The result has exactly `places` decimal places.
   * @param {number} [places]
   * @param {Rounding} [mode]
   */
  round(places = 0, mode = "half-even") {
    return this.div("1", places, mode);
  }

  /** @returns {string} */
  toString() {
    // A library's clone has only the public members.
    return #text in this ? this.#text : (/** @type {Decimal} */ (this).digits?.description ?? refuseCopy());
  }

  /** The nearest float, which may differ. */
  toNumber() { return Number(this.toString()); }

  /** A JSON number with every digit. */
  toJSON() {
    const text = this.toString();
    return /** @type {JSON & {rawJSON?: (text: string) => unknown}} */ (JSON).rawJSON?.(text) ?? text;
  }

  /** @returns {never} */
  valueOf() {
    throw new TypeError("an operator would round this Decimal: use its methods, such as add, gte or toString");
  }
}

/**
 * An amount's text, as JSON would have it.
 * @param {Amount} amount
 * @returns {string}
 */
function textOf(amount) {
  if (typeof amount === "string" && PLAIN.test(amount)) return amount;
  if (amount instanceof Decimal) return amount.toString();
  const [, sign, whole, fraction, exponent] = read(amount);
  return (sign === "-" ? "-" : "") + whole + (fraction ? "." + fraction : "") + (exponent ? "e" + exponent : "");
}

/** @param {Amount} amount */
function read(amount) {
  const parts = Array.isArray(amount) ? null : SYNTAX.exec(String(amount).trim());
  if (parts) return parts;
  const kind = typeof amount === "string" ? "this text" : amount === null ? "null" : typeof amount;
  throw new TypeError(`${kind} is not a decimal number, such as "1000.00"`);
}

/**
 * The magnitude is `digits × 10^-scale`.
 * @param {Amount} amount
 */
function split(amount) {
  const [, sign, whole, fraction = "", exponent = "0"] = read(amount);
  const scale = fraction.length - Number(exponent);
  return { isNegative: sign === "-", digits: whole + fraction, scale, places: Math.max(scale, 0) };
}

/**
 * The value is `sign × 0.digits × 10^exponent`, with no leading zero in `digits`.
 * @param {string} text
 */
function normal(text) {
  const parts = split(text);
  if (!Number.isSafeInteger(parts.scale)) throw new RangeError("the Decimal's exponent is out of range");
  const digits = parts.digits.replace(/^0+/, "");
  return { sign: digits ? (parts.isNegative ? -1 : 1) : 0, digits, exponent: digits.length - parts.scale };
}

/**
 * The value times `10^places`, which must be a whole number.
 * @param {ReturnType<typeof split>} parts
 * @param {number} places
 */
function units({ isNegative, digits, scale }, places) {
  if (Math.max(digits.length + places - scale, places) > MAX_DIGITS) {
    throw new RangeError(`arithmetic takes a Decimal of ${MAX_DIGITS} digits at most`);
  }
  return BigInt((isNegative ? "-" : "") + digits + "0".repeat(places - scale));
}

/** @param {bigint} number */
function magnitude(number) {
  return number < 0n ? -number : number;
}

/**
 * @param {bigint} count
 * @param {number} places
 * @returns {Decimal}
 */
function fromUnits(count, places) {
  const digits = String(magnitude(count)).padStart(places + 1, "0"), point = digits.length - places;
  return new Decimal((count < 0n ? "-" : "") + digits.slice(0, point) + (places ? "." + digits.slice(point) : ""));
}
