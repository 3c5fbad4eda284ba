import { Group } from "geecache";
import { times } from "../../support/arrays.js";
import { gatedGetter, watch } from "../../support/gates.js";
import { equal, has, ok, rejection, rejects, same } from "../support/assert.js";
import { settle } from "../support/clock.js";
import { counter, loadsOf } from "../support/test-cluster.js";
import { runInEachTopology } from "../support/topologies.js";

const echo = (keys) => new Map(keys.map((key) => [key, key]));

function recording(options) {
  const batches = [];
  return { batches, group: new Group({ batchGetter: (keys) => batches.push(keys) && echo(keys), ...options }) };
}

export default {
  async "getMany keeps the order, and shares loads with every other call"() {
    const getter = gatedGetter();
    const group = new Group({ getter });
    await group.set("held", "HELD");
    const gets = [group.get("a"), group.getMany(["b", "held", "a", "b"]), group.getMany([])];
    for (const { key, open } of getter.calls.toReversed()) open(key.toUpperCase());
    equal(await Promise.all(gets), ["A", ["B", "HELD", "A", "B"], []]);
    equal(getter.calls.length, 2);
  },

  async "a ttl or tags set in the wrong place are refused, not ignored"() {
    for (const slip of [{ ttl: 0 }, { tags: ["t"] }]) {
      const group = new Group({ batchGetter: (keys, ctx) => Object.assign(ctx, slip) && echo(keys) });
      await rejects(group.get("k"), "INVALID_OPTION", /ctx\.entry/);
    }
    const group = new Group({ getter: (key, ctx) => Object.assign(ctx, { tag: "t" }) && key });
    await rejects(group.get("k"), "INVALID_OPTION", /ctx\.tags/);
  },

  async "getMany rejects with a key's error, and the other keys are still stored"() {
    const group = new Group({ getter: (key) => (key === "good" ? 1 : Promise.reject(key)) });
    same(await rejection(group.getMany(["bad", "good", "worse"])), "bad");
    await settle();
    same(group.peek("good"), 1);
  },

  async "aborting getMany abandons only the keys that nobody else wants"() {
    const getter = gatedGetter();
    const group = new Group({ getter });
    const controller = new AbortController();
    const many = group.getMany(["shared", "own"], { signal: controller.signal });
    const one = group.get("shared");
    const signals = getter.calls.map(({ ctx }) => ctx.signal);
    controller.abort("gone");
    same(await rejection(many), "gone");
    equal(
      signals.map(({ aborted }) => aborted),
      [false, true],
    );
    getter.calls[0].open(1);
    same(await one, 1);
  },

  async "one batch has the tick's misses, from all callers"() {
    const { group, batches } = recording();
    await group.set("held", "held");
    const late = async () => (await group.get("held")) && group.get("d");
    equal(await Promise.all([group.get("a"), group.getMany(["b", "a", "held", ["c"]]), late()]), [
      "a",
      ["b", "a", "held", ["c"]],
      "d",
    ]);
    equal(batches, [["a", "b", ["c"], "d"]]);
  },

  async "a batch has at most maxBatchSize keys, by default 1,000"() {
    for (const [maxBatchSize, sizes] of [
      [undefined, [1_000, 1_000, 1]],
      [2, [2, 1]],
    ]) {
      const { group, batches } = recording({ maxBatchSize });
      await group.getMany(
        times(
          sizes.reduce((a, b) => a + b),
          String,
        ),
      );
      equal(
        batches.map((batch) => batch.length),
        sizes,
      );
    }
  },

  async "an Error fails its key alone, and an absent key is not found"() {
    const error = new RangeError("no");
    const group = new Group({
      batchGetter: () => new Map(Object.entries({ good: 1, bad: error, odd: Symbol(), extra: 2 })),
    });
    const [good, bad, odd, absent] = ["good", "bad", "odd", "absent"].map((key) => watch(group.get(key)));
    await settle();
    equal([good.value, absent, odd.error.code], [1, { state: "fulfilled", value: undefined }, "INVALID_VALUE"]);
    same(bad.error, error);
    has(group.stats(), { entries: 1, loads: 4, loadErrors: 2 });
  },

  async "a batch getter that throws or gives the wrong shape fails every key, and stores none"() {
    for (const returned of [undefined, [1], { 1: 1 }, new Map([[undefined, 1]]), new Map([[Symbol(), 1]])]) {
      const group = new Group({ batchGetter: () => returned, notFoundTtl: 1_000 });
      await Promise.all(["1", "2"].map((key) => rejects(group.get(key), "INVALID_VALUE", /batchGetter/)));
      has(group.stats(), { entries: 0 });
    }
    const group = new Group({ batchGetter: () => Promise.reject("down") });
    equal(await Promise.all(["a", "b"].map((key) => rejection(group.get(key)))), ["down", "down"]);
  },

  async "a batch getter may reorder its keys, and rebuild them"() {
    const batchGetter = (keys) => new Map(keys.reverse().map(({ a, b }) => [{ b, a }, a + b]));
    equal(
      await new Group({ batchGetter }).getMany([
        { a: 1, b: 2 },
        { a: 3, b: 4 },
      ]),
      [3, 7],
    );
  },

  async "a batch's signal aborts once none of its keys is needed"() {
    const batchGetter = gatedGetter();
    const group = new Group({ batchGetter });
    const controllers = times(2, () => new AbortController());
    for (const [index, { signal }] of controllers.entries()) watch(group.get(`k${index}`, { signal }));
    await settle();
    for (const controller of controllers) {
      same(batchGetter.calls[0].ctx.signal.aborted, false);
      controller.abort();
      await settle();
    }
    ok(batchGetter.calls[0].ctx.signal.aborted);
  },

  async "a batch takes one slot of maxConcurrentLoads, and loadTimeout frees it"({ clock }) {
    const batchGetter = gatedGetter();
    const group = new Group({ batchGetter, maxConcurrentLoads: 1, loadTimeout: 100 });
    const stuck = watch(group.getMany(["a", "b"]));
    await clock.jump(50);
    const queued = group.get("c");
    await settle();
    equal(batchGetter.calls.length, 1);
    await clock.jump(50);
    equal(stuck.error.code, "LOAD_TIMEOUT");
    batchGetter.calls[1].open(echo(["c"]));
    equal(await queued, "c");
  },

  async "a key deleted while it waits for its batch is given once"() {
    const { group, batches } = recording();
    const calls = [group.get("k"), group.delete("k"), group.get("k")];
    equal(await Promise.all(calls), ["k", { unreached: [] }, "k"]);
    equal(batches, [["k"]]);
  },

  async "100 cold keys over three nodes make three origin calls"({ cluster, requests }) {
    const nodes = cluster(3, { batchGetter: echo });
    const keys = times(100, String);
    equal(await nodes[0].group.getMany(keys), keys);
    equal([loadsOf(nodes).length, requests.length], [3, 2]);
  },

  async "overlapping calls on several nodes load no key twice"({ cluster }) {
    const nodes = cluster(3, { batchGetter: echo });
    const lists = times(3, (node) => times(100, (index) => String(node * 30 + index)));
    equal(await Promise.all(nodes.map(({ group }, index) => group.getMany(lists[index]))), lists);
    equal(loadsOf(nodes).flat().sort(), times(160, String).sort());
  },

  async "more keys than one request holds are split"({ cluster, client, requests }) {
    const keys = times(10_000, String);
    const { group } = client(cluster(1, { batchGetter: echo }));
    equal(await group.getMany(keys), keys);
    equal(requests.length, 3);
  },

  ...runInEachTopology({
    async "ctx.entry sets one key's ttl and tags"({ clock, createGroup }) {
      const count = counter();
      const batchGetter = ([key], ctx) => {
        ctx.entry(key).ttl = 50;
        ctx.entry(key).tags = ["t"];
        return new Map([[key, count()]]);
      };
      const { group, key } = createGroup({ batchGetter });
      equal([await group.get(key), await group.get(key)], [1, 1]);
      await clock.jump(50);
      equal(await group.get(key), 2);
      await group.deleteTag("t");
      equal(await group.get(key), 3);
    },
  }),
};
