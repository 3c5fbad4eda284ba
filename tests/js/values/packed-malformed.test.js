// Bytes that are not valid in the PACKED format, written from docs/protocol.md, are rejected.

import assert from "node:assert/strict";
import { test } from "node:test";
import { times } from "../support/arrays.js";
import { seeded } from "../support/random.js";
import { importSerialization } from "./serialization.js";

const { Format, TypeRegistry, createSnapshot, deserializeValue, serializeValue } = await importSerialization();
const registry = TypeRegistry.create();
const Tag = { string: 0, integer: 3, constant: 6, bigint: 7, record: 8, shape: 9, dictionary: 10, array: 12, map: 14 };
const MAX_OPERAND = 2 ** 28 - 1;

const decodeValue = (bytes) => deserializeValue(Format.packed, bytes, () => registry).value;
const encodeInt32 = (value) => Buffer.from(Int32Array.of(value).buffer);
const encodeWord = (tag, operand = 0) => encodeInt32((operand << 4) | tag);
const encodeShape = (json, hash = encodeInt32(0)) =>
  Buffer.concat([encodeWord(Tag.shape, json.length), hash, Buffer.from(json)]);
const ONE = encodeWord(Tag.integer, 1);

function encodeItems(items, text = "") {
  const start = 12 + Buffer.concat(items).length;
  const end = start + Buffer.byteLength(text);
  return Buffer.concat([...[start, end, end].map(encodeInt32), ...items, Buffer.from(text)]);
}

function encodeValue(value) {
  const stored = times(9, () => createSnapshot(value, registry)).at(-1).value;
  return Buffer.from(serializeValue(stored, true).data);
}

const SAMPLE = encodeValue(times(3, (id) => ({ id, at: new Date(0), parts: new Map([["极", [1n, { 7: "text" }]]]) })));

const MALFORMED_VALUES = {
  "an unknown tag": encodeItems([encodeWord(15)]),
  "an unknown constant": encodeItems([encodeWord(Tag.constant, 4)]),
  "an unused word": encodeItems([ONE, ONE]),
  "unused text": encodeItems([encodeWord(Tag.string, 1)], "ab"),
  "a string longer than its text": encodeItems([encodeWord(Tag.string, 3)], "ab"),
  "invalid UTF-8": encodeItems([encodeWord(Tag.string, 1)], Buffer.of(0xff)),
  "a two-byte character in text 0": encodeItems([encodeWord(Tag.string, 1)], "极"),
  "a bigint without digits": encodeItems([encodeWord(Tag.bigint), encodeWord(Tag.string)]),
  "an array longer than the input": encodeItems([encodeWord(Tag.array, MAX_OPERAND)]),
  "a dictionary longer than the input": encodeItems([encodeWord(Tag.dictionary, MAX_OPERAND)]),
  "a shape longer than the input": encodeItems([encodeWord(Tag.shape, MAX_OPERAND), ONE]),
  "a map with a key but no value": encodeItems([encodeWord(Tag.map, 1), ONE]),
  "an undefined shape": encodeItems([encodeWord(Tag.record)]),
  "names that are not an array": encodeItems([encodeShape('"a"'), ONE]),
  "a name that is not a string": encodeItems([encodeShape("[1]"), ONE]),
  "a repeated name": encodeItems([encodeShape('["a","a"]'), ONE, ONE]),
  "an integer name out of order": encodeItems([encodeShape('["a","1000"]'), ONE, ONE]),
  "a key that is not a string": encodeItems([encodeWord(Tag.dictionary, 1), ONE, ONE]),
  "a repeated key": encodeItems([
    encodeWord(Tag.dictionary, 2),
    encodeWord(Tag.string),
    ONE,
    encodeWord(Tag.string),
    ONE,
  ]),
};

for (const [description, bytes] of Object.entries(MALFORMED_VALUES)) {
  test(`decoding rejects ${description}`, () => assert.throws(() => decodeValue(bytes)));
}

test("every truncation is rejected, even after the whole value was decoded", () => {
  for (let length = 0; length < SAMPLE.length; length++) {
    decodeValue(SAMPLE);
    assert.throws(() => decodeValue(SAMPLE.subarray(0, length)), `length ${length}`);
  }
});

test("the limit of 500 levels applies", () => {
  const encodeNested = (depth) => encodeItems([...times(depth, () => encodeWord(Tag.array, 1)), ONE]);
  assert.deepEqual(decodeValue(encodeNested(500)).flat(Infinity), [1]);
  assert.throws(() => decodeValue(encodeNested(501)), /invalid packed value/);
});

test("the limit of 2,000,000 objects applies", () => {
  const items = [encodeWord(Tag.array, 2_000_000), Buffer.alloc(4 * 2_000_000, encodeWord(Tag.array))];
  assert.throws(() => decodeValue(encodeItems(items)), /invalid packed value/);
});

test("a field named __proto__ is an own field", () => {
  const value = decodeValue(encodeItems([encodeShape('["__proto__"]'), encodeShape('["polluted"]'), ONE]));
  assert.deepEqual(value, JSON.parse('{"__proto__":{"polluted":1}}'));
  assert.equal(value.polluted, undefined);
});

test("the hash of another shape does not change the names", () => {
  const hash = encodeValue({ a: 1 }).subarray(16, 20);
  assert.deepEqual(decodeValue(encodeItems([encodeShape('["b"]', hash), ONE])), { b: 1 });
});

test("corrupted bytes throw or give a valid value, and do not affect the next call", () => {
  const random = seeded(1);
  const expected = decodeValue(SAMPLE);
  for (let count = 0; count < 5_000; count++) {
    const bytes = Buffer.from(SAMPLE);
    bytes[random(bytes.length)] = random(256);
    let value;
    try {
      value = decodeValue(bytes);
    } catch (error) {
      assert.ok(error instanceof Error);
    }
    assert.ok(Object.isFrozen(value));
    assert.deepEqual(decodeValue(SAMPLE), expected);
  }
});
