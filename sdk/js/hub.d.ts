// What a Streaming Hub script is given, for editors and TypeScript.

type Amount = Decimal | string | number | bigint;
type Rounding = "half-even" | "half-up" | "down" | "up" | "floor" | "ceiling";
type TextOrBytes = string | ArrayBuffer | ArrayBufferView;

/** An exact decimal number. A JSON number that a float would round arrives as one. */
declare class Decimal {
  constructor(amount: Amount);
  /** -1, 0 or 1, as this is less than, equal to or more than `other`. */
  cmp(other: Amount): number;
  eq(other: Amount): boolean;
  lt(other: Amount): boolean;
  lte(other: Amount): boolean;
  gt(other: Amount): boolean;
  gte(other: Amount): boolean;
  add(other: Amount): Decimal;
  sub(other: Amount): Decimal;
  mul(other: Amount): Decimal;
  /** To exactly `places` decimal places. The default mode is `half-even`. */
  div(by: Amount, places: number, mode?: Rounding): Decimal;
  /** To exactly `places` decimal places. The defaults are 0 and `half-even`. */
  round(places?: number, mode?: Rounding): Decimal;
  toString(): string;
  /** The nearest float, which may differ. */
  toNumber(): number;
}

/** Text is taken as UTF-8. */
declare function hash(algorithm: "sha256" | "sha512", data: TextOrBytes): Uint8Array;
declare function hmac(algorithm: "sha256" | "sha512", key: TextOrBytes, data: TextOrBytes): Uint8Array;

/** RFC 3339 text with the offset that a zone had then, such as `2026-11-30T22:30:00-03:00` for `America/Sao_Paulo`. */
declare function localTime(date: Date | string | number, zone: string): string;

interface Uint8Array {
  toHex(): string;
  toBase64(options?: { alphabet?: "base64" | "base64url"; omitPadding?: boolean }): string;
}

interface Uint8ArrayConstructor {
  fromHex(text: string): Uint8Array;
  fromBase64(text: string): Uint8Array;
}

/** A CloudEvent, with the members of its JSON form. */
interface HubEvent<Data = unknown> {
  readonly specversion: string;
  readonly id: string;
  readonly source: string;
  readonly type: string;
  readonly tenantid: string;
  readonly subject?: string;
  readonly time?: string;
  datacontenttype?: string;
  dataschema?: string;
  /** JSON data as values, or text data as a string. */
  data?: Data;
  /** Any other data. An event has this or `data`, never both. */
  data_base64?: string;
  /** An extension is a string, a number or a boolean. */
  [extension: string]: unknown;
}

/** What `request` is told of the request that is about to be sent. */
interface Delivery {
  /** The `webhook-id`, which is the same on every retry. */
  id: string;
  /** In seconds since 1970, as the hub signs it. */
  timestamp: number;
  /** Byte for byte. Where text is wanted, as in `${timestamp}.${body}`, it is read as UTF-8. */
  body: Uint8Array;
}

/** What `request` returns. */
interface RequestChanges {
  method?: "POST" | "PUT" | "PATCH" | "DELETE";
  /** Appended to the URL's path, which it can never leave. It may have a query. */
  path?: string;
  /** One that is null or undefined is left out. */
  headers?: Record<string, string | number | boolean | null | undefined>;
}

/** What `response` is told of the receiver's answer. */
interface Answer {
  status: number;
  /** By lower-case name. */
  headers: Record<string, string>;
  /** The first 64 KiB, as text. */
  body: string;
}

/** What `response` returns. `failed` gives up at once, and nothing leaves it to the hub. */
type Verdict = "delivered" | "retry" | "failed" | undefined;

interface Manifest {
  source: string;
  events: ManifestEntry[];
  /** The whole document, as JSON text. */
  json: string;
}

interface ManifestEntry {
  /** Where it is in the manifest, such as `/events/3`. */
  pointer: string;
  /** Such as `transaction.posted`. */
  eventKey: string;
  schemaVersion: string;
  major: number;
  class: "fact" | "command";
  systemEvent: boolean;
  deprecated: boolean;
  description: string | null;
  dataContentType: string | null;
  /** A URI. */
  dataSchema: string | null;
  /** A JSON Schema, as JSON text. */
  schema: string | null;
}

interface Finding {
  /** An error refuses the manifest. */
  severity: "error" | "warning";
  /** A JSON pointer into the new manifest. Without one, the finding is about all of it. */
  pointer?: string;
  message: string;
}
