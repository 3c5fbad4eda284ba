import { Group } from "geecache";
import { times } from "../../support/arrays.js";
import { seeded } from "../../support/random.js";
import { equal, has, ok, rejection, rejects, same } from "../support/assert.js";
import { settle } from "../support/clock.js";
import { randomValue } from "../support/random-values.js";
import { recordRequest } from "../support/recording.js";

const getter = (key) => key;
const TRICKY = JSON.parse('{"__proto__":{"polluted":1},"constructor":{"prototype":{"polluted":1}}}');

const nested = (depth, wrap) => times(depth, String).reduce(wrap, 1);

function throwingProxy() {
  const trap = () => {
    throw new Error("trapped");
  };
  return new Proxy({}, new Proxy({}, { get: () => trap }));
}

function mangle(random, original) {
  const bytes = Array.from(new Uint8Array(original));
  for (let edits = 1 + random(3); edits > 0; edits--) {
    bytes.splice(random(bytes.length), random(3), ...times(random(3), () => [0, 1, 255, random(256)][random(4)]));
  }
  return Uint8Array.from(bytes);
}

async function isUnharmed(group) {
  equal(await group.get("unharmed"), "unharmed");
  for (const prototype of [Object.prototype, Array.prototype, Error.prototype]) equal(Object.keys(prototype), []);
}

