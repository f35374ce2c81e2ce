// The hub has no data on languages. What needs it gives Node's answer where that is simple, and otherwise throws.

/** Their order is Unicode's default one, and they change case by its default rules. */
const PLAIN_LOCALES = /^(en|pt)(-[a-z]{2})?$/i;

/** The characters that `localeCompare` takes, in their order. Case and accents only break ties. */
const ALPHABET = "\t\n\r _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$0123456789abcdefghijklmnopqrstuvwxyz";

/** Acute, grave, circumflex, ring, diaeresis, tilde and cedilla. */
const ACCENTS = "\u0301\u0300\u0302\u030a\u0308\u0303\u0327";

export function installLocales() {
  for (const { prototype } of [Number, BigInt]) {
    prototype.toLocaleString = () => refuse("toLocaleString", "new Decimal(amount).round(2).toString()");
  }
  for (const name of /** @type {const} */ (["toLocaleString", "toLocaleDateString", "toLocaleTimeString"])) {
    Date.prototype[name] = () => refuse(name, 'localTime(date, "America/Sao_Paulo") or toISOString');
  }
  String.prototype.toLocaleLowerCase = function (/** @type {unknown} */ locale) {
    return isPlain(locale) ? this.toLowerCase() : refuse("toLocaleLowerCase in this language", "toLowerCase");
  };
  String.prototype.toLocaleUpperCase = function (/** @type {unknown} */ locale) {
    return isPlain(locale) ? this.toUpperCase() : refuse("toLocaleUpperCase in this language", "toUpperCase");
  };
  /**
   * @param {unknown} other
   * @param {unknown} [locale]
   * @param {unknown} [options]
   */
  String.prototype.localeCompare = function (other, locale, options) {
    if (!isPlain(locale) || options !== undefined) refuse("localeCompare with this language or with options", "< and >");
    const a = sortKey(`${this}`), b = sortKey(`${other}`);
    return a === b ? 0 : a < b ? -1 : 1;
  };
}

/** @param {unknown} locale */
function isPlain(locale) {
  return locale === undefined || PLAIN_LOCALES.test(`${locale}`);
}

/**
 * A text that sorts by `<` as this one does by language: by its letters, then their accents, and then their case.
 * @param {string} text
 */
function sortKey(text) {
  let letters = "", accents = "", cases = "";
  for (const character of text.normalize("NFD")) {
    const lower = character.toLowerCase();
    const letter = ALPHABET.indexOf(lower), accent = ACCENTS.indexOf(character);
    if (letter < 0 && accent < 0) refuse("localeCompare for other than ASCII and its usual accents", "< and >");
    if (letter >= 0) letters += String.fromCharCode(letter + 1);
    accents += accent + 1;
    cases += lower === character ? "0" : "1";
  }
  return `${letters}\0${accents}\0${cases}`;
}

/**
 * @param {string} what
 * @param {string} instead
 * @returns {never}
 */
function refuse(what, instead) {
  throw new RangeError(`a script has no ${what}: use ${instead}`);
}
