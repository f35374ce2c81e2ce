// The standard `TextEncoder` and `TextDecoder`, for UTF-8.

/**
 * @typedef {object} Utf8
 * @property {(text: string) => Uint8Array} encode
 * @property {(bytes: Uint8Array, isFatal: boolean) => string | undefined} decode Gives nothing for a fatal fault.
 */

/** @param {Utf8} utf8 */
export function installText(utf8) {
  class TextEncoder {
    get encoding() { return "utf-8"; }

    encode(text = "") { return utf8.encode(`${text}`.toWellFormed()); }

    /**
     * @param {string} text
     * @param {Uint8Array} room
     */
    encodeInto(text, room) {
      const bytes = this.encode(text);
      let written = Math.min(bytes.length, room.length);
      // A character is written whole or not at all.
      while (written < bytes.length && (bytes[written] & 0xc0) === 0x80) written--;
      room.set(bytes.subarray(0, written));
      return { read: utf8.decode(bytes.subarray(0, written), false)?.length, written };
    }
  }

  class TextDecoder {
    #fatal;
    #ignoreBOM;

    constructor(label = "utf-8", { fatal = false, ignoreBOM = false } = {}) {
      if (!/^\s*utf-?8\s*$/i.test(label)) throw new RangeError("a script's TextDecoder reads only UTF-8");
      this.#fatal = Boolean(fatal);
      this.#ignoreBOM = Boolean(ignoreBOM);
    }

    get encoding() { return "utf-8"; }
    get fatal() { return this.#fatal; }
    get ignoreBOM() { return this.#ignoreBOM; }

    /** @param {ArrayBuffer | ArrayBufferView} input */
    decode(input = new Uint8Array(), { stream = false } = {}) {
      if (stream) throw new RangeError("a script's TextDecoder cannot stream: give it all the bytes at once");
      const view = input instanceof ArrayBuffer ? new Uint8Array(input) : input;
      if (!ArrayBuffer.isView(view)) throw new TypeError("TextDecoder needs bytes");
      const text = utf8.decode(new Uint8Array(view.buffer, view.byteOffset, view.byteLength), this.#fatal);
      if (text === undefined) throw new TypeError("the bytes are not UTF-8");
      return !this.#ignoreBOM && text.startsWith("\ufeff") ? text.slice(1) : text;
    }
  }

  Object.assign(globalThis, { TextEncoder, TextDecoder });
}
