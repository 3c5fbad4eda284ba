import { Group } from "geecache";
import { equal, has, rejects, throws } from "../support/assert.js";
import { counter, loadsOf } from "../support/test-cluster.js";

const AWKWARD = [
  ...["a b", "a+b", "a/b", "a//b", ".", "..", "100%", "%2e", "a?b#c", "极客", "😀", "\ufeffa", "a", "\0", "a\0"],
  ...[
    "__proto__",
    "constructor",
    " a",
    "A",
    "\u00e9",
    "e\u0301",
    "\u0161",
    "\uffff",
    "\uffff\uffff",
    "\uffff[1]",
    "[1]",
  ],
  ...["x".repeat(65_536), "😀".repeat(16_384), `${"x".repeat(40)}é`],
];

export default {
  async "an awkward key reaches the getter unchanged, and has its own value"({ cluster, client }) {
    const getter = (key) => key;
    const batchGetter = (keys) => new Map(keys.map((key) => [key, key]));
    const members = cluster(2, (index) => (index === 0 ? { getter } : { batchGetter }));
    for (const group of [new Group({ getter }), new Group({ batchGetter }), client(members).group]) {
      equal(await Promise.all(AWKWARD.map((key) => group.get(key))), AWKWARD);
      equal(await group.getMany(AWKWARD), AWKWARD);
    }
    equal(await new Group({ getter }).getMany(AWKWARD), AWKWARD);
    equal(loadsOf(members).flat().sort(), [...AWKWARD].sort());
  },

  async "what is no key is refused by every method, and the group works on"({ cluster }) {
    const circular = [];
    circular.push(circular);
    const tooLong = ["x".repeat(65_537), "😀".repeat(16_385), `${"x".repeat(65_535)}😀`, ["x".repeat(65_536)]];
    const badParts = [
      [Number.NaN],
      { at: new Date(Number.NaN) },
      [() => {}],
      [new Map()],
      [new Uint8Array(1)],
      circular,
    ];
    const bad = [
      "",
      Number.NaN,
      Infinity,
      2 ** 53,
      undefined,
      null,
      true,
      Symbol(),
      "\ud800",
      `${"x".repeat(40)}\udc00`,
      /a/,
      new Error("a"),
    ];
    const [{ group: pooled, pool }] = cluster(2, { getter: counter() });
    for (const group of [new Group({ getter: counter() }), pooled]) {
      for (const key of [...bad, ...tooLong, ...badParts]) {
        const calls = [group.get(key), group.get(key, {}), group.set(key, 1), group.delete(key)];
        calls.push(group.getMany([key]), group.deleteMany([key]));
        await Promise.all(calls.map((call) => rejects(call, "INVALID_KEY")));
        throws(() => group.peek(key), "INVALID_KEY");
        throws(() => pool.owner(key), "INVALID_KEY");
      }
      equal(await group.get("k"), 1);
    }
  },

  async "a list of keys must be an array"() {
    const group = new Group({ getter: counter() });
    for (const keys of ["abc", new Set(["a"]), undefined]) {
      await rejects(group.getMany(keys), "INVALID_KEY", /must be an array/);
      await rejects(group.deleteMany(keys), "INVALID_KEY", /must be an array/);
    }
  },

  async "the order of an object key's properties does not matter"({ cluster, client }) {
    const members = cluster(3, { getter: counter() });
    for (const group of [new Group({ getter: counter() }), client(members).group]) {
      equal(await group.get({ b: [1, { y: null, x: true }], a: "1" }), 1);
      equal(await group.get({ a: "1", absent: undefined, b: [1, { x: true, y: null }] }), 1);
      await group.delete({ a: "1", b: [1, { y: null, x: true }] });
      equal(await group.get({ b: [1, { y: null, x: true }], a: "1" }), 2);
    }
    equal(loadsOf(members)[0], { a: "1", b: [1, { x: true, y: null }] });
  },

  async "keys that merely look alike have their own values"() {
    const keys = [[1], ["1"], "[1]", [[1]], { 0: 1 }, [], {}, [null], ["a", "b"], ["a,b"], ['a","b'], ["\ud800"]];
    const group = new Group({ getter: (key) => key });
    equal(await group.getMany(keys), keys);
    has(group.stats(), { loads: keys.length });
  },

  async "changing a key or a list after the call changes nothing"() {
    const group = new Group({ batchGetter: (keys) => new Map(keys.map((key) => [key, key.id])) });
    const key = { id: 1 };
    const get = group.get(key);
    key.id = 2;
    equal(await get, 1);
    const keys = ["a", "b"];
    const emptying = new Group({ getter: (each) => keys.splice(0) && each });
    equal(await emptying.getMany(keys), ["a", "b"]);
  },
};
