// The PACKED format of docs/protocol.md: 32-bit words, each a tag and an operand, followed by the text of all strings.

import { utf8Decoder, utf8Encoder } from "../shared/bytes.js";
import { MAX_VALUE_BYTES } from "../shared/constants.js";
import type { PlainObject } from "../shared/type-checks.js";
import { type CollectionType, createCollection, createReadOnlyDate, getItems, isReadOnlyDate } from "./read-only.js";
import { commonShapes, findShape, MIN_SHAPE_COUNT, type Shape } from "./shapes.js";
import type { Snapshot } from "./snapshot.js";
import { getCollectionType } from "./templates.js";
import * as Weight from "./weights.js";

// The three string tags are also the indexes of their texts.
const STRING = 0;
/** V8 copies these strings out of their text, so the value does not retain it. */
const COPIED_STRING = 1;
/** Kept apart, because a slice of a two-byte text takes two bytes for every character. */
const TWO_BYTE_STRING = 2;
const INTEGER = 3;
const FLOAT = 4;
const DATE = 5;
const CONSTANT = 6;
const BIGINT = 7;
const RECORD = 8;
const SHAPE = 9;
const DICTIONARY = 10;
const BARE_DICTIONARY = 11;
/** The first of three tags, in the order of `COLLECTION_TYPES`. */
const COLLECTION = 12;
const COLLECTION_TYPES: CollectionType[] = ["Array", "Set", "Map"];
const CONSTANTS = [false, true, null, undefined];
const HEADER_BYTES = 12;
/** This many short strings cost less to retain than another text costs to decode. */
const MAX_RETAINED_SHORT_STRINGS = 8;
const MAX_SCRATCH_BYTES = 1 << 20;
/** Copying a small value into this costs less than creating a `DataView` of it. */
const inputBytes = new Uint8Array(4_096);
const inputView = new DataView(inputBytes.buffer);

// The state of the current call. Neither direction runs user code, so calls do not nest.
let scratch: DataView = new DataView(new ArrayBuffer(HEADER_BYTES));
let scratchBytes: Uint8Array = new Uint8Array(scratch.buffer);
let view = scratch;
let bytes = scratchBytes;
let offset = HEADER_BYTES;
let texts = ["", "", ""];
let textOffsets: number[] = [];
/** While reading, it has only the names of a shape that this node stores as a dictionary. */
let shapes: (Shape | string[])[] = [];
let shortStringCount = 0;
let weight = 0;
let objectCount = 0;
/** Each item takes a word, which bounds the total length of the arrays that are allocated. */
let remainingItems = 0;

function resetState(): void {
  view = scratch;
  bytes = scratchBytes;
  offset = HEADER_BYTES;
  texts = ["", "", ""];
  shapes = [];
}

/**
 * `stored` must not be a template. The result is valid until the next call. It is `undefined` if `stored` has a lone
 * surrogate or exceeds `MAX_VALUE_BYTES`.
 */
export function encodePacked(stored: unknown): Uint8Array | undefined {
  try {
    shortStringCount = 0;
    writeValue(stored, 1);
    for (let index = 0; index < 3; index++) {
      const text = texts[index] as string;
      view.setInt32(4 * index, offset, true);
      if (text === "") continue;
      if (text.length > MAX_VALUE_BYTES || !text.isWellFormed()) return undefined;
      reserveBytes(3 * text.length);
      offset += utf8Encoder.encodeInto(text, bytes.subarray(offset)).written;
    }
    return offset > MAX_VALUE_BYTES ? undefined : bytes.subarray(0, offset);
  } finally {
    resetState();
  }
}

function reserveBytes(length: number): void {
  if (offset + length <= bytes.length) return;
  const previous = bytes;
  bytes = new Uint8Array(2 * offset + length);
  bytes.set(previous.subarray(0, offset));
  view = new DataView(bytes.buffer);
  if (bytes.length > MAX_SCRATCH_BYTES) return;
  scratch = view;
  scratchBytes = bytes;
}

/** Also reserves the 8 bytes that may follow the word. */
function writeWord(tag: number, operand: number): void {
  reserveBytes(12);
  view.setInt32(offset, (operand << 4) | tag, true);
  offset += 4;
}

