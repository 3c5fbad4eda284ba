import { Group, memoize } from "geecache";
import { times } from "../../support/arrays.js";
import { gatedGetter } from "../../support/gates.js";
import { equal, ok, rejection, rejects, same, throws } from "../support/assert.js";
import { settle } from "../support/clock.js";
import { counter } from "../support/test-cluster.js";

export default {
  async "concurrent and later calls with equal arguments share one call"() {
    const next = counter();
    const memoized = memoize(async (...args) => ({ args, count: next() }));
    const results = await Promise.all(times(10, () => memoized("a", { x: 1, y: 2 })));
    equal(results[0], { args: ["a", { x: 1, y: 2 }], count: 1 });
    for (const result of [...results, await memoized("a", { y: 2, x: 1 })]) same(result, results[0]);
  },

  async "each argument list has its own entry, and the function receives it unchanged"() {
    const strings = [
      "",
      "1",
      "null",
      "a,b",
      'a","b',
      "\\",
      "\n",
      "é",
      "用户",
      "😀",
      "\ud800",
      "\uffff",
      "x".repeat(2_000),
    ];
    const parts = [...strings, 1, -1.5, 1e21, 1n, null, true, [1], new Date(1)];
    const argumentLists = [
      [],
      ["a", "b"],
      [undefined, 1],
      [null, 1],
      times(20, Number),
      ...parts.map((part) => [part]),
    ];
    const calls = [];
    const memoized = memoize((...args) => calls.push(args) - 1);
    for (const [index, args] of [...argumentLists.entries(), ...argumentLists.entries()])
      same(await memoized(...args), index);
    equal(calls, argumentLists);
  },

  async "a peer decodes an array of primitives as JSON does"({ client, cluster }) {
    const [member] = cluster(1, { getter: (key) => key });
    const { group } = client([member]);
    for (const key of [["a"], ["a", 1, null, false], ["é"], ['"'], ["\u007f\u2028"], ["x".repeat(40)], [1e21], [-0]])
      equal(await group.get(key), JSON.parse(JSON.stringify(key)));
    equal(await memoize((part) => part)(-0), 0);
  },

  async "trailing undefined arguments do not count"() {
    const memoized = memoize(counter());
    equal([await memoized(1), await memoized(1, undefined), await memoized(undefined), await memoized()], [1, 1, 2, 2]);
    await memoized.delete(1, undefined, undefined);
    same(await memoized(1), 3);
  },

  async "delete removes one result, and group is the Group that holds them"() {
    const memoized = memoize(counter());
    equal([await memoized("a", 1), await memoized("b", 1)], [1, 2]);
    equal(await memoized.delete("a", 1), { unreached: [] });
    equal([await memoized("a", 1), await memoized("b", 1)], [3, 2]);
    ok(memoized.group instanceof Group);
    same(memoized.group.peek(["b", 1]), 2);
    memoized.group.close();
    await rejects(memoized("a", 1), "CLOSED");
  },

  async "a result that a delete overtakes is not stored"() {
    const getter = gatedGetter();
    const memoized = memoize(getter);
    const result = memoized("a");
    await memoized.delete("a");
    getter.calls[0].open("old");
    same(await result, "old");
    same(memoized.group.peek(["a"]), undefined);
  },

  async "an error is shared and not cached"() {
    const getter = gatedGetter();
    const memoized = memoize(getter);
    const error = new Error("failed");
    const errors = Promise.all(times(2, () => rejection(memoized("a"))));
    getter.calls[0].fail(error);
    for (const actual of await errors) same(actual, error);
    const result = memoized("a");
    await settle();
    getter.calls[1].open("value");
    same(await result, "value");
  },

  async "the options are those of the group"({ clock }) {
    const next = counter();
    const memoized = memoize(() => [next()], { ttl: "1s", jitter: 0, mutable: true });
    (await memoized()).push("own copy");
    equal(await memoized(), [1]);
    await clock.jump(1_001);
    equal(await memoized(), [2]);
  },

  async "members and clients share results and deletes"({ cluster, client }) {
    const members = cluster(3, null);
    const next = counter();
    const functions = [...members, client(members, null)].map(({ pool }) =>
      memoize((id, date) => [id, date, next()], { name: "find", pool }),
    );
    const callAll = () => Promise.all(functions.map((memoized) => memoized(7, new Date(0))));
    for (const [index, memoized] of functions.entries()) {
      for (const [id, date, count] of await callAll()) equal([id, date.getTime(), count], [7, 0, index + 1]);
      await memoized.delete(7, new Date(0));
    }
  },

  "it keeps the name and length of the function"() {
    const { name, length } = memoize(function findOrders(_userId, _limit) {});
    equal([name, length], ["findOrders", 2]);
  },

  async "bad input is refused"() {
    throws(() => memoize(), "INVALID_OPTION", /first argument of memoize must be a function/);
    throws(() => memoize(counter(), null), "INVALID_OPTION", /options of memoize must be an object/);
    throws(() => memoize(counter(), { getter() {} }), "INVALID_OPTION", /memoize has no option "getter"/);
    throws(() => memoize(counter(), { ttl: "soon" }), "INVALID_OPTION", /ttl/);
    const memoized = memoize(counter());
    for (const argument of [() => {}, Symbol(), Number.NaN, new Map(), "x".repeat(70_000)]) {
      await rejects(memoized("a", argument), "INVALID_KEY");
      await rejects(memoized.delete("a", argument), "INVALID_KEY");
    }
  },
};
