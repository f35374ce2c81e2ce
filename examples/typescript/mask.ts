// A transform in TypeScript that uses a library from npm. It replaces a customer's tax id with a keyed hash,
// by which a receiver can tell customers apart without knowing them. Bundle it into one script:
//
//     npm install @noble/hashes esbuild
//     npx esbuild mask.ts --bundle --format=esm --outfile=mask.js
import { hmac } from "@noble/hashes/hmac.js";
import { sha256 } from "@noble/hashes/sha2.js";
import { bytesToHex, utf8ToBytes } from "@noble/hashes/utils.js";

interface Config {
  key: string;
}

export function checkConfig(config: Partial<Config>): void {
  if (!config.key) throw new Error("key is required");
}

export function transform(event: HubEvent<{ taxId?: string }>, config: Config): HubEvent {
  if (event.data?.taxId) {
    event.data.taxId = bytesToHex(hmac(sha256, utf8ToBytes(config.key), utf8ToBytes(event.data.taxId)));
  }
  return event;
}
