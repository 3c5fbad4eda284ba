// Values survive the PACKED format, with the weight that they have in the other formats.

import assert from "node:assert/strict";
import { test } from "node:test";
import { randomValue, TYPES } from "../behaviour/support/random-values.js";
import { times } from "../support/arrays.js";
import { seeded } from "../support/random.js";
import { importSerialization } from "./serialization.js";

const { Format, TypeRegistry, createSnapshot, deserializeValue, serializeValue } = await importSerialization();
const registry = TypeRegistry.create(TYPES);
const createRows = (count) =>
  times(count, (id) => ({ id, name: `the name of row ${id}`, city: ["Köln", "北京"][id % 2], at: new Date(id) }));

/** Copies `value` until its shapes are common, so that its weight no longer changes. */
function createStableSnapshot(value) {
  return times(9, () => createSnapshot(value, registry)).at(-1);
}

/** Decodes from an odd offset, and then overwrites the bytes. */
function transferValue(stored, deserialize = deserializeValue) {
  const { format, data } = serializeValue(stored, true);
  const bytes = new Uint8Array(Buffer.concat([Buffer.alloc(1), Buffer.from(data)])).subarray(1);
  const snapshot = deserialize(format, bytes, () => registry);
  bytes.fill(0xff);
  return { format, ...snapshot };
}

/** Unlike `deepEqual`, a comparison of these covers the order of entries, frozenness and invalid dates. */
function describeStored(part) {
  if (typeof part !== "object" || part === null) return part;
  const entries = part instanceof Map || part instanceof Set ? [...part.entries()] : Object.entries(part);
  const content = part instanceof Date ? part.getTime() : entries.map((entry) => entry.map(describeStored));
  return [part.constructor === Date, Object.getPrototypeOf(part) === null, Object.isFrozen(part), content];
}

function assertRoundTrip(value, expectedFormat = Format.packed) {
  const expected = createStableSnapshot(value);
  const actual = transferValue(expected.value);
  assert.equal(actual.format, expectedFormat);
  assert.deepEqual(actual.value, expected.value);
  assert.deepEqual(describeStored(actual.value), describeStored(expected.value));
  assert.equal(actual.weight, expected.weight);
}

test("random values keep their stored form and their weight", () => {
  let packedCount = 0;
  for (let seed = 0; seed < 3_000; seed++) {
    const expected = createStableSnapshot([randomValue(seeded(seed), 1 + (seed % 4))]);
    const actual = transferValue(expected.value);
    const message = `seed ${seed}`;
    assert.deepEqual(serializeValue(actual.value, false), serializeValue(expected.value, false), message);
    if (actual.format !== Format.packed) continue;
    packedCount++;
    assert.deepEqual(describeStored(actual.value), describeStored(expected.value), message);
    assert.equal(actual.weight, expected.weight, message);
  }
  assert.ok(packedCount > 1_000, `only ${packedCount} values were packed`);
});

test("rows round-trip at sizes below and above the reused buffers", () => {
  for (const count of [0, 1, 100, 20_000, 1]) assertRoundTrip(createRows(count));
});

test("numbers round-trip at the limits of an operand", () => {
  assertRoundTrip([2 ** 27 - 1, 2 ** 27, -(2 ** 27), -(2 ** 27) - 1, 2 ** 31, 2 ** 32, -0, 0.5, Number.NaN]);
});

test("a surrogate pair that is split between two strings round-trips", () => {
  assertRoundTrip(["\ufeffa\ud83d", "\ude00b"]);
});

test("a lone surrogate, an instance or a binary part selects another format", () => {
  assertRoundTrip(["\ud800"], Format.json);
  assertRoundTrip([new URL("a:b")], Format.structured);
  assertRoundTrip([new Uint8Array(1)], Format.structured);
});

test("strings and bytes keep their formats", () => {
  assertRoundTrip("text", Format.text);
  assertRoundTrip(new Uint8Array([1, 2]), Format.bytes);
});

test("a peer that does not accept PACKED gets another format", () => {
  assert.equal(serializeValue(createStableSnapshot(createRows(1)).value, false).format, Format.structured);
});

test("a node that has never seen a shape stores it as a record", async () => {
  const receiver = await importSerialization();
  const expected = createStableSnapshot(createRows(2));
  const actual = transferValue(expected.value, receiver.deserializeValue);
  assert.equal(JSON.stringify(actual.value), JSON.stringify(expected.value));
  assert.equal(actual.weight, expected.weight);
});

test("a node at its limit of shapes stores a record as a dictionary", async () => {
  const receiver = await importSerialization();
  for (let index = 0; index < 8_192; index++) {
    receiver.createSnapshot(
      times(16, () => ({ [`field${index}`]: 0 })),
      registry,
    );
  }
  const rows = createRows(2);
  const actual = transferValue(createStableSnapshot(rows).value, receiver.deserializeValue);
  assert.equal(JSON.stringify(actual.value), JSON.stringify(rows));
  assert.equal(actual.weight, receiver.createSnapshot(rows, registry).weight);
});

test("sending a dictionary repeatedly does not make its shape common", () => {
  const { value, weight } = createSnapshot({ rarelyUsedName: 1 }, registry);
  for (let count = 0; count < 20; count++) assert.equal(transferValue(value).weight, weight);
});
