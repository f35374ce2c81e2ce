// Exact decimal numbers. Every script has this class as a global, and tests on Node import this copy.

/** @typedef {Decimal | string | number | bigint} Amount */
/** @typedef {"half-even" | "half-up" | "down" | "up" | "floor" | "ceiling"} Rounding */

const SYNTAX = /^([+-]?)0*(\d+)(?:\.(\d+))?(?:[eE]([+-]?\d+))?$/;

/** Arithmetic takes numbers of this many digits at most, written without an exponent. */
const MAX_DIGITS = 1000;

export class Decimal {
  #text;
  #isNegative;
  /** The magnitude is `digits × 10^-scale`. */
  #digits;
  #scale;

  /** @param {Amount} amount */
  constructor(amount) {
    const parts = Array.isArray(amount) ? null : SYNTAX.exec(String(amount).trim());
    if (!parts) {
      const kind = typeof amount === "string" ? "this text" : amount === null ? "null" : typeof amount;
      throw new TypeError(`${kind} is not a decimal number, such as "1000.00"`);
    }
    const sign = parts[1] === "-" ? "-" : "";
    const whole = parts[2], fraction = parts[3] ?? "", exponent = parts[4];
    this.#text = sign + whole + (fraction && "." + fraction) + (exponent ? "e" + exponent : "");
    this.#isNegative = sign === "-";
    this.#digits = whole + fraction;
    this.#scale = fraction.length - Number(exponent ?? 0);
  }

  /**
   * -1, 0 or 1, as this is less than, equal to or more than `other`.
   * @param {Amount} other
   */
  cmp(other) {
    const a = this.#normal(), b = decimal(other).#normal();
    if (a.sign !== b.sign || a.sign === 0) return Math.sign(a.sign - b.sign);
    if (a.exponent !== b.exponent) return a.exponent > b.exponent ? a.sign : -a.sign;
    const length = Math.max(a.digits.length, b.digits.length);
    const left = a.digits.padEnd(length, "0"), right = b.digits.padEnd(length, "0");
    return left === right ? 0 : left > right ? a.sign : -a.sign;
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
    const that = decimal(other), places = Math.max(this.#places, that.#places);
    return fromUnits(this.#units(places) + that.#units(places), places);
  }

  /** @param {Amount} other */
  sub(other) {
    const that = decimal(other), places = Math.max(this.#places, that.#places);
    return fromUnits(this.#units(places) - that.#units(places), places);
  }

  /**
   * The product has the decimal places of both together.
   * @param {Amount} other
   */
  mul(other) {
    const that = decimal(other);
    return fromUnits(this.#units(this.#places) * that.#units(that.#places), this.#places + that.#places);
  }

  /**
   * The result has exactly `places` decimal places.
   * @param {number} [places]
   * @param {Rounding} [mode]
   */
  round(places = 0, mode = "half-even") {
    if (!Number.isInteger(places) || places < 0) throw new RangeError("places must be a whole number, 0 or more");
    const from = Math.max(this.#places, places), units = this.#units(from), step = 10n ** BigInt(from - places);
    const kept = units / step, away = units < 0n ? -1n : 1n, twiceRest = 2n * (units % step) * away;
    const awayIn = {
      "half-even": twiceRest > step || (twiceRest === step && kept % 2n !== 0n),
      "half-up": twiceRest >= step,
      down: false,
      up: true,
      floor: units < 0n,
      ceiling: units > 0n,
    };
    if (!Object.hasOwn(awayIn, mode)) throw new RangeError(`mode must be one of: ${Object.keys(awayIn).join(", ")}`);
    return fromUnits(twiceRest > 0n && awayIn[mode] ? kept + away : kept, places);
  }

  toString() { return this.#text; }

  /** The nearest float, which may differ. */
  toNumber() { return Number(this.#text); }

  /** A JSON number with every digit. Node before version 21 cannot write one, and gets a string. */
  toJSON() {
    return /** @type {JSON & {rawJSON?: (text: string) => unknown}} */ (JSON).rawJSON?.(this.#text) ?? this.#text;
  }

  /** @returns {never} */
  valueOf() {
    throw new TypeError("an operator would round this Decimal: use its methods, such as add, gte or toString");
  }

  get #places() { return Math.max(this.#scale, 0); }

  /** The value is `sign × 0.digits × 10^exponent`, with no leading zero in `digits`. */
  #normal() {
    if (!Number.isSafeInteger(this.#scale)) throw new RangeError("the Decimal's exponent is out of range");
    let zeros = 0;
    while (this.#digits[zeros] === "0") zeros++;
    const digits = this.#digits.slice(zeros);
    return { sign: digits ? (this.#isNegative ? -1 : 1) : 0, digits, exponent: digits.length - this.#scale };
  }

  /**
   * The value times `10^places`, which must be a whole number.
   * @param {number} places
   */
  #units(places) {
    if (Math.max(this.#digits.length + places - this.#scale, places) > MAX_DIGITS) {
      throw new RangeError(`arithmetic takes a Decimal of ${MAX_DIGITS} digits at most`);
    }
    return BigInt((this.#isNegative ? "-" : "") + this.#digits + "0".repeat(places - this.#scale));
  }
}

/** @param {Amount} amount */
function decimal(amount) {
  return amount instanceof Decimal ? amount : new Decimal(amount);
}

/**
 * @param {bigint} units
 * @param {number} places
 * @returns {Decimal}
 */
function fromUnits(units, places) {
  const digits = String(units < 0n ? -units : units).padStart(places + 1, "0"), point = digits.length - places;
  return new Decimal((units < 0n ? "-" : "") + digits.slice(0, point) + (places ? "." + digits.slice(point) : ""));
}
