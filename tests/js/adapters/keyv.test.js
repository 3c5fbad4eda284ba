import assert from "node:assert/strict";
import { join } from "node:path";
import { describe, test } from "node:test";
import { Group, Store } from "geecache";
import { KeyvGeecache } from "geecache/keyv";
import { Keyv as Keyv5 } from "keyv";
import { Keyv as Keyv6 } from "keyv6";
import { runInCluster } from "../behaviour/support/test-cluster.js";
import { times } from "../support/arrays.js";
import { runToEnd } from "../support/processes.js";

const VERSIONS = [
  { version: 5, Keyv: Keyv5, withoutJson: { serialize: undefined, deserialize: undefined } },
  { version: 6, Keyv: Keyv6, withoutJson: { serialization: false } },
];

test("Keyv's compliance suite passes", async (t) => {
  const vitest = join(import.meta.dirname, "../../node_modules/vitest/vitest.mjs");
  const args = [vitest, "run", "--no-cache", "--no-color", "--testTimeout=30000", "keyv-compliance.spec.js"];
  const output = await runToEnd(t, process.execPath, args, { cwd: import.meta.dirname });
  assert.match(output, /Tests +225 passed \| 3 skipped/);
});

test("anything but a Store is refused", () => {
  for (const store of [undefined, new Map(), new Group({ getter() {} })])
    assert.throws(() => new KeyvGeecache(store), { code: "INVALID_OPTION", message: /store must be a Store/ });
});

for (const { version, Keyv, withoutJson } of VERSIONS) {
  const createKeyv = (store, options) => new Keyv({ store: new KeyvGeecache(store), ...options });

  /** `body` receives the stores of two members, whose own `ttl` is short and jittered, and the fake clock. */
  const testInCluster = (name, body) =>
    test(name, () =>
      runInCluster(({ cluster, clock }) =>
        body(
          cluster(2, null).map(({ pool }) => new Store({ name: "s", pool, ttl: 100, jitter: 0.5 })),
          clock,
        ),
      ),
    );

  describe(`Keyv ${version}`, () => {
    testInCluster("a TTL ends neither early nor late, and without one an entry stays", async (stores, clock) => {
      const [writer, reader] = stores.map((store) => createKeyv(store));
      const keys = times(50, (index) => `k${index}`);
      await writer.setMany(keys.map((key) => ({ key, value: key, ttl: 1_001 })));
      await writer.set("fraction", 1, 1_000.25);
      await writer.set("none", 1);
      await clock.pass(1_000, 200);
      assert.deepEqual(await reader.getMany([...keys, "fraction"]), [...keys, 1]);
      await clock.pass(2);
      assert.deepEqual(await reader.hasMany(keys), Array(keys.length).fill(false));
      assert.deepEqual([await reader.has("fraction"), await reader.delete("k0")], [false, false]);
      await clock.pass(2_000, 200);
      assert.deepEqual(await reader.getMany(["k1", "none"]), [undefined, 1]);
    });

    testInCluster("a negative TTL removes the previous value", async ([store]) => {
      const keyv = createKeyv(store);
      await keyv.set("k", 1);
      await keyv.set("k", 2, -1);
      assert.equal(await keyv.get("k"), undefined);
    });

    testInCluster("setMany, delete and deleteMany report their results", async (stores) => {
      const [writer, deleter] = stores.map((store) => createKeyv(store));
      assert.deepEqual(await writer.setMany([..."abcd"].map((key) => ({ key, value: key }))), Array(4).fill(true));
      assert.deepEqual([await deleter.delete("a"), await deleter.delete("a")], [true, false]);
      assert.deepEqual(await deleter.deleteMany(["a", "b"]), version === 5 ? false : [false, true]);
      assert.deepEqual(await deleter.deleteMany(["c", "d"]), version === 5 ? true : [true, true]);
      assert.deepEqual(await writer.hasMany([..."abcd"]), Array(4).fill(false));
    });

    testInCluster("keys and clear stay within a namespace", async ([store, otherStore]) => {
      const options = version === 5 ? { useKeyPrefix: false } : {};
      const [outer, nested, unnamed] = ["a", "a:b", undefined].map((namespace) =>
        createKeyv(store, { namespace, ...options }),
      );
      await Promise.all([outer.set("b:c", 1), nested.set("c", 2), unnamed.set("a:b:c", 3), store.set("direct", 4)]);
      const readAll = () => Promise.all([outer.get("b:c"), nested.get("c"), unnamed.get("a:b:c"), store.get("direct")]);
      assert.deepEqual(await readAll(), [1, 2, 3, 4]);
      await createKeyv(otherStore, { namespace: "a" }).clear();
      assert.deepEqual(await readAll(), [undefined, 2, 3, 4]);
      await unnamed.clear();
      assert.deepEqual(await readAll(), [undefined, 2, undefined, 4]);
    });

    testInCluster("without JSON, values keep their types and are read-only", async (stores) => {
      const [writer, reader] = stores.map((store) => createKeyv(store, withoutJson));
      await writer.set("k", { date: new Date(1), count: 1n }, 1_000);
      const value = await reader.get("k");
      assert.deepEqual([value.date.getTime(), value.count, Object.isFrozen(value)], [1, 1n, true]);
    });

    testInCluster("disconnect leaves the store open, and a failure is Keyv's error event", async ([store]) => {
      const keyv = createKeyv(store);
      const codes = [];
      keyv.on("error", (error) => codes.push(error.code));
      await keyv.disconnect();
      assert.equal(await keyv.set("k", 1), true);
      store.close();
      assert.deepEqual([await keyv.set("k", 1), await keyv.delete("k")], [false, false]);
      assert.deepEqual(codes, ["CLOSED", "CLOSED"]);
    });
  });
}
