// What only Node can show: Buffer, other realms, and when the process exits.

import assert from "node:assert/strict";
import { getEventListeners } from "node:events";
import { test } from "node:test";
import { deserialize, serialize } from "node:v8";
import { runInNewContext } from "node:vm";
import { Group } from "geecache";
import { times } from "../support/arrays.js";
import { runToEnd } from "../support/processes.js";
import { settle } from "./support/clock.js";
import { runInCluster } from "./support/test-cluster.js";

/** The value on a miss, on a hit and from a peer. */
async function threeWays({ cluster, client }, options) {
  const members = cluster(1, options);
  const { group } = members[0];
  return [await group.get("k"), await group.get("k"), await client(members, { codec: options.codec }).group.get("k")];
}

test("a Buffer stays a Buffer, and brings none of the pool that it was cut from", () =>
  runInCluster(async (testCluster) => {
    const value = { at: new Date(0), n: 1n, b: Buffer.from("x") };
    for (const copy of await threeWays(testCluster, { getter: () => value })) {
      assert.deepEqual(copy, value);
      assert.equal(copy.b.buffer.byteLength, 1);
    }
  }));

test("a codec that encodes to a Buffer decodes from one", () =>
  runInCluster(async (testCluster) => {
    const text = { encode: (value) => Buffer.from(value.source), decode: (bytes) => new RegExp(bytes.toString()) };
    for (const codec of [text, { encode: serialize, decode: deserialize }]) {
      assert.deepEqual(await threeWays(testCluster, { getter: () => /a/, codec }), [/a/, /a/, /a/]);
    }
  }));

test("keys, values, batches and errors from another realm are accepted", () =>
  runInCluster(async (testCluster) => {
    const make = () => ({
      list: [new Date(0)],
      map: new Map([[1, new Set([2])]]),
      bytes: [new Int16Array(1), new ArrayBuffer(1)],
    });
    const foreign = runInNewContext(`(${make})()`);
    assert.deepEqual(await threeWays(testCluster, { getter: () => foreign }), [make(), make(), make()]);
    const batchGetter = runInNewContext("async ([a, b]) => new Map([[{ ...a }, 1], [b, new Error('no')]])");
    const group = new Group({ batchGetter });
    const [good, bad] = await Promise.allSettled([group.get(runInNewContext("({ a: [1] })")), group.get("b")]);
    assert.deepEqual([good.value, bad.reason.message], [1, "no"]);
    await assert.rejects(group.set("k", runInNewContext("new (class Row {})()")), /instance of Row/);
  }));

test("a value whose shared parts unfold to millions of objects is refused", async () => {
  const value = times(60, String).reduce((inner) => [inner, inner], 1);
  await assert.rejects(new Group({ getter: () => value }).get("k"), { code: "INVALID_VALUE", message: /objects/ });
});

test("a long-lived signal has one listener during many gets, and none after", async () => {
  const { signal } = new AbortController();
  const gets = times(100, (index) => new Group({ getter: String }).get(String(index), { signal }));
  assert.equal(getEventListeners(signal, "abort").length, 1);
  await Promise.all(gets);
  await settle();
  assert.equal(getEventListeners(signal, "abort").length, 0);
});

function runScript(t, body, flags = []) {
  const source = `import { Group, PeerPool } from "geecache"; ${body}`;
  const args = [...flags, "--input-type=module", "--eval", source];
  return runToEnd(t, process.execPath, args, { cwd: import.meta.dirname });
}

test("the garbage collection of an idle process does not deoptimize the path of a miss", async (t) => {
  const body = `
    import { SingleFlight, Store } from "geecache";
    const caches = [new Group({ getter: async (id) => ({ id }) }), new Store({}), new SingleFlight()];
    class Unretained { constructor(id) { this.id = id; } }
    async function loadKey(id) {
      await Promise.all([caches[0].get(id), caches[1].getOrLoad(id, String), caches[2].do(id, String), new Unretained(id)]);
    }
    for (let id = 0; id < 20_000; id++) await loadKey(id);
    await new Promise(setImmediate);
    gc({ type: "major", flavor: "last-resort" });
    globalThis.caches = caches;`;
  const output = await runScript(t, body, ["--expose-gc", "--trace-deopt", "--no-concurrent-recompilation"]);
  const deoptimized = [...output.matchAll(/SharedFunctionInfo (.*?)>.*weak objects/g)].map(([, name]) => name).join();
  assert.match(deoptimized, /Unretained/);
  assert.doesNotMatch(deoptimized, /setArguments|callGetter|copyFields|get context/);
});

test("a script with month-long timeouts exits when it is done, without a warning", { timeout: 60_000 }, async (t) => {
  const body = `
    const month = 30 * 86_400_000;
    const getter = (key) => new Promise((resolve) => setTimeout(resolve, 50, key));
    const group = new Group({ getter, ttl: month, staleWhileRevalidate: month, loadTimeout: month });
    console.log(await group.get("done"));`;
  assert.equal(await runScript(t, body), "done\n");
});

test("a script exits though its pool is open and probing a dead peer", { timeout: 60_000 }, async (t) => {
  const body = `
    const pool = new PeerPool({ peers: ["http://dead.test"], secret: "s", fetch: () => Promise.reject("refused") });
    console.log(await new Group({ name: "g", getter: String, pool }).get("done"));`;
  assert.equal(await runScript(t, body), "done\n");
});

test("a script that waits on a stuck getter lives to see the timeout", async (t) => {
  const body = `
    const group = new Group({ getter: () => new Promise(() => {}), loadTimeout: 100 });
    console.log(await group.get("k").catch(({ code }) => code));`;
  assert.equal(await runScript(t, body), "LOAD_TIMEOUT\n");
});

test("a script that waits on a paced load lives to see its value, even without a timeout", async (t) => {
  const body = `
    let callCount = 0;
    const group = new Group({ getter: () => (++callCount > 3 ? "value" : Promise.reject()), loadTimeout: Infinity });
    for (let attempt = 0; attempt < 3; attempt++) await group.get("k").catch(() => {});
    console.log(await group.get("k"));`;
  assert.equal(await runScript(t, body), "value\n");
});
