import { Group } from "geecache";
import { times } from "../../support/arrays.js";
import { seeded } from "../../support/random.js";
import { equal, has, ok, rejection, rejects, same } from "../support/assert.js";
import { randomValue, TYPES } from "../support/random-values.js";
import { counter, loadsOf } from "../support/test-cluster.js";

class Price {
  constructor(cents) {
    this.cents = cents;
  }
}

/** Each value as a miss, a hit, a peek, a peer, a hot copy and a set from another node give it. */
async function everyWay({ cluster, client }, values, options = {}) {
  const [owner] = cluster(1, { ...options, getter: (index) => values[index] });
  const { group } = client([owner], { ...options, hotCopyTtl: 60_000 });
  const keys = values.map((_, index) => String(index));
  const ways = [await owner.group.getMany(keys), await owner.group.getMany(keys)];
  ways.push(keys.map((key) => owner.group.peek(key)));
  for (let round = 0; round < 3; round++) ways.push(await group.getMany(keys));
  ok(group.stats().hotHits > 0);
  await Promise.all(keys.map((key) => group.set(`set ${key}`, values[key])));
  ways.push(await owner.group.getMany(keys.map((key) => `set ${key}`)));
  equal(loadsOf([owner]).length, values.length);
  return ways;
}

async function roundTrip(testCluster, values, options, expected = values) {
  for (const way of await everyWay(testCluster, values, options)) {
    for (const [index, value] of way.entries()) equal(value, expected[index], `value ${index}`);
  }
}

function refuses(value, pattern, options) {
  const group = new Group({ getter: () => value, ...options });
  return Promise.all(
    [group.get("k"), group.set("other", value)].map((call) => rejects(call, "INVALID_VALUE", pattern)),
  );
}

const mutable = () => ({
  list: [{ n: 1 }],
  at: new Date(0),
  map: new Map([["a", new Set([1])]]),
  bytes: Uint8Array.of(1),
});