function writeFloat(tag: number, value: number): void {
  writeWord(tag, 0);
  view.setFloat64(offset, value, true);
  offset += 8;
}

function writeString(text: string, isCopied: boolean): void {
  const tag = Weight.NEEDS_TWO_BYTES.test(text) ? TWO_BYTE_STRING : isCopied ? COPIED_STRING : STRING;
  texts[tag] += text;
  writeWord(tag, text.length);
}

function writeValue(value: unknown, depth: number): void {
  if (typeof value === "string") {
    writeString(value, value.length < Weight.MIN_SLICE_LENGTH && ++shortStringCount > MAX_RETAINED_SHORT_STRINGS);
  } else if (typeof value === "number") {
    if (Object.is((value << 4) >> 4, value)) writeWord(INTEGER, value);
    else writeFloat(FLOAT, value);
  } else if (typeof value === "bigint") {
    writeWord(BIGINT, 0);
    writeString(String(value), ++shortStringCount > MAX_RETAINED_SHORT_STRINGS);
  } else if (typeof value !== "object" || value === null) {
    writeWord(CONSTANT, value === undefined ? 3 : value === null ? 2 : value ? 1 : 0);
  } else if (isReadOnlyDate(value)) {
    writeFloat(DATE, value.getTime());
  } else {
    writeObject(value as PlainObject, depth);
  }
}

function writeObject(object: PlainObject, depth: number): void {
  const prototype = Object.getPrototypeOf(object);
  if (prototype !== Object.prototype && prototype !== null) {
    const type = getCollectionType(object);
    const items = Array.isArray(object) ? object : getItems(type, object as never);
    writeWord(COLLECTION + COLLECTION_TYPES.indexOf(type), items.length);
    for (let index = 0; index < items.length; index++) writeValue(items[index], depth + 1);
    return;
  }
  const shape = prototype === null ? undefined : findShape(object, depth, 0);
  if (shape === undefined) {
    const names = Object.keys(object);
    writeWord(prototype === null ? BARE_DICTIONARY : DICTIONARY, names.length);
    for (const name of names) {
      writeString(name, true);
      writeValue(object[name], depth + 1);
    }
    return;
  }
  if (shapes[shape.packedIndex] === shape) {
    writeWord(RECORD, shape.packedIndex);
  } else {
    const { encodedNames } = shape;
    shape.packedIndex = shapes.push(shape) - 1;
    writeWord(SHAPE, encodedNames.length);
    view.setInt32(offset, shape.hash, true);
    offset += 4;
    reserveBytes(encodedNames.length);
    bytes.set(encodedNames, offset);
    offset += encodedNames.length;
  }
  for (const name in object) writeValue(object[name], depth + 1);
}

function checkFormat(isValid: boolean): asserts isValid {
  if (!isValid) throw new TypeError(`invalid packed value at offset ${offset}`);
}

/** Throws if `source` is not in this format, or exceeds the limits of a value. */
export function decodePacked(source: Uint8Array): Snapshot {
  try {
    bytes = source;
    if (source.length > inputBytes.length) {
      view = new DataView(source.buffer, source.byteOffset, source.length);
    } else {
      // A read past `source.length` gets stale bytes, but then fails the final check of `offset`.
      inputBytes.set(source);
      view = inputView;
    }
    let end = source.length;
    for (let index = 2; index >= 0; index--) {
      const start = view.getUint32(4 * index, true);
      checkFormat(start <= end);
      if (start < end) texts[index] = utf8Decoder.decode(source.subarray(start, end));
      checkFormat(index === TWO_BYTE_STRING || start === end || !Weight.NEEDS_TWO_BYTES.test(texts[index] as string));
      end = start;
    }
    textOffsets = [0, 0, 0];
    weight = Weight.HANDLE;
    objectCount = 0;
    remainingItems = end >> 2;
    const value = readValue(1);
    checkFormat(offset === end && weight <= Weight.MAX_WEIGHT);
    checkFormat(texts.every((text, index) => text.length === textOffsets[index]));
    return { value, weight };
  } finally {
    resetState();
  }
}

