// Everyday expressions on seeded inputs. The hub and Node each run this file, and a test compares what they make.

/** A script's own generator, since `Math.random` differs between the two. */
function generator(seed) {
  const below = (count) => (seed = (seed * 48271) % 2147483647) % count;
  const pick = (...choices) => choices[below(choices.length)];
  const list = (most, make) => Array.from({ length: below(most + 1) }, make);
  const two = (count) => String(below(count)).padStart(2, "0");
  const number = () => pick(1, 1, -1) * pick(below(1e7) / 100, below(1000), below(1e9) / 1e7, below(1e9) * 1e9, below(100) / 1e9);
  const word = () => list(6, () => pick(..."aAbBcCçÇeEéÉêèãáàoOõöuüzZ019 -_.@/")).join("");
  const text = () => list(3, () => pick(word(), word(), "ß", "😀", "İ", "\u00a0", "\n", '"', "\ud800", "ﬁ", "%")).join("");
  const month = () => pick("Jan", "feb", "Sept", "December", "MAY");
  const clock = () => `${two(26)}:${two(62)}${pick("", `:${two(61)}`, `:${two(60)}.${below(1e7)}`, ":00.5", ":00.000")}`;
  const zone = () => pick("", "", "Z", "z", "-03:00", "+05:30", "-0300", "-03", "+00", " UTC", " GMT", " -0300", " GMT+0100 (CET)");
  const day = () =>
    pick(
      `20${two(40)}-${two(14)}-${two(33)}`,
      `${1900 + below(200)}-0${1 + below(9)}-1${below(10)}`,
      `20${two(40)}${pick("/", "-", ".")}${1 + below(13)}/${1 + below(31)}`,
      `${pick(two(32), 1 + below(12))}/${two(32)}/20${two(40)}`,
      `${pick("", "Tue, ", "Monday ")}${1 + below(31)} ${month()} 20${two(40)}`,
      `${pick("", "Tue ")}${month()} ${1 + below(31)}${pick(",", "")} 19${two(99)}`,
      pick("2026", "2026-12", "0001-01-01", "9999-12-31", "+012026-01-01", "20261201", "1767225600000", "", "soon"),
    );
  const dateText = () => day() + pick("", `T${clock()}${zone()}`, ` ${clock()}${zone()}`, ` ${1 + below(12)}:${two(60)} ${pick("AM", "pm")}`);
  const time = () => (below(4e6) - 5e5) * 1e6 + below(1000) * pick(0, 1);
  const scalar = () => pick(number, text, () => null, () => true)();
  const data = (depth = 3) =>
    depth === 0 ? scalar() : pick(scalar, () => list(3, () => data(depth - 1)), () => record(depth - 1))();
  const record = (depth = 2) => Object.fromEntries(list(4, () => [pick(word(), below(5), "__proto__"), data(depth)]));
  const rows = () => list(pick(5, 80), (_, at) => ({ at, key: below(6) }));
  const zoneName = () => pick("America/Sao_Paulo", "asia/kolkata", "Europe/London", "UTC", "Australia/Lord_Howe", "Mars/Base");
  const amount = () => `${pick("", "-")}${below(1e9)}${pick("", below(1e9))}${pick("", ".5", `.${two(100)}`)}`;
  return { number, word, text, dateText, time, data, record, rows, zoneName, amount, small: () => below(9) };
}