export default {
  "empty and false values are cached like any other": (testCluster) =>
    roundTrip(testCluster, [0, false, "", null, new Uint8Array(0), [], {}]),

  "a value has the same types wherever it comes from": (testCluster) =>
    roundTrip(testCluster, [
      { at: new Date(0), n: 1n, absent: undefined, numbers: [Number.NaN, -0, -Infinity] },
      ...[mutable(), new Date(Number.NaN), "\ufeffa", "\ud800", ["Date", 0], new Uint16Array([1, 2, 3]).subarray(1)],
      ...[Object.assign(Object.create(null), { a: 1 }), JSON.parse('{"__proto__":{"a":1},"toJSON":1}')],
    ]),

  async "a thousand random values survive every trip"(testCluster) {
    const random = seeded(1);
    const values = times(1_000, () => randomValue(random) ?? null);
    for (const mutable of [false, true]) await roundTrip(testCluster, values, { types: TYPES, mutable });
    same({}.polluted, undefined);
  },

  async "nothing that a caller or the getter does to a value reaches anyone else"({ cluster, client }) {
    let returned;
    const getter = () => {
      returned = mutable();
      return returned;
    };
    const spoil = (value) => {
      for (const mutate of [() => value.at.setTime(5), () => value.map.get("a").add(2), () => value.map.set("b", 1)]) {
        Promise.try(mutate).catch(() => {});
      }
      value.bytes[0] = 9;
      Reflect.set(value.list[0], "n", 2);
      Reflect.set(value.list, 1, 2);
      Reflect.set(value, "extra", 1);
    };
    for (const group of [new Group({ getter }), client(cluster(1, { getter })).group]) {
      const [, second] = await Promise.all([group.get("k").then(spoil), group.get("k")]);
      spoil(returned);
      ok(returned.extra === 1, "the getter's own object is not frozen");
      equal(second, mutable());
      const twice = await group.getMany(["k", "k"]);
      spoil(twice[0]);
      equal([twice[1], await group.get("k")], [mutable(), mutable()]);
      const given = mutable();
      const setting = group.set("set", given);
      spoil(given);
      await setting;
      equal(await group.get("set"), mutable());
    }
  },

  async "plain data is frozen all the way down, and shared between hits"(testCluster) {
    const ways = await everyWay(testCluster, [{ rows: [{ id: 1 }] }]);
    for (const [value] of ways) ok([value, value.rows, value.rows[0]].every(Object.isFrozen));
    same(ways[0][0], ways[1][0]);
  },

  async "a getter may reuse one object for every key"() {
    const row = {};
    const group = new Group({ getter: (key) => Object.assign(row, { key }) });
    equal(await group.getMany(["a", "b"]), [{ key: "a" }, { key: "b" }]);
  },

  async "what is not data is refused by path and type, with the fix"() {
    const circular = { next: {} };
    circular.next.back = circular;
    await refuses(
      { rows: [1, { price: new Price(1) }] },
      /value\.rows\[1\]\.price is an instance of Price.*types: \{ Price \}/,
    );
    await refuses({ run() {} }, /value\.run is a function.*codec/);
    await refuses(circular, /value\.next\.back is a cycle.*codec/);
    await refuses(new Map([["a", Symbol()]]), /Map entry 0.* is a symbol/);
    class Rows extends Array {}
    class Moment extends Date {}
    for (const value of [
      new (class Failure extends Error {})(),
      new WeakMap(),
      new Rows(),
      new Moment(),
      Object(1),
      new Response(),
    ]) {
      await refuses(value, new RegExp(`instance of ${value.constructor.name}`));
    }
  },

  async "a cycle is refused on its first turn, but a part may appear twice"() {
    const reads = counter();
    const looped = Object.defineProperty({}, "self", { enumerable: true, get: () => reads() && looped });
    await rejects(new Group({ getter: () => looped }).get("k"), "INVALID_VALUE", /value\.self is a cycle/);
    equal(reads(), 2);
    const part = { id: [1] };
    const value = [[[part]], part, { part }];
    equal(await new Group({ getter: () => value }).get("k"), value);
  },

  async "a value that the owner refuses is refused to the asker too"({ cluster, client }) {
    const { group } = client(cluster(1, { getter: () => ({ price: new Price(1) }) }));
    await rejects(group.get("k"), "INVALID_VALUE", /value\.price/);
  },

  async "a refused set leaves the old value"() {
    const group = new Group({ getter: () => "old" });
    await group.get("k");
    await rejects(group.set("k", new Price(1)), "INVALID_VALUE");
    equal(group.peek("k"), "old");
  },

  async 'the "bytes" codec gives each caller its own Uint8Array'(testCluster) {
    const values = [Uint8Array.of(0, 1, 2).subarray(1), Uint8Array.of(1, 2).buffer, null];
    await roundTrip(testCluster, values, { codec: "bytes" }, [Uint8Array.of(1, 2), Uint8Array.of(1, 2), null]);
    await refuses("text", /"bytes" codec/, { codec: "bytes" });
  },

  async 'the "text" codec takes only strings'(testCluster) {
    await roundTrip(testCluster, ["", "\ufeff极客😀", null], { codec: "text" });
    for (const value of [1, "\ud800"]) await refuses(value, /"text" codec/, { codec: "text" });
  },

  async 'the "json" codec gives the JSON shape, on a miss as well'(testCluster) {
    const values = [{ at: new Date(0), price: new Price(1), absent: undefined, n: Number.NaN }, "1", new Date(0)];
    await roundTrip(testCluster, values, { codec: "json" }, JSON.parse(JSON.stringify(values)));
    for (const lossy of [new Map([[1, 2]]), new Set([1]), new Response(), /a/]) {
      await refuses({ empty: {}, rows: [lossy] }, /value\.rows\[0\] is an instance of .*"json"/, { codec: "json" });
    }
    await refuses({ rows: [{ id: 1n }] }, /value\.rows\[0\]\.id is a bigint.*remove codec/, { codec: "json" });
    for (const value of [1n, () => {}]) await refuses(value, /"json" codec/, { codec: "json" });
  },

  "a codec over strings carries instances": (testCluster) =>
    roundTrip(testCluster, [new Price(5), null], {
      codec: { encode: ({ cents }) => String(cents), decode: (text) => new Price(Number(text)) },
    }),

  async "a codec over bytes decodes a copy for each caller"(testCluster) {
    const decode = (bytes) => new Price(bytes[0]++);
    await roundTrip(testCluster, [new Price(5)], { codec: { encode: ({ cents }) => Uint8Array.of(cents), decode } });
  },

  async "a codec's errors reject the get"() {
    const error = new Error("cannot");
    const fail = () => {
      throw error;
    };
    for (const codec of [
      { encode: fail, decode: String },
      { encode: String, decode: fail },
    ]) {
      const group = new Group({ getter: () => 1, codec });
      for (let round = 0; round < 2; round++) same(await rejection(group.get("k")), error);
      same(await rejection(group.getMany(["k", "other"])), error);
    }
    await refuses(1, /codec.encode must return.*not Promise/, { codec: { encode: async () => "", decode: String } });
  },

  async "a value too big for maxBytes is returned, not stored, and evicts nothing"() {
    const group = new Group({ getter: (size) => "x".repeat(size), maxBytes: 10_000 });
    await group.get("10");
    equal((await group.get("20000")).length, 20_000);
    has(group.stats(), { entries: 1, evictions: 0 });
    await group.set("10", "y".repeat(20_000));
    same(group.peek("10"), undefined);
  },
};