function readValue(depth: number): unknown {
  const word = view.getInt32(offset, true);
  const tag = word & 15;
  const operand = word >>> 4;
  offset += 4;
  if (tag <= TWO_BYTE_STRING) {
    const text = texts[tag] as string;
    const start = textOffsets[tag] as number;
    checkFormat(start + operand <= text.length);
    textOffsets[tag] = start + operand;
    weight += Weight.STRING + (tag === TWO_BYTE_STRING ? 2 * operand : operand);
    return text.slice(start, start + operand);
  }
  if (tag === INTEGER) return word >> 4;
  if (tag === CONSTANT) {
    checkFormat(operand < 4);
    return CONSTANTS[operand];
  }
  if (tag > CONSTANT) return readObject(tag, operand, depth);
  const value = view.getFloat64(offset, true);
  offset += 8;
  weight += tag === DATE ? Weight.DATE : Weight.weighNumber(value);
  if (tag === FLOAT) return value;
  checkFormat(++objectCount <= Weight.MAX_OBJECTS);
  return createReadOnlyDate(value);
}

function readString(): string {
  checkFormat((view.getInt32(offset, true) & 15) <= TWO_BYTE_STRING);
  return readValue(0) as string;
}

function readObject(tag: number, operand: number, depth: number): unknown {
  if (tag === BIGINT) {
    const digits = readString();
    checkFormat(/^-?\d+$/.test(digits));
    const value = BigInt(digits);
    weight += Weight.weighBigInt(value) - Weight.STRING - digits.length;
    return value;
  }
  checkFormat(++objectCount <= Weight.MAX_OBJECTS && depth <= Weight.MAX_DEPTH && weight <= Weight.MAX_WEIGHT);
  if (tag >= COLLECTION) {
    const type = COLLECTION_TYPES[tag - COLLECTION];
    remainingItems -= operand;
    checkFormat(type !== undefined && remainingItems >= 0 && (type !== "Map" || operand % 2 === 0));
    const items = new Array(operand);
    for (let index = 0; index < operand; index++) items[index] = readValue(depth + 1);
    weight += Weight.weighCollection(type, operand);
    return createCollection(type, items, false);
  }
  if (tag >= DICTIONARY) return readDictionary(operand, tag === DICTIONARY, depth);
  const shape = shapes[tag === RECORD ? operand : shapes.push(readShape(operand)) - 1];
  checkFormat(shape !== undefined);
  if (Array.isArray(shape)) return readDictionary(shape.length, true, depth, shape);
  const { names } = shape;
  const record = new shape.Record();
  for (let index = 0; index < names.length; index++) record[names[index] as string] = readValue(depth + 1);
  weight += Weight.OBJECT + Weight.SLOT * names.length;
  return Object.freeze(record);
}

function readDictionary(fieldCount: number, hasPrototype: boolean, depth: number, names?: string[]): unknown {
  const fields: PlainObject = Object.create(null);
  for (let index = 0; index < fieldCount; index++) {
    const name = names?.[index] ?? readString();
    checkFormat(!(name in fields));
    weight += Weight.TABLE_SLOT + (names ? Weight.weighString(name) : 0);
    fields[name] = readValue(depth + 1);
  }
  weight += Weight.TABLE;
  return Object.freeze(hasPrototype ? Object.setPrototypeOf(fields, Object.prototype) : fields);
}

function readShape(length: number): Shape | string[] {
  const shape = commonShapes.get(view.getInt32(offset, true));
  const start = offset + 4;
  offset = start + length;
  const expected = shape?.encodedNames;
  if (shape !== undefined && expected?.length === length) {
    const actual = bytes;
    let index = 0;
    while (index < length && expected[index] === actual[start + index]) index++;
    if (index === length) return shape;
  }
  const json = utf8Decoder.decode(bytes.subarray(start, offset));
  const example = Object.fromEntries(JSON.parse(json).map((name: string) => [name, 0]));
  const names = Object.keys(example);
  // Rejects a name that is repeated or not a string, and an integer name out of order.
  checkFormat(JSON.stringify(names) === json);
  // The sender has found the shape common, so it needs no more occurrences.
  return findShape(example, 0, MIN_SHAPE_COUNT) ?? names;
}
