// The limits of a value, and the weights of its parts in bytes on V8's 64-bit heap.

import type { CollectionType } from "./read-only.js";

export const MAX_DEPTH = 500;
/** Bounds the copy of a value whose shared references expand exponentially. */
export const MAX_OBJECTS = 2_000_000;
export const MAX_WEIGHT = 512 << 20;

export const SLOT = 8;
/** A slot in the table of handles, which grows ahead of need. */
export const HANDLE = 16;
export const STRING = 20;
export const OBJECT = 32;
export const ARRAY = 48;
export const DATE = 112;
export const TEMPLATE = 56;
export const BINARY = 220;
export const TABLE = 160;
export const TABLE_SLOT = 52;
const BOXED_NUMBER = 16;
const COLLECTION_SLOT = 28;

/** V8 answers this in constant time for a string stored with one byte per character. */
export const NEEDS_TWO_BYTES = /[^\0-\xff]/;
/** V8 copies shorter substrings itself. */
export const MIN_SLICE_LENGTH = 13;

export function weighString(text: string): number {
  return STRING + (NEEDS_TWO_BYTES.test(text) ? 2 * text.length : text.length);
}

export function weighNumber(value: number): number {
  return (value | 0) === value ? 0 : BOXED_NUMBER;
}

export function weighBigInt(value: bigint): number {
  return BOXED_NUMBER + SLOT + (value.toString(16).length >> 1);
}

/** Excludes the weights of the items. */
export function weighCollection(type: CollectionType, itemCount: number): number {
  return type === "Array" ? ARRAY + SLOT * itemCount : TABLE + COLLECTION_SLOT * itemCount;
}
