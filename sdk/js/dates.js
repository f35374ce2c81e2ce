// Reads the text of a date as Node does, and refuses a form on which JavaScript engines disagree.

const ISO = /^([+-]\d{6}|\d{4})(?:-(\d\d)(?:-(\d\d))?)?(?:T(.*))?$/i;
const ISO_TIME = /^(\d\d):(\d\d)(?::(\d\d)(?:\.(\d+))?)?(?:Z|([+-])(\d\d):?(\d\d))?$/i;

const MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const WEEKDAY = "(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?";
const YEAR = "(?<year>[1-9]\\d{3})", DAY = "(?<day>\\d\\d?)";
const MONTH = "(?<month>\\d\\d?)", MONTH_NAME = `(?<month>${MONTHS.join("|")})[a-z]*`;

/** What may follow one of the other forms: ` 10:00:00.5 PM GMT-0300 (Brasilia Standard Time)`, or less. */
const TIME =
  "(?:,? +(?<hour>\\d\\d?):(?<minute>\\d\\d)(?::(?<second>\\d\\d)(?:\\.(?<fraction>\\d{1,9}))?)?(?: (?<half>[ap])m\\b)?" +
  "(?: ?(?:z|utc|gmt))?(?: ?(?<sign>[+-])(?<hours>[01]\\d|2[0-3])(?::?(?<minutes>[0-5]\\d))?)?(?: \\([^()]*\\))?)?";

const OTHER_FORMS = [
  `${YEAR}[-/.]${MONTH}[-/.]${DAY}`,
  `${MONTH}[-/.]${DAY}[-/.]${YEAR}`,
  `${WEEKDAY}${DAY}[ -]${MONTH_NAME}[ -]${YEAR}`,
  `${WEEKDAY}${MONTH_NAME} +${DAY},? ${YEAR}`,
].map((form) => new RegExp(`^ *${form}${TIME} *$`, "i"));

const NativeDate = Date;

export function installDates() {
  const nativeText = NativeDate.prototype.toString, nativeTimeText = NativeDate.prototype.toTimeString;
  /** @param {string} text */
  const withZoneName = (text) => text.replace(/GMT\+0000$/, "$& (Coordinated Universal Time)");

  globalThis.Date = new Proxy(NativeDate, {
    apply: () => new NativeDate().toString(),
    construct: (target, parts, kind) => Reflect.construct(target, parts.length === 1 ? [timeOf(parts[0])] : parts, kind),
  });
  NativeDate.parse = (text) => parse(`${text}`);
  NativeDate.prototype.constructor = Date;
  NativeDate.prototype.toString = function () { return withZoneName(nativeText.call(this)); };
  NativeDate.prototype.toTimeString = function () { return withZoneName(nativeTimeText.call(this)); };
}

/**
 * The one argument of `new Date`, with any text already read.
 * @param {unknown} value
 */
function timeOf(value) {
  const primitive = value?.valueOf?.() ?? value;
  const isText = typeof primitive === "string" || (typeof primitive === "object" && primitive !== null);
  return isText ? parse(`${primitive}`) : primitive;
}

/** @param {string} text */
function parse(text) {
  const iso = ISO.exec(text);
  if (iso) {
    const [, year, month = "1", day = "1", timeText = "00:00"] = iso;
    const time = ISO_TIME.exec(timeText);
    const [, hour, minute, second, fraction, sign, hours, minutes] = time ?? [];
    const start = startOfDay(year, +month, +day);
    if (start !== undefined && year !== "-000000") {
      return time ? clip(start + sinceMidnight({ hour, minute, second, fraction, sign, hours, minutes })) : NaN;
    }
    // Node reads a date such as 0012-13-01 again, as month, day and year.
    if (+year > 31 && day !== "00" && month !== "00") return NaN;
  }
  for (const form of OTHER_FORMS) {
    const parts = form.exec(text)?.groups;
    if (!parts) continue;
    const month = MONTHS.indexOf(parts.month.toLowerCase()) + 1 || +parts.month;
    if (month === 0 || +parts.day === 0 || +parts.day > 31) break;
    return clip((startOfDay(parts.year, month, +parts.day) ?? NaN) + sinceMidnight(parts));
  }
  if (/^\D*$|^\d{7,}$/.test(text)) return NaN;
  throw new RangeError(
    "JavaScript engines disagree on a date in this form: give RFC 3339, such as 2026-12-01T10:00:00-03:00",
  );
}

/**
 * As in Node, a day that the month lacks runs on into the next month.
 * @param {string} year
 * @param {number} month
 * @param {number} day
 */
function startOfDay(year, month, day) {
  if (month < 1 || month > 12 || day < 1 || day > 31) return undefined;
  return new NativeDate(0).setUTCFullYear(+year, month - 1, day);
}

/**
 * In milliseconds of UTC, or `NaN` if a part is out of range.
 * @param {Record<string, string | undefined>} parts
 */
function sinceMidnight({ hour = "0", minute = "0", second = "0", fraction = "", half, sign, hours = "0", minutes = "0" }) {
  if (+hour > (half ? 12 : 24) || +minute > 59 || +second > 59 || +hours > 23 || +minutes > 59) return NaN;
  const hourOfDay = half ? (+hour % 12) + (half.toLowerCase() === "p" ? 12 : 0) : +hour;
  const time = ((hourOfDay * 60 + +minute) * 60 + +second) * 1000 + +fraction.padEnd(3, "0").slice(0, 3);
  const offset = (+hours * 60 + +minutes) * (sign === "-" ? -60_000 : 60_000);
  return time > 86_400_000 ? NaN : time - offset;
}

/** @param {number} time */
function clip(time) {
  return Math.abs(time) <= 8.64e15 ? time : NaN;
}

/**
 * @param {Date | string | number} date
 * @param {string} zone
 * @param {(zone: string, time: number) => number} zoneOffset
 */
export function localTime(date, zone, zoneOffset) {
  const time = date === null ? NaN : new Date(date).getTime();
  const year = new NativeDate(time).getUTCFullYear();
  if (!(year > 0 && year < 9999)) throw new RangeError("localTime needs a valid date, of a year from 1 to 9998");
  const seconds = typeof zone === "string" ? zoneOffset(zone.trim(), time) : NaN;
  if (Number.isNaN(seconds)) throw new RangeError('localTime needs the name of a zone, such as "America/Sao_Paulo"');

  // RFC 3339 has no seconds in an offset, as some zones had long ago.
  const offset = Math.trunc(seconds / 60) * 60_000;
  const local = new NativeDate(time + offset).toISOString().replace(/(\.000)?Z$/, "");
  return local + (offset < 0 ? "-" : "+") + new NativeDate(Math.abs(offset)).toISOString().slice(11, 16);
}
