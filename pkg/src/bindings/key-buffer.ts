// Writes keys and tags directly into wasm memory.

import { getKeyBuffer, pushString } from "#glue";
import { utf8Encoder } from "../shared/bytes.js";
import { MAX_KEY_BYTES } from "../shared/constants.js";
import { isPlainArray } from "../shared/type-checks.js";

/** Up to this length a loop is faster than a call to the encoder. */
const MAX_LOOP_LENGTH = 32;
const MAX_ARRAY_LENGTH = 16;

let memory: WebAssembly.Memory;
let view: Uint8Array;

export function initKeyBuffer(wasmMemory: WebAssembly.Memory): void {
  memory = wasmMemory;
  view = new Uint8Array(0);
}

/** Growing the memory detaches every view of it. The buffer holds one character more than the longest key. */
function getBuffer(): Uint8Array {
  if (view.length === 0) view = new Uint8Array(memory.buffer, getKeyBuffer(), MAX_KEY_BYTES + 4);
  return view;
}

/** It is valid until the next call into the core. */
export function getMemoryView(address: number, length: number): Uint8Array {
  return new Uint8Array(memory.buffer, address, length);
}

/** Writes `text` and returns its length in bytes. Longer text than fits is truncated, and the core rejects it. */
export function writeKey(text: string): number {
  const length = writeAsciiKey(text);
  return length >= 0 ? length : utf8Encoder.encodeInto(text, getBuffer()).written;
}

/** Like `writeKey`, but returns -1 unless `text` is ASCII, which needs no further validation. */
export function writeAsciiKey(text: string): number {
  const bytes = getBuffer();
  const length = text.length;
  if (length > MAX_LOOP_LENGTH) {
    const { read, written } = utf8Encoder.encodeInto(text, bytes);
    return read === length && written === length ? length : -1;
  }
  let allBits = 0;
  for (let index = 0; index < length; index++) {
    const code = text.charCodeAt(index);
    bytes[index] = code;
    allBits |= code;
  }
  return allBits < 0x80 ? length : -1;
}

/** Writes the decimal digits of `value` and returns their count, or -1 unless it is an integer from 0 to 2^31 - 1. */
export function writeIntegerKey(value: number): number {
  if ((value & 0x7fff_ffff) !== value) return -1;
  const bytes = getBuffer();
  let length = 1;
  for (let limit = 10; limit <= value; limit *= 10) length++;
  for (let index = length - 1, rest = value | 0; index >= 0; index--, rest = (rest / 10) | 0)
    bytes[index] = 0x30 + (rest % 10);
  return length;
}

/** Writes the encoding of an array key and returns its length, or -1 unless `parts` are numbers and short ASCII strings. */
export function writeArrayKey(parts: readonly unknown[]): number {
  const bytes = getBuffer();
  // U+FFFF in UTF-8.
  bytes[0] = 0xef;
  bytes[1] = bytes[2] = 0xbf;
  let length = 3;
  for (let index = 0; index < parts.length; index++) {
    const part = parts[index];
    const isString = typeof part === "string";
    if (isString ? part.length > 2 * MAX_LOOP_LENGTH : !Number.isFinite(part)) return -1;
    const text = isString ? part : String(part);
    bytes[length++] = index === 0 ? 0x5b : 0x2c;
    if (isString) bytes[length++] = 0x22;
    for (let offset = 0; offset < text.length; offset++) {
      const code = text.charCodeAt(offset);
      // JSON escapes control characters, quotes and backslashes.
      if (code < 0x20 || code > 0x7f || code === 0x22 || code === 0x5c) return -1;
      bytes[length++] = code;
    }
    if (isString) bytes[length++] = 0x22;
  }
  bytes[length++] = 0x5d;
  return length;
}

/** Copies `key` if it is an array that `writeArrayKey` has room for, so that its accessors run only once. */
export function copyShortArray(key: unknown): unknown[] | undefined {
  if (!isPlainArray(key)) return undefined;
  const length = key.length;
  if (!(length > 0 && length <= MAX_ARRAY_LENGTH)) return undefined;
  const parts = new Array<unknown>(length);
  for (let index = 0; index < length; index++) parts[index] = key[index];
  return parts;
}

/** Passes validated `strings` to the next call into Rust. */
export function pushStrings(strings: readonly string[]): void {
  for (const text of strings) pushString(writeKey(text));
}
