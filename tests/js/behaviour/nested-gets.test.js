// Getters that await other keys under `maxConcurrentLoads`. The clock is stopped, so a deadlock never ends.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Group, SingleFlight } from "geecache";
import { times } from "../support/arrays.js";
import { gate, gatedGetter, watch } from "../support/gates.js";
import { settle } from "./support/clock.js";
import { runInCluster } from "./support/test-cluster.js";

const KEYS = times(8, (index) => `outer${index}`);

test("getters that hold every permit can await another key, and never exceed the limit", () =>
  runInCluster(async () => {
    let [runningCount, peakCount] = [0, 0];
    const query = async () => {
      peakCount = Math.max(peakCount, ++runningCount);
      await settle();
      runningCount--;
    };
    const getter = async (key) => {
      await query();
      if (key.startsWith("inner")) return key;
      const values = await group.getMany(["inner", `inner of ${key}`]);
      await query();
      return values.join();
    };
    const group = new Group({ getter, maxConcurrentLoads: 4 });
    assert.deepEqual(
      await group.getMany(KEYS),
      KEYS.map((key) => `inner,inner of ${key}`),
    );
    assert.equal(peakCount, 4);
  }));

test("a chain of 2,000 nested gets needs one permit", () =>
  runInCluster(async () => {
    const getter = async (key) => (key === "0" ? 0 : (await group.get(`${key - 1}`)) + 1);
    const group = new Group({ getter, maxConcurrentLoads: 1 });
    assert.equal(await group.get("2000"), 2_000);
  }));

test("two groups whose getters read each other do not deadlock", () =>
  runInCluster(async () => {
    const groups = times(2, (index) => {
      const getter = (key) => (key === "inner" ? index : settle().then(() => groups[1 - index].get("inner")));
      return new Group({ getter, maxConcurrentLoads: 1 });
    });
    assert.deepEqual(await Promise.all(groups.map((group) => group.get("outer"))), [1, 0]);
  }));

test("two members whose getters read each other's keys do not deadlock", () =>
  runInCluster(async ({ cluster }) => {
    const getter = async (key, _, member) => {
      await settle();
      return key === member.key ? member.group.get(members.find((other) => other !== member).keys(2)[1]) : key;
    };
    const members = cluster(2, { getter, maxConcurrentLoads: 1 });
    assert.deepEqual(
      await Promise.all(members.map(({ group, key }) => group.get(key))),
      members.toReversed().map((member) => member.keys(2)[1]),
    );
  }));

test("a batch getter can await another key", () =>
  runInCluster(async () => {
    const batchGetter = async (keys) => {
      const suffix = keys.includes("inner") ? "" : await group.get("inner");
      return new Map(keys.map((key) => [key, key + suffix]));
    };
    const group = new Group({ batchGetter, maxConcurrentLoads: 1 });
    assert.deepEqual(await group.getMany(["a", "b"]), ["ainner", "binner"]);
  }));

test("a nested get that fails gives the permit back", () =>
  runInCluster(async () => {
    const getter = (key) => (key === "inner" ? Promise.reject(new Error("down")) : group.get("inner").catch(() => key));
    const group = new Group({ getter, maxConcurrentLoads: 1 });
    assert.deepEqual(await group.getMany(["a", "b"]), ["a", "b"]);
  }));

for (const [name, createGetter] of Object.entries({
  "runs its query in a SingleFlight": (query) => (key) => new SingleFlight().do(key, query),
  "reads another group meanwhile": (query) => (key) => Promise.all([query(), new Group({ getter: settle }).get(key)]),
  "runs its query in another group": (query) => (key) => new Group({ getter: query }).get(key),
})) {
  test(`the limit holds for a getter that ${name}`, () =>
    runInCluster(async () => {
      const query = gatedGetter();
      const group = new Group({ getter: createGetter(query), maxConcurrentLoads: 2 });
      const gets = group.getMany(KEYS);
      for (let index = 0; index < KEYS.length; index++) {
        await settle();
        assert.equal(query.calls.length, Math.min(index + 2, KEYS.length));
        query.calls[index].open(index);
      }
      await gets;
    }));
}

test("a getter's key may depend on its own group through an unlimited one", () =>
  runInCluster(async () => {
    const unlimited = new Group({ getter: () => group.get("inner") });
    const group = new Group({ getter: (key) => (key === "inner" ? key : unlimited.get(key)), maxConcurrentLoads: 2 });
    assert.deepEqual(await group.getMany(["a", "b"]), ["inner", "inner"]);
  }));

test("a getter may join a load that a caller has queued, here or on another member", () =>
  runInCluster(async ({ cluster }) => {
    for (const size of [1, 2]) {
      const queued = gate();
      const getInnerKey = (member) => members.at(members.indexOf(member) - 1).keys(2)[1];
      const getter = (key, _, member) =>
        key === member.key ? queued.opened.then(() => member.group.get(getInnerKey(member))) : key;
      const members = cluster(size, { getter, maxConcurrentLoads: 1 });
      const gets = members.map((member) => member.group.getMany([member.key, getInnerKey(member)]));
      await settle();
      queued.open();
      for (const [outer, inner] of await Promise.all(gets)) assert.equal(outer, inner);
    }
  }));

test("an aborted getter that still holds its permit can await another key", () =>
  runInCluster(async () => {
    const [aborted, controller] = [gate(), new AbortController()];
    const getter = (key, { signal }) =>
      key === "outer" ? aborted.opened.then(() => group.get("inner")) : signal.aborted;
    const group = new Group({ getter, maxConcurrentLoads: 1 });
    watch(group.get("outer", { signal: controller.signal }));
    controller.abort();
    aborted.open();
    assert.equal(await group.get("other"), false);
  }));

test("a nested get's signal rejects it while the permit is lent", () =>
  runInCluster(async () => {
    const [inner, controller] = [gate(), new AbortController()];
    const getter = (key) =>
      key === "inner" ? inner.opened : group.get("inner", { signal: controller.signal }).catch(() => "aborted");
    const group = new Group({ getter, maxConcurrentLoads: 1 });
    const get = group.get("outer");
    await settle();
    controller.abort();
    assert.equal(await get, "aborted");
    inner.open();
  }));

for (const [name, createGroup] of Object.entries({
  "another limited group": (query) => {
    const rows = new Group({ getter: query, maxConcurrentLoads: 10, loadTimeout: 1_000 });
    return new Group({ getter: (key) => rows.get(key), maxConcurrentLoads: 5_000, loadTimeout: 1_000 });
  },
  "their own group": (query) => {
    const getter = (key) => (key.startsWith("row") ? query() : group.getMany([`row a${key}`, `row b${key}`]));
    const group = new Group({ getter, maxConcurrentLoads: 10, loadTimeout: 1_000 });
    return group;
  },
})) {
  test(`under overload, getters that read ${name} keep succeeding`, () =>
    runInCluster(async ({ clock }) => {
      const group = createGroup(() => new Promise((resolve) => setTimeout(resolve, 100, 1)));
      const gets = [];
      for (let step = 0; step < 50; step++) {
        gets.push(...times(30, (index) => watch(group.get(`${step}:${index}`))));
        await clock.jump(100);
      }
      await clock.pass(2_000, 100);
      const queryCount = gets.flatMap(({ value }) => value ?? []).length;
      assert.ok(queryCount >= 0.9 * 500, `${queryCount} queries served a caller`);
    }));
}
