import { Group } from "geecache";
import { times } from "../../support/arrays.js";
import { gatedGetter, watch } from "../../support/gates.js";
import { equal, has, isCacheError, ok, rejection, rejects, same } from "../support/assert.js";
import { settle } from "../support/clock.js";
import { counter } from "../support/test-cluster.js";
import { runInEachTopology } from "../support/topologies.js";

const DAY = 86_400_000;

/** The value lasts exactly `ttl`, however often it is asked for, and so whatever copies are made. */
async function lasts(clock, { group, key }, ttl) {
  const first = await group.get(key);
  await clock.jump(ttl - 1);
  for (let round = 0; round < 3; round++) equal(await group.get(key), first);
  await clock.jump(1);
  equal(await group.get(key), first + 1);
}

/** A group whose key has been loaded as "old" and has just expired, and the getter's further calls. */
async function expired({ clock, createGroup }, options) {
  const getter = gatedGetter();
  const { group, key } = createGroup({ getter, ttl: 100, jitter: 0, ...options });
  const get = group.get(key);
  await settle();
  getter.calls.pop().open("old");
  await get;
  await clock.jump(100);
  return { group, key, calls: getter.calls };
}

export default {
  ...runInEachTopology({
    async "a value lasts for ttl"({ clock, createGroup }) {
      await lasts(clock, createGroup({ getter: counter(), ttl: 1_000, jitter: 0 }), 1_000);
    },

    async "ttl is five minutes by default"({ clock, createGroup }) {
      await lasts(clock, createGroup({ getter: counter(), jitter: 0 }), 300_000);
    },

    async "ctx.ttl replaces ttl, even with 30 days"({ clock, createGroup }) {
      const count = counter();
      const getter = (_, ctx) => Object.assign(ctx, { ttl: 30 * DAY }) && count();
      await lasts(clock, createGroup({ getter, ttl: 10, jitter: 0 }), 30 * DAY);
    },

    async "a ttl of Infinity never ends"({ clock, createGroup }) {
      const { group, key } = createGroup({ getter: counter(), ttl: Infinity });
      await group.get(key);
      await clock.jump(3_650 * DAY);
      equal(await group.get(key), 1);
    },

    async "ttl counts from the getter's return"({ clock, createGroup }) {
      const getter = gatedGetter();
      const { group, key } = createGroup({ getter, ttl: 100, jitter: 0 });
      const get = group.get(key);
      await clock.jump(90);
      getter.calls[0].open("value");
      await get;
      await clock.jump(99);
      equal(await group.get(key), "value");
    },

    async "a ctx.ttl of 0 or less stores nothing, and NaN is an error"({ createGroup }) {
      const count = counter();
      let ttl;
      const { group, key } = createGroup({
        getter: (_, ctx) => Object.assign(ctx, { ttl }) && count(),
        staleIfError: 1e6,
      });
      const values = [];
      for (ttl of [0, 0, 0, -1, -Infinity, 0]) values.push(await group.get(key));
      equal(values, [1, 2, 3, 4, 5, 6]);
      for (ttl of [Number.NaN, "soon"]) await rejects(group.get(key), "INVALID_OPTION", /ttl/);
    },

    async "undefined is not kept by default"({ createGroup }) {
      const answers = [undefined, undefined, undefined, "created"];
      const { group, key } = createGroup({ getter: () => answers.shift() });
      for (const answer of [...answers]) same(await group.get(key), answer);
    },

    async "notFoundTtl keeps undefined and null"({ clock, createGroup }) {
      const answers = [undefined, null, "created"];
      const { group, key } = createGroup({ getter: () => answers.shift(), notFoundTtl: 50, jitter: 0 });
      for (const answer of [...answers]) {
        same(await group.get(key), answer);
        await clock.jump(49);
        same(await group.get(key), answer);
        await clock.jump(1);
      }
    },

    async "a ctx.ttl meant for the value does not keep its absence"({ clock, createGroup }) {
      const answers = [undefined, "created"];
      const { group, key } = createGroup({
        getter: (_, ctx) => Object.assign(ctx, { ttl: DAY }) && answers.shift(),
        notFoundTtl: 50,
      });
      same(await group.get(key), undefined);
      await clock.jump(50);
      same(await group.get(key), "created");
    },

    async "a thousand gets of a stale value are answered at once, with one refresh"(testCluster) {
      const { group, key, calls } = await expired(testCluster, { staleWhileRevalidate: 500 });
      equal(await Promise.all(times(1_000, () => group.get(key))), Array(1_000).fill("old"));
      await settle();
      equal([await group.get(key), calls.length], ["old", 1]);
      calls[0].open("new");
      await settle();
      equal(await group.get(key), "new");
    },

    async "past staleWhileRevalidate, a get waits"(testCluster) {
      const { group, key, calls } = await expired(testCluster, { staleWhileRevalidate: 500 });
      await testCluster.clock.jump(500);
      const get = group.get(key);
      await settle();
      calls[0].open("new");
      equal(await get, "new");
    },

    async "staleIfError stands in for failed loads, backs off, and ends"(testCluster) {
      const { group, key, calls } = await expired(testCluster, { staleIfError: 60_000 });
      const failingGet = async () => {
        const get = watch(group.get(key));
        await settle();
        calls.at(-1).fail(new Error("down"));
        await settle();
        return get.value ?? get.error.message;
      };
      for (let step = 0; step < 10; step++) {
        equal(await failingGet(), "old");
        await testCluster.clock.jump(100);
      }
      ok(calls.length > 1 && calls.length < 6, `${calls.length} loads for 10 gets`);
      await testCluster.clock.jump(59_000);
      equal(await failingGet(), "down");
    },

    async "staleIfError stands in for a load that times out"(testCluster) {
      const { group, key } = await expired(testCluster, { staleIfError: 5_000, loadTimeout: 200 });
      equal(await testCluster.clock.until(group.get(key)), "old");
    },

    async "staleIfError never brings back a deleted value"(testCluster) {
      const { group, key, calls } = await expired(testCluster, { staleIfError: 5_000 });
      const before = rejection(group.get(key));
      await settle();
      await group.delete(key);
      const after = rejection(group.get(key));
      await settle();
      for (const call of calls) call.fail(new Error("down"));
      equal([(await before).message, (await after).message], ["down", "down"]);
    },

    async "a delete during a refresh leaves neither the stale value nor the refreshed one"(testCluster) {
      const { group, key, calls } = await expired(testCluster, { staleWhileRevalidate: 500 });
      for (const invalidate of [() => group.delete(key), () => group.deleteTag("t")]) {
        await group.set(key, "old", { tags: ["t"] });
        await testCluster.clock.jump(100);
        equal(await group.get(key), "old");
        await settle();
        await invalidate();
        calls[0].ctx.tags = ["t"];
        calls.pop().open("read before the delete");
        await settle();
        const get = group.get(key);
        await settle();
        calls.pop().open("new");
        equal(await get, "new");
      }
    },

    async "loadTimeout ends the wait and frees the key"({ clock, createGroup }) {
      const getter = gatedGetter();
      const { group, key } = createGroup({ getter, loadTimeout: 100 });
      const get = watch(group.get(key));
      await clock.pass(100);
      isCacheError(get.error, "LOAD_TIMEOUT");
      const next = group.get(key);
      await settle();
      getter.calls[1].open("value");
      equal(await next, "value");
    },
  }),

  async "jitter spreads expiries over its share of the ttl, and lengthens none"({ clock }) {
    for (const [jitter, share] of [
      [undefined, 100],
      [0.5, 500],
    ]) {
      const group = new Group({ getter: () => 1, ttl: 1_000, jitter });
      const keys = times(1_000, String);
      await group.getMany(keys);
      const freshAfter = (time) => clock.jump(time).then(() => keys.filter((key) => group.peek(key)).length);
      equal(await freshAfter(1_000 - share), 1_000);
      const halfway = await freshAfter(share / 2);
      ok(halfway > 350 && halfway < 650, `${halfway} of 1,000 are fresh halfway`);
      equal(await freshAfter(share / 2), 0);
    }
  },

  async "a failed refresh is an event, and the stale value stays"({ clock }) {
    const events = [];
    const createGroup = (options) => ({ group: new Group(options), key: "k" });
    const options = { staleWhileRevalidate: 500, onEvent: (event) => events.push(event) };
    const { group, key, calls } = await expired({ clock, createGroup }, options);
    same(group.peek(key), undefined);
    await group.get(key);
    await settle();
    const error = new Error("down");
    calls[0].fail(error);
    await settle();
    equal(events, [{ type: "refreshFailed", key, error }]);
    equal(await group.get(key), "old");
    has(group.stats(), { staleHits: 2, loadErrors: 1 });
  },
};
