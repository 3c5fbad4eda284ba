// An origin that is slow, saturated or failing.

import { Group } from "geecache";
import { times } from "../../support/arrays.js";
import { gatedGetter, watch } from "../../support/gates.js";
import { equal, has, isCacheError, ok, rejection, rejects, same } from "../support/assert.js";
import { settle } from "../support/clock.js";

/** Answers after `duration` on the fake clock, and records how many calls have overlapped. */
function createOrigin(duration) {
  const origin = { runningCount: 0, peakCount: 0 };
  origin.getter = async (key) => {
    origin.peakCount = Math.max(origin.peakCount, ++origin.runningCount);
    await new Promise((resolve) => setTimeout(resolve, duration));
    origin.runningCount--;
    return key;
  };
  return origin;
}

/** Throws at once, and records the time of each call. */
function createFailingGetter() {
  const getter = () => {
    getter.callTimes.push(Date.now());
    if (getter.isDown) throw new Error(`failure ${getter.callTimes.length}`);
    return "value";
  };
  return Object.assign(getter, { callTimes: [], isDown: true });
}

async function failRepeatedly(group, count) {
  for (let index = 0; index < count; index++) await rejection(group.get("k"));
}

const overloadCases = [15, 100].map((keysPerStep) => [
  `at ${keysPerStep / 10} times its capacity, the origin is kept busy with loads that succeed, and within its limit`,
  async ({ clock }) => {
    const origin = createOrigin(100);
    const group = new Group({ getter: origin.getter, maxConcurrentLoads: 10, loadTimeout: 1_000 });
    const gets = [];
    const countSuccesses = () => gets.filter(({ state }) => state === "fulfilled").length;
    for (let step = 0; step < 60; step++) {
      const successCount = countSuccesses();
      gets.push(...times(keysPerStep, (index) => watch(group.get(`${step}:${index}`))));
      await clock.jump(100);
      ok(countSuccesses() - successCount >= 9, `step ${step} had ${countSuccesses() - successCount} successes`);
    }
    await clock.pass(1_000, 100);
    equal(origin.peakCount, 10);
    for (const { state, error } of gets) if (state !== "fulfilled") isCacheError(error, "LOAD_TIMEOUT");
  },
]);

export default {
  ...Object.fromEntries(overloadCases),

  async "a load that cannot start in time is shed at once, and the error names the limit"({ clock }) {
    const group = new Group({ getter: createOrigin(100).getter, maxConcurrentLoads: 1, loadTimeout: 1_000 });
    for (let key = 0; key < 50; key++) watch(group.get(`${key}`));
    await clock.pass(200, 100);
    const get = watch(group.get("shed"));
    await clock.jump(1);
    isCacheError(get.error, "LOAD_TIMEOUT", /maxConcurrentLoads/);
    group.close();
    await clock.pass(1_000, 100);
  },

  async "a burst that fits within loadTimeout is loaded whole"({ clock }) {
    const group = new Group({ getter: createOrigin(100).getter, maxConcurrentLoads: 2, loadTimeout: 1_000 });
    const keys = times(18, String);
    equal(await clock.until(group.getMany(keys), 100), keys);
  },

  async "a getter that starts late has a whole timeout, keeps its permit, and its value is stored"({ clock }) {
    const getter = gatedGetter();
    const group = new Group({ getter, maxConcurrentLoads: 1, loadTimeout: 100 });
    const [, late] = ["first", "late"].map((key) => watch(group.get(key)));
    await clock.jump(90);
    getter.calls[0].open("first");
    await clock.jump(10);
    isCacheError(late.error, "LOAD_TIMEOUT");
    const [joined, next] = ["late", "next"].map((key) => group.get(key));
    await clock.jump(80);
    equal(getter.calls.length, 2);
    getter.calls[1].open("value");
    equal([await joined, group.peek("late")], ["value", "value"]);
    await settle();
    getter.calls[2].open("next");
    await next;
  },

  async "an aborted getter keeps its permit until it returns"() {
    const getter = gatedGetter();
    const group = new Group({ getter, maxConcurrentLoads: 1 });
    const controller = new AbortController();
    watch(group.get("aborted", { signal: controller.signal }));
    const { signal } = getter.calls[0].ctx;
    const next = group.get("next");
    controller.abort();
    await settle();
    equal([signal.aborted, getter.calls.length], [true, 1]);
    getter.calls[0].open("partial");
    await settle();
    getter.calls[1].open("value");
    equal([await next, group.peek("aborted")], ["value", undefined]);
  },

  async "after three failures the loads of a key start 100 ms apart, and no error is cached"({ clock }) {
    const getter = createFailingGetter();
    const group = new Group({ getter });
    const startTime = Date.now();
    await failRepeatedly(group, 3);
    for (const count of [4, 5]) {
      const gets = times(2, () => rejection(group.get("k")));
      const [first, second] = await clock.until(Promise.all(gets));
      same(first, second);
      equal(first.message, `failure ${count}`);
    }
    equal(
      getter.callTimes.map((time) => time - startTime),
      [0, 0, 0, 100, 200],
    );
    equal((await rejection(group.get("other"))).message, "failure 6");
  },

  async "a success or an invalidation ends the pacing of a key"({ clock }) {
    const getter = createFailingGetter();
    const group = new Group({ getter, ttl: 0 });
    const succeed = async () => {
      getter.isDown = false;
      equal(await clock.until(group.get("k")), "value");
      getter.isDown = true;
    };
    await failRepeatedly(group, 3);
    for (const reset of [succeed, () => group.delete("k"), () => group.deleteTag("any"), () => group.clear()]) {
      await reset();
      // The clock is stopped, so a paced load would never start.
      await failRepeatedly(group, 3);
    }
  },

  async "an invalidation starts a paced load at once"() {
    const group = new Group({ getter: createFailingGetter() });
    await failRepeatedly(group, 3);
    const paced = rejection(group.get("k"));
    await group.delete("k");
    equal((await paced).message, "failure 4");
  },

  async "a failing key is paced across the cluster"({ clock, cluster }) {
    const getter = createFailingGetter();
    const members = cluster(3, { getter });
    const gets = [];
    for (let step = 0; step < 40; step++) {
      gets.push(...members.map(({ group }) => rejection(group.get("k"))));
      await clock.jump(25);
    }
    await clock.until(Promise.all(gets));
    ok(getter.callTimes.length <= 13, `${getter.callTimes.length} calls in a second`);
  },

  async "close aborts the loads that no caller awaits, and starts none of the queued ones"({ clock }) {
    const getter = gatedGetter();
    const group = new Group({ getter, ttl: 10, staleWhileRevalidate: 1_000, maxConcurrentLoads: 3 });
    for (const key of ["refreshed", "queued"]) await group.set(key, "stale");
    await clock.jump(10);
    const controller = new AbortController();
    watch(group.get("abandoned", { signal: controller.signal }));
    controller.abort();
    const awaited = group.get("awaited");
    await group.getMany(["refreshed", "queued"]);
    await settle();
    group.close();
    await settle();
    equal(
      getter.calls.map(({ key, ctx }) => `${key} ${ctx.signal.aborted}`),
      ["abandoned true", "awaited false", "refreshed true"],
    );
    getter.calls[1].open("value");
    equal(await awaited, "value");
    await rejects(group.get("awaited"), "CLOSED");
    has(group.stats(), { entries: 0, loads: 3 });
  },
};