/** Each is the inputs that it takes, and what it does with them. Plain Node gives the right answers. */
const LANGUAGE = [
  ["dateText", (text) => [new Date(text).getTime(), Date.parse(text)]],
  ["dateText", (text) => new Date(text) < new Date("2020-06-01")],
  ["time", (time) => ["toString", "toDateString", "toTimeString", "toUTCString", "toISOString"].map((name) => new Date(time)[name]())],
  ["time", (time) => [new Date(String(new Date(time))), new Date(new Date(time).toUTCString()), new Date(new Date(time))]],
  ["time small", (time, n) => [new Date(time).setMonth(n * 3, 31), new Date(time).getDay(), new Date(time).getTimezoneOffset()]],
  ["small small", (a, b) => [new Date(2026, a * 2, b * 5), new Date(a, b), Date.UTC(2026, a), new Date(null), new Date(undefined)]],
  ["time", (time) => [new (class extends Date {})(time) instanceof Date, new Date(time).constructor === Date, typeof Date()]],
  ["time", (time) => new Date(time).toLocaleDateString("pt-BR", { timeZone: "America/Sao_Paulo" })],
  ["time", (time) => [new Date(time)].toLocaleString()],
  ["number", (n) => n.toLocaleString("pt-BR", { style: "currency", currency: "BRL" })],
  ["small", (n) => BigInt(n * 1000).toLocaleString()],
  ["number small", (n, d) => [String(n), n.toFixed(d), n.toPrecision(d + 1), n.toExponential(d), Math.trunc(n % 1e9).toString(36)]],
  ["number number", (a, b) => [a + b, a * b, a / b, a % b, a | b, a >>> 3, Math.round(a * 100) / 100, Math.sqrt(a), Math.max(a, b)]],
  ["number small", (n, d) => [10 ** d, 2 ** -d, Math.floor(Math.log10(Math.abs(n))), ((1 + d / 100) ** 12).toFixed(10)]],
  ["text", (text) => [Number(text), parseFloat(text), parseInt(text), text.trim(), text.length, [...text].length]],
  ["text", (text) => [text.toUpperCase(), text.toLowerCase(), text.normalize("NFD").replace(/\p{M}/gu, ""), text.normalize("NFKC")]],
  ["text", (text) => [text.toLocaleLowerCase(), text.toLocaleUpperCase("pt-BR")]],
  ["text", (text) => text.toLocaleLowerCase("tr")],
  ["text small", (text, n) => [text.slice(-n), text.padStart(n, "*"), text.split(/\s+/), text.at(n), text.replaceAll("a", "$&$$")]],
  ["text", (text) => [text.replace(/.(?=.{2})/g, "*"), [...text.matchAll(/(?<w>\w+)/gi)].map((m) => [m.index, m.groups.w]), /^\p{Lu}/u.test(text)]],
  ["text", (text) => decodeURIComponent(encodeURIComponent(text))],
  ["word", (word) => [btoa(word), atob(btoa(word)), escape(word)]],
  ["word word", (a, b) => [a.localeCompare(b), a.localeCompare(a.toUpperCase(), "pt-BR"), (a + b).localeCompare(a.normalize("NFD"))]],
  ["word word", (a, b) => [a.replace(/[^aeo]/gi, ""), b].map((word) => word.localeCompare(word.replace(/[éêèãáàõöü]/, "ê")))],
  ["text text", (a, b) => a.localeCompare(b)],
  ["word word", (a, b) => a.localeCompare(b, undefined, { numeric: true })],
  ["rows", (rows) => [rows.toSorted((a, b) => a.key - b.key), rows.map((row) => row.key * 5).sort()]],
  ["rows", (rows) => [rows.toSorted((a, b) => (a.key > b.key ? 1 : -1)), rows.toSorted((a, b) => (a.key < b.key ? -1 : 1))]],
  ["rows", (rows) => [rows.toSorted((a, b) => (a.key > b.key ? -1 : 1)), [undefined, ...rows].sort((a, b) => b.key - a.key)]],
  ["rows", (rows) => rows.sort((a, b) => a.key > b.key)],
  ["rows", (rows) => [rows.findLast((row) => row.key), [...new Set(rows.map((row) => row.key))], rows.flatMap(Object.values).join()]],
  ["data", (data) => [JSON.stringify(data, null, 2), JSON.parse(JSON.stringify(data)), String(data), [data].flat(9).length]],
  ["data", (data) => JSON.parse(JSON.stringify([data]), (key, value) => (typeof value === "number" ? key + value : value))],
  ["text", (text) => JSON.parse(text)],
  ["record", (record) => [Object.entries(record), { z: 1, ...record }, structuredClone(record)]],
  ["record time", (record, time) => {
    const copy = structuredClone({ a: record, b: record, map: new Map([[1, new Date(time)]]), bytes: Uint8Array.of(1, 2), error: new RangeError("x") });
    return [copy.a === copy.b, copy.a !== record, [...copy.map], [...copy.bytes], String(copy.error)];
  }],
  ["record", (record) => structuredClone({ record, work() {} })],
  ["text", (text) => [[...new TextEncoder().encode(text)], new TextDecoder().decode(new TextEncoder().encode(`\ufeff${text}`).slice(0, -1))]],
  ["text small", (text, n) => new TextDecoder("utf8", { fatal: true }).decode(new TextEncoder().encode(text).subarray(n))],
  ["word small", (word, n) => new TextEncoder().encodeInto(word, new Uint8Array(n))],
  ["amount small", (text, n) => String((BigInt(text.split(".")[0]) * 10n ** BigInt(n)) / 7n)],
  ["small", (n) => String(function twice() { return 2 * n; })],
];

/** What the hub adds. Node has these from the SDK. */
const GLOBALS = [
  ["text word", (text, key) => [hash("sha256", text).toHex(), hmac("sha512", key, Uint8Array.of(1, 2, 3).subarray(1)).toBase64()]],
  ["text word", (text, key) => hmac("sha256", key, text).toBase64({ alphabet: "base64url", omitPadding: true })],
  ["number", (n) => hash("sha256", n)],
  ["time zoneName", (time, zone) => localTime(new Date(Math.abs(time)), zone)],
  ["amount amount small", (a, b, n) => [new Decimal(a).div(b, n), new Decimal(a).cmp(b), new Decimal(a).mul(b).round(n, "up")]],
  ["amount", (text) => [JSON.parse(`{"a": [${text}]}`).a[0] instanceof Decimal, structuredClone(JSON.parse(`[${text}]`))]],
  ["dateText", (text) => Date.parse(text)],
  ["number", (n) => n.toLocaleString()],
];

/** For each expression and input, what it gave or the message of what it threw. */
export function outcomes({ part, seed, rounds }) {
  const inputs = generator(seed);
  return (part === "language" ? LANGUAGE : GLOBALS).flatMap(([kinds, expression]) =>
    Array.from({ length: rounds * (kinds === "dateText" ? 8 : 1) }, () => {
      const given = kinds.split(" ").map((kind) => inputs[kind]());
      const about = `${String(expression).slice(0, 70)} on ${JSON.stringify(given).slice(0, 200).toWellFormed()}`;
      try {
        return { about, gave: JSON.stringify(expression(...given)) };
      } catch (error) {
        return { about, threw: error.message.toWellFormed() };
      }
    }),
  );
}

export const transform = (event, config) => ({ ...event, data: outcomes(config) });
