// Prints what a full cache retains, over its budget: node --expose-gc memory.js VALUES BYTES MAX_BYTES

import { setImmediate } from "node:timers/promises";
import { Group } from "geecache";
import { getMemoryUsage } from "../../tests/js/support/memory.js";
import { KEYS, VALUES } from "./data.js";
import { expect } from "./origin.js";

const { make, stampOf } = VALUES[process.argv[2]];
const [bytes, maxBytes] = process.argv.slice(3).map(Number);
const { keyOf, idOf } = KEYS.short;

/** Buffers are freed a turn after the collection that finds them. */
async function retained() {
  for (let pass = 0; pass < 3; pass++) {
    gc();
    await setImmediate();
  }
  return getMemoryUsage();
}

const group = new Group({ getter: async (key) => make(idOf(key), bytes), maxBytes });
const before = await retained();
// Until every entry has been replaced once, so that what eviction leaves behind counts too.
let id = 0;
do {
  for (const end = id + 100; id < end; id++) await group.get(keyOf(id));
} while (group.stats().evictions < group.stats().entries);
const after = await retained();

expect("the last value", stampOf(group.peek(keyOf(id - 1))), stampOf(make(id - 1, bytes)));
console.log((after - before) / maxBytes);