export default {
  async "a value may nest 500 deep and no more"({ cluster, client }) {
    const values = [500, 501, 100_000].map((depth) => nested(depth, (inner) => new Set([inner])));
    const { group } = client(cluster(1, { getter: (index) => values[index] }));
    equal(await group.get("0"), values[0]);
    for (const key of ["1", "2"]) await rejects(group.get(key), "INVALID_VALUE", /500 deep/);
  },

  async "a value or key that unfolds to more than memory holds is refused"() {
    const group = new Group({ getter });
    for (const value of [new Array(2 ** 32 - 1), Array(1_000).fill("x".repeat(1 << 20))]) {
      await rejects(group.set("k", value), "INVALID_VALUE", /512 MiB/);
    }
    await rejects(group.get(nested(60, (inner) => [inner, inner])), "INVALID_KEY", /64 KiB/);
    await rejects(group.get(nested(65, (inner) => [inner])), "INVALID_KEY", /64 deep/);
  },

  async "a call with too many keys is refused before any is loaded"() {
    const group = new Group({ getter });
    for (const keys of [Array(1_000_001).fill("k"), Array(100_000).fill("x".repeat(65_536))]) {
      await rejects(group.getMany(keys), "INVALID_KEY", /1,000,000 keys/);
      await rejects(group.deleteMany(keys), "INVALID_KEY", /1,000,000 keys/);
    }
    has(group.stats(), { gets: 0 });
  },

  async "a value may have 1,000 tags of 1 KiB, and bad tags leave nothing behind"() {
    const group = new Group({ getter: (tags, ctx) => Object.assign(ctx, { tags }) && 1 });
    await group.set("k", 1, { tags: times(1_000, (index) => `${index}`.padEnd(1_024)) });
    await rejects(group.set("k", 2, { tags: times(1_001, String) }), "INVALID_VALUE", /1,000 tags/);
    await rejects(group.get(times(1_001, String)), "INVALID_VALUE", /1,000 tags/);
    for (const tag of ["", 1, null, "\ud800", "x".repeat(1_025)]) {
      const calls = [group.set("k", 2, { tags: ["k", tag] }), group.get(["k", tag]), group.deleteTag(tag)];
      await Promise.all(calls.map((call) => rejects(call, "INVALID_KEY", /tag/)));
    }
    await group.deleteMany([]);
    same(group.peek("k"), 1);
  },

  async "a request over the size limit is refused unread"(testCluster) {
    const members = testCluster.cluster(1, { getter });
    const { url, ...init } = await recordRequest(testCluster, members, (group) => group.get("k"));
    const request = new Request(url, init);
    // A browser would drop this header from a real request.
    Object.defineProperty(request, "headers", { value: new Headers({ ...init.headers, "content-length": 2 ** 30 }) });
    equal([(await members[0].pool.handle(request)).status, request.bodyUsed], [413, false]);
  },

  async "an argument that throws when it is read fails only its call"({ cluster }) {
    for (const group of [new Group({ getter }), cluster(2, { getter })[0].group]) {
      const bad = throwingProxy();
      const calls = [group.get(bad), group.get([bad]), group.get("k", bad), group.get("k", { signal: bad })];
      calls.push(
        group.getMany(["k", bad]),
        group.deleteMany(["k", bad]),
        group.set("k", { bad }),
        group.set("k", 1, bad),
      );
      for (const error of await Promise.all(calls.map(rejection))) equal(error.message, "trapped");
      await isUnharmed(group);
    }
    for (const returned of [throwingProxy(), [throwingProxy()]]) {
      equal((await rejection(new Group({ getter: () => returned }).get("k"))).message, "trapped");
    }
  },

  async "an option is read once, so it cannot change after its check"() {
    const once = (options, name, value) => {
      const answers = [value];
      return Object.defineProperty(options, name, { enumerable: true, get: () => answers.pop() ?? 1n });
    };
    const group = new Group(once({ getter }, "ttl", 1_000));
    equal(await group.get("k", once({}, "signal", new AbortController().signal)), "k");
  },

  async "accessors and codecs that use the cache meanwhile mix up no keys"() {
    const other = new Group({ getter });
    const meddle = (value) => {
      other.get("meddling");
      other.set("meddling", 1, { tags: ["meddling"] });
      other.deleteMany(["meddling"]);
      return value;
    };
    const meddling = (name, value) => Object.defineProperty({}, name, { enumerable: true, get: () => meddle(value) });
    const group = new Group({ getter: (key) => meddle(key.id ?? key), codec: { encode: meddle, decode: meddle } });
    equal(await group.get("a", meddling("context", 1)), "a");
    equal(await group.getMany(["a", meddling("id", "b"), "c"]), ["a", "b", "c"]);
    await group.set(meddling("id", "d"), "set", meddling("tags", ["t"]));
    await group.deleteMany(["a", meddling("id", "b")]);
    await group.deleteTag("meddling");
    equal(
      ["a", { id: "b" }, "c", { id: "d" }].map((key) => group.peek(key)),
      [undefined, undefined, "c", "set"],
    );
  },

  async "a getter, a codec or a listener may close its own group"() {
    for (const closer of ["getter", "encode", "decode", "onEvent"]) {
      const closing = (who) => (value) => (who === closer ? group.close() : undefined) ?? value;
      const codec = { encode: closing("encode"), decode: closing("decode") };
      const group = new Group({ getter: closing("getter"), codec, onEvent: closing("onEvent"), maxBytes: 200 });
      equal(await group.get("a"), "a");
      await group.get("b").catch(() => {});
      await settle();
      await rejects(group.get("c"), "CLOSED");
    }
  },

  async "no key, value or error from a peer pollutes a prototype"({ cluster, client }) {
    const error = Object.defineProperty(new Error("x"), "__proto__", { value: "text", enumerable: true });
    const { group } = client(cluster(1, { getter: (key) => (key === "error" ? Promise.reject(error) : key) }));
    equal(await group.get(TRICKY), TRICKY);
    await group.set("dated", { ...TRICKY, at: new Date(0) });
    equal(await group.get("dated"), { ...TRICKY, at: new Date(0) });
    same(Object.getPrototypeOf(await rejection(group.get("error"))), Error.prototype);
    await isUnharmed(group);
  },

  async "mangled requests are answered or refused"(testCluster) {
    const random = seeded(2);
    const members = testCluster.cluster(1, { getter });
    const value = { ...TRICKY, parts: [new Date(0), 1n, Uint8Array.of(1)] };
    const statuses = new Set();
    for (const work of [
      (g) => g.getMany(["a", ["b"]]),
      (g) => g.deleteTag("t"),
      (g) => g.set("k", value, { tags: ["t"] }),
    ]) {
      const { url, body, ...init } = await recordRequest(testCluster, members, work);
      const send = async () => {
        const response = await members[0].pool.handle(new Request(url, { ...init, body: mangle(random, body) }));
        await response.arrayBuffer();
        statuses.add(response.status);
      };
      await Promise.all(times(300, send));
    }
    equal([...statuses].sort(), [200, 400]);
    await isUnharmed(members[0].group);
  },

  async "mangled answers settle every get"({ cluster, client }) {
    const random = seeded(3);
    const members = cluster(1, { getter: (key) => (key % 5 ? [TRICKY, randomValue(random)] : Promise.reject(TRICKY)) });
    members[0].intercept = async (_, pass) => new Response(mangle(random, await (await pass()).arrayBuffer()));
    const groups = times(300, () => client(members, { getter }).group);
    const outcomes = await Promise.allSettled(groups.map((group, index) => group.get(String(index))));
    for (const { reason } of outcomes) ok(!(reason instanceof WebAssembly.RuntimeError));
    ok(outcomes.filter(({ value }, index) => value === String(index)).length > 100, "most fall back on the getter");
    await isUnharmed(new Group({ getter }));
  },
};
