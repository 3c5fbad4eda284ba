// Steps of the wall clock, and the fake timers of node:test.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Group } from "geecache";
import { gatedGetter, watch } from "../support/gates.js";
import { waitUntil } from "../support/processes.js";
import { settle } from "./support/clock.js";

const HOUR = 3_600_000;
const neverSettle = () => new Promise(() => {});

/** Returns a function that steps the wall clock, which keeps running. Timers are real. */
function mockWallClock(t) {
  const { now } = Date;
  let offset = 0;
  t.mock.method(Date, "now", () => now() + offset);
  return (step) => {
    offset += step;
  };
}

/** Resolves once the cache's timers have fired. */
function awaitTimeout() {
  return assert.rejects(new Group({ getter: neverSettle, loadTimeout: 30 }).get("k"), { code: "LOAD_TIMEOUT" });
}

test("a load times out while Date alone is mocked", async (t) => {
  t.mock.timers.enable({ apis: ["Date"] });
  await awaitTimeout();
});

for (const step of [HOUR, -HOUR]) {
  test(`a step of the wall clock by ${step} ms neither fails a load nor delays a timeout`, async (t) => {
    const stepClock = mockWallClock(t);
    const getter = gatedGetter();
    const get = new Group({ getter }).get("k");
    const timeout = awaitTimeout();
    stepClock(step);
    await timeout;
    getter.calls[0].open("value");
    assert.equal(await get, "value");
  });
}

test("a step back does not lengthen a TTL", async (t) => {
  const stepClock = mockWallClock(t);
  const group = new Group({ getter: String, ttl: 20 });
  await group.get("short");
  await group.set("long", "value", { ttl: HOUR / 2 });
  stepClock(-HOUR);
  await awaitTimeout();
  assert.deepEqual([group.peek("short"), group.peek("long")], [undefined, "value"]);
});

test("time that only the wall clock has counted, as after a machine's sleep, expires entries", async (t) => {
  const stepClock = mockWallClock(t);
  const group = new Group({ getter: String, ttl: HOUR, jitter: 0 });
  await group.get("k");
  stepClock(HOUR / 2);
  assert.equal(group.peek("k"), "k");
  stepClock(HOUR / 2);
  assert.equal(group.peek("k"), undefined);
  stepClock(-HOUR);
  assert.equal(group.peek("k"), undefined);
});

for (const apis of [undefined, ["setTimeout", "Date"], ["setTimeout"]]) {
  test(`mock timers of ${apis ?? "every API"} time a load out`, async (t) => {
    t.mock.timers.enable({ apis });
    const get = watch(new Group({ getter: neverSettle, loadTimeout: 2_000 }).get("k"));
    t.mock.timers.tick(1_000);
    for (let hop = 0; hop < 100; hop++) await undefined;
    assert.equal(get.state, "pending");
    t.mock.timers.tick(1_000);
    // Without Date, nothing shows how far a tick went, so each advances the clock by one timer.
    for (let tick = 0; get.state === "pending" && tick < 100; tick++) t.mock.timers.tick(await 20);
    assert.equal(get.error?.code, "LOAD_TIMEOUT");
  });
}

test("mock timers expire entries, and running them all does not", async (t) => {
  const group = new Group({ getter: String, ttl: HOUR, jitter: 0 });
  t.mock.timers.enable({ apis: ["setTimeout", "Date"], now: 0 });
  await group.get("k");
  await settle();
  t.mock.timers.runAll();
  assert.equal(group.peek("k"), "k");
  t.mock.timers.tick(HOUR);
  assert.equal(group.peek("k"), undefined);
});

test("expired values are freed without a call of the group", async () => {
  const group = new Group({ getter: (key) => ({ key }), ttl: 50 });
  const keys = Array.from({ length: 20_000 }, (_, index) => `${index}`);
  let remainingCount = keys.length;
  const registry = new FinalizationRegistry(() => remainingCount--);
  await group.getMany(keys).then((values) => values.forEach(registry.register, registry));
  await waitUntil(() => globalThis.gc() ?? remainingCount === 0);
  assert.equal(group.stats().bytes, 0);
});
