// A load serves every caller, so its getter sees the AsyncLocalStorage store of none of them.

import assert from "node:assert/strict";
import { AsyncLocalStorage } from "node:async_hooks";
import { test } from "node:test";
import { Group, SingleFlight } from "geecache";
import { times } from "../support/arrays.js";
import { runToEnd } from "../support/processes.js";
import { settle } from "./support/clock.js";
import { runInCluster } from "./support/test-cluster.js";

const storage = new AsyncLocalStorage();
const readStore = () => storage.getStore() ?? "none";

/** Reads the store before and after an `await`. */
async function getter() {
  return `${readStore()} ${await Promise.resolve().then(readStore)}`;
}

async function batchGetter(keys) {
  const value = await getter();
  return new Map(keys.map((key) => [key, value]));
}

/** Gets each key under a store of its own name. */
function getUnderStores(group, keys) {
  return Promise.all(keys.map((key) => storage.run(key, () => group.get(key))));
}

async function assertNoStore(group, keys) {
  assert.deepEqual(await getUnderStores(group, keys), Array(keys.length).fill("none none"));
}

test("a getter sees neither its caller's store nor that of the group's creator", async () => {
  for (const options of [{ getter }, { getter, maxConcurrentLoads: 1 }, { batchGetter }]) {
    await assertNoStore(
      storage.run("creator", () => new Group(options)),
      times(20, String),
    );
  }
});

test("a nested getter does not see a store that the outer one has set", async () => {
  const inner = new Group({ getter });
  assert.equal(await new Group({ getter: (key) => storage.run("outer", () => inner.get(key)) }).get("k"), "none none");
});

test("a rolled-back transaction's row is served by no member", () =>
  runInCluster(async ({ cluster }) => {
    const database = { read: () => "committed" };
    const members = cluster(2, { getter: () => (storage.getStore() ?? database).read() });
    const keys = members.map(({ key }) => key);
    await storage.run({ read: () => "uncommitted" }, () => members[0].group.getMany(keys));
    for (const { group } of members) assert.deepEqual(await group.getMany(keys), ["committed", "committed"]);
  }));

for (const failure of ["kill", "freeze"]) {
  test(`a getter sees no store after a failover (${failure})`, () =>
    runInCluster(async ({ clock, cluster, client }) => {
      const [member, owner] = cluster(2, { getter });
      owner[failure]();
      for (const { group } of [member, client([owner], { getter })]) {
        await clock.until(assertNoStore(group, [...owner.keys(10), ...member.keys(10)]));
      }
    }));
}

test("a refresh sees no store", () =>
  runInCluster(async ({ clock }) => {
    const group = new Group({ getter, ttl: 10, staleWhileRevalidate: 100 });
    await group.set("k", "stale");
    await clock.jump(10);
    assert.deepEqual(await getUnderStores(group, ["k"]), ["stale"]);
    await settle();
    assert.equal(group.peek("k"), "none none");
  }));

for (const flags of [[], ["--no-async-context-frame"]]) {
  test(`a getter does not see the store under which the package was loaded (${flags})`, async (t) => {
    const source = `
      const storage = new (require("node:async_hooks").AsyncLocalStorage)();
      storage.run("request", () => {
        const { Group } = require("geecache");
        new Group({ getter: async () => storage.getStore() ?? "none" }).get("k").then(console.log);
      });`;
    const args = [...flags, "--input-type=commonjs", "--eval", source];
    assert.equal(await runToEnd(t, process.execPath, args, { cwd: import.meta.dirname }), "none\n");
  });
}

test("a codec decodes under its own caller's store, even when a timeout ends the load", () =>
  runInCluster(async ({ clock }) => {
    const methods = { encode: String, decode: readStore };
    // The second is like a class with static methods.
    for (const codec of [methods, Object.assign(() => {}, methods)]) {
      const options = { codec, ttl: 10, staleIfError: 5_000, loadTimeout: 50 };
      const group = new Group({ getter: () => new Promise(() => {}), ...options });
      for (const key of ["a", "b"]) await group.set(key, key);
      await clock.jump(10);
      assert.deepEqual(await clock.until(getUnderStores(group, ["a", "b"])), ["a", "b"]);
    }
  }));

test("callers who share a load each resume under their own store", async () => {
  const group = new Group({ getter: readStore });
  const flights = new SingleFlight();
  for (const [get, expected] of [
    [() => group.get("k"), "none"],
    // The function of a SingleFlight is its first caller's own closure.
    [async () => (await flights.do("k", readStore)).value, "a"],
  ]) {
    const results = ["a", "b"].map((store) => storage.run(store, async () => [await get(), readStore()]));
    assert.deepEqual((await Promise.all(results)).flat(), [expected, "a", expected, "b"]);
  }
});
