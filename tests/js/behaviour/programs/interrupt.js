// Interrupts calls into the cache in the way that its arguments name, and checks after each that the cache works.

import assert from "node:assert/strict";
import { runInThisContext } from "node:vm";
import { Group, PeerPool, SingleFlight } from "geecache";
import { gatedGetter } from "../../support/gates.js";

const [interruption, operation] = process.argv.slice(2);
let restartCount = 0;
console.warn = () => restartCount++;

const peers = ["http://a.test", "http://b.test"];
const fetch = (url, init) => pools[peers.indexOf(new URL(url).origin)].handle(new Request(url, init));
const pools = peers.map((self) => new PeerPool({ self, peers, secret: false, fetch }));
let revision = 0;
// A getter that is terminated never returns, so its load times out.
const members = pools.map(
  (pool) => new Group({ name: "g", pool, getter: (key) => `${key}@${revision}`, loadTimeout: 5_000 }),
);
const [group, other] = [0, 1].map(() => new Group({ getter: async (key) => key, loadTimeout: 100 }));
const flights = new SingleFlight();

let keyCount = 0;
const createKey = () => `key${keyCount++}`;
const OPERATIONS = {
  get: () => group.get("hit"),
  peek: () => group.peek("hit"),
  miss: () => group.get(createKey()),
  delete: () => group.delete("absent"),
  set: () => group.set(createKey(), 1, { tags: ["tag"] }),
  fetch: () => members[0].get(createKey()),
  broadcast: () => members[0].delete(createKey()),
  flight: () => flights.do(createKey(), String),
};

const results = [];
function callOperation() {
  results[results.length] = OPERATIONS[operation]();
}

function recurse() {
  callOperation();
  recurse();
}

const INTERRUPTIONS = {
  /** The arguments move the point at which the stack overflows. */
  overflow: (round) => assert.throws(() => recurse(...Array(round * 3)), RangeError),
  /** V8 stops a Workers request in the same way: at any point, and without running `finally` blocks. */
  terminate() {
    globalThis.call = callOperation;
    assert.throws(() => runInThisContext("for (;;) call();", { timeout: 2 }), { code: "ERR_SCRIPT_EXECUTION_TIMEOUT" });
  },
  /** The overflow is in an accessor of a key, after its `get` has begun. */
  async accessor(round) {
    const get = () => {
      INTERRUPTIONS.overflow(round);
      return round;
    };
    const key = Object.defineProperty([], 0, { enumerable: true, get });
    assert.deepEqual(await new Group({ getter: (key) => key }).get(key), [round]);
  },
  /** The process limits wasm memory, so an allocation fails. */
  async trap() {
    const fill = async () => {
      for (;;) await group.set(createKey().padEnd(4_000), 1);
    };
    await assert.rejects(fill, WebAssembly.RuntimeError);
  },
};

// An interrupted call may have created a promise that it never returned.
process.on("unhandledRejection", (error) => {
  assert.ok(error instanceof RangeError || ["CLOSED", "LOAD_TIMEOUT"].includes(error.code), error);
});

for (let round = 0; round < 20; round++) {
  await group.get("hit");
  const getter = gatedGetter();
  const pendingGet = new Group({ getter, loadTimeout: Infinity }).get("pending");
  await INTERRUPTIONS[interruption](round);

  assert.equal(await group.get("hit"), "hit");
  await Promise.allSettled(results.splice(0));
  for (const key of [createKey(), "hit"]) {
    for (const each of [group, other, new Group({ getter: String })]) assert.equal(await each.get(key), key);
  }
  assert.equal((await flights.do("k", () => round)).value, round);
  for (const call of getter.calls) call.open("value");
  assert.equal(await pendingGet, "value");

  revision++;
  assert.deepEqual(await members[round % 2].clear(), { unreached: [] });
  const keys = ["a", "b", "c", "d"];
  for (const member of members) {
    assert.deepEqual(
      await member.getMany(keys),
      keys.map((key) => `${key}@${revision}`),
    );
  }
}
console.log(`${restartCount} restarts`);
