// Classes and built-in types in keys, values and errors.

import { Group } from "geecache";
import { times } from "../../support/arrays.js";
import { seeded } from "../../support/random.js";
import { equal, has, matches, ok, rejection, rejects, same, show, throws } from "../support/assert.js";
import { settle } from "../support/clock.js";
import { Money, randomKey, TYPES, User } from "../support/random-values.js";
import { counter, loadsOf } from "../support/test-cluster.js";

class HttpError extends Error {
  constructor(status) {
    super(`status ${status}`);
    this.status = status;
  }

  getStatus() {
    return this.status;
  }
}

class NotFoundError extends HttpError {}

/** The identity of a key by the rules of docs/api.md, written without the cache's encoding. */
function getIdentity(key, isNested = false) {
  const isText = key instanceof URL || key instanceof Money || String(key?.[Symbol.toStringTag]).startsWith("Temporal");
  if (!isNested && (isText || typeof key !== "object")) return `text ${key}`;
  if (typeof key !== "object" || key === null || isText || key instanceof Date) return show(key === 0 ? 0 : key);
  const entries = Array.isArray(key)
    ? [...key.entries()]
    : Object.entries(key)
        .filter(([, field]) => field !== undefined)
        .sort(([a], [b]) => (a < b ? -1 : 1));
  return `${key.constructor.name}(${entries.map(([name, part]) => `${show(name)}:${getIdentity(part, true)}`)})`;
}

export default {
  async "a number, a bigint and their decimal string name one entry"() {
    const group = new Group({ getter: counter() });
    for (const number of [0, 7, 42, 1_000, 2 ** 31 - 1, 2 ** 31, -1, Number.MAX_SAFE_INTEGER]) {
      const value = await group.get(number);
      equal(await group.getMany([`${number}`, BigInt(number)]), [value, value]);
      same(group.peek(number), value);
      await group.delete(number);
      equal(await group.get(`${number}`), value + 1);
    }
    equal(await group.get(1.5), await group.get("1.5"));
    equal(await group.get(-0), await group.get("0"));
  },

  async "the getter receives the first caller's type, on whichever node it runs"({ cluster, client, clock }) {
    const keys = [1, 2n, "3", 4.5, new URL("a:5"), new Money(6), new Date(7), new User("8"), ["9", undefined, 1n]];
    const batchGetter = (keys) => new Map(keys.map((key) => [key, show(key)]));
    for (const options of [{ getter: show }, { getter: show, maxConcurrentLoads: 1 }, { batchGetter }]) {
      const members = cluster(2, { ...options, types: TYPES });
      const fallback = client(members, { ...options, types: TYPES });
      for (const group of [new Group({ ...options, types: TYPES }), members[0].group, fallback.group]) {
        equal(await Promise.all(keys.map((key) => group.get(key))), keys.map(show));
        await group.clear();
      }
      for (const member of members) member.kill();
      equal(await clock.until(fallback.group.getMany(keys)), keys.map(show));
    }
  },

  async "two random keys name one entry exactly when they are equal, and the getter gets an equal key"({
    cluster,
    client,
  }) {
    const random = seeded(12);
    const keys = times(3_000, () => randomKey(random));
    const members = cluster(3, { getter: (key) => getIdentity(key), types: TYPES });
    const identities = keys.map((key) => getIdentity(key));
    equal(await client(members, { types: TYPES }).group.getMany(keys), identities);
    equal(loadsOf(members).length, new Set(identities).size);
    ok(new Set(identities).size > 500 && new Set(identities).size < 2_500);
    same(members[0].pool.owner(new Money(5)), members[0].pool.owner("5"));
  },

  async "a batch's Map and ctx.entry match keys in any of their forms"() {
    const batchGetter = (_, ctx) => {
      ctx.entry("1").tags = ["tag"];
      return new Map([
        [1n, "one"],
        [2, "two"],
        [{ since: new Date(0) }, "three"],
      ]);
    };
    const group = new Group({ batchGetter });
    equal(await group.getMany([1, "2", { since: new Date(0) }]), ["one", "two", "three"]);
    await group.deleteTag("tag");
    has(group.stats(), { entries: 2 });
  },

  async "a refusal names the group, the path, the class and the fix"() {
    const group = new Group({ name: "users", getter: () => ({ rows: [new User("a")], price: new Money(1) }) });
    const error = await rejection(group.get("k"));
    equal(
      error.message,
      'group "users": value.rows[0] is an instance of User; add types: { User } to the group\'s options',
    );
    ok(error.group === "users" && error.stack.includes(error.message));
    await rejects(
      group.get({ by: [new Money(1)] }),
      "INVALID_KEY",
      /^group "users": key\.by\[0\].*Money: \{ class: Money, encode/,
    );
    await rejects(group.get(2 ** 53), "INVALID_KEY", /not a safe integer; use a bigint/);
    const withFunction = Object.assign(new User("a"), { run() {} });
    await rejects(
      new Group({ getter: String, types: TYPES }).set("k", withFunction),
      "INVALID_VALUE",
      /value\.run.*class: User, encode/,
    );
  },

  async "every CacheError names its group, once"({ clock, cluster, client }) {
    const members = cluster(1, {
      getter: (key) => (key === "hang" ? new Promise(() => {}) : Symbol()),
      loadTimeout: 100,
    });
    const { group } = client(members);
    const outer = new Group({ name: "outer", getter: (key) => group.get(key) });
    const calls = [outer.get("hang"), outer.get("bad"), group.get(""), group.getMany([null]), group.set("k", Symbol())];
    calls.push(group.delete(""), group.deleteMany(1), group.deleteTag(1), group.clear("key"), group.get("k", 1));
    for (const { message } of await clock.until(Promise.all(calls.map(rejection))))
      matches(message, /^group "g": (?!group)/);
    throws(() => group.peek(null), "INVALID_KEY", /^group "g": /);
    throws(() => new Group({ name: "g" }), "INVALID_OPTION", /^group "g": /);
  },

  async "a class whose state is not in its fields needs encode and decode"() {
    class Tags extends Set {}
    class Denied extends Error {
      #reason;
      getReason = () => this.#reason;
    }
    for (const types of [{ Money }, { Tags }, { Denied }]) {
      throws(() => new Group({ getter: String, types }), "INVALID_OPTION", /encode: .*decode: /);
    }
    for (const types of [[User], { User: 1 }, { User: () => {} }, { User: { class: User, encode: String } }]) {
      throws(() => new Group({ getter: String, types }), "INVALID_OPTION");
    }
  },

  async "an instance whose enumerable fields do not show its state is refused"() {
    const [ids, symbol] = [new WeakMap(), Symbol()];
    class Id {
      constructor(id) {
        ids.set(this, id);
      }

      get id() {
        return ids.get(this);
      }
    }
    const group = new Group({ getter: String, types: { Id, User } });
    const hiddenKeys = [
      Object.assign(new User("a"), { [symbol]: 1 }),
      Object.defineProperty(new User("a"), "id", { value: 1 }),
    ];
    for (const key of [new Id(1), ...hiddenKeys])
      await rejects(group.get(key), "INVALID_KEY", /not in its enumerable fields.*encode/);
    await rejects(group.set("k", [new Id(1)]), "INVALID_VALUE", /value\[0\] is an instance of Id.*encode/);
  },

  async "a registered subclass of Array is a key of its class"() {
    class Path extends Array {}
    const types = { Path: { class: Path, encode: (path) => [...path], decode: (parts) => Path.from(parts) } };
    equal(await new Group({ getter: show, types }).getMany([Path.of("a"), ["a"]]), ['Path["a"]', 'Array["a"]']);
  },

  async "an error keeps the status of a Response, the code of an instance and the plain parts of an array"({
    cluster,
    client,
  }) {
    const cause = Object.assign(new User("secret"), { code: "E_CAUSE" });
    const fields = {
      response: new Response("", { status: 404 }),
      issues: [{ path: "a", check() {} }, () => {}, { path: "b" }],
    };
    const thrown = { error: Object.assign(new Error("", { cause }), fields), response: fields.response };
    const { group } = client(cluster(1, { getter: (key) => Promise.reject(thrown[key]) }));
    const error = await rejection(group.get("error"));
    equal(
      [error.response.status, error.cause, error.issues],
      [404, { code: "E_CAUSE" }, [{ path: "a" }, undefined, { path: "b" }]],
    );
    equal((await rejection(group.get("response"))).status, 404);
  },

  async "each caller gets its own instance, unless the class is immutable"() {
    const decodeCount = counter();
    const types = { User, Money: { ...TYPES.Money, decode: (text) => decodeCount() && new Money(Number(text)) } };
    const values = { user: [new User({ roles: [] }), new URL("a:b"), /a/g], price: [{ total: new Money(5) }] };
    const group = new Group({ getter: (key) => values[key], types });
    const [[user, url, pattern], second] = await group.getMany(["user", "user"]);
    user.name.roles.push("admin");
    url.hash = "x";
    pattern.test("a");
    equal([second, await group.get("user"), second[2].lastIndex], [values.user, values.user, 0]);
    same(await group.get("price"), await group.get("price"));
    equal(decodeCount(), 2);
  },

  async "a node that lacks a class loads the key itself, and never sees a wrong one"({ cluster }) {
    const [plain, typed] = cluster(2, (index) =>
      index === 0 ? { getter: () => "plain" } : { getter: () => new User("a"), types: TYPES },
    );
    equal(await plain.group.get(typed.key), "plain");
    const key = times(50, (index) => new User(index)).find((user) => typed.pool.owner(user) === plain.url);
    equal(await typed.group.get(key), new User("a"));
    const textKey = times(50, (index) => new Money(index)).find((money) => typed.pool.owner(money) === plain.url);
    equal(await typed.group.get(textKey), new User("a"));
    equal(plain.loads, [typed.key]);
    await typed.group.set(plain.key, new User("set"));
    equal(await plain.group.get(plain.key), "plain");
  },

  async "Dates, Maps and Sets are shared and read-only, and say how to copy them"() {
    const group = new Group({ getter: () => [new Date(0), new Map([[1, 2]]), new Set([1])] });
    const [date, map, set] = await group.get("k");
    same(await group.get("k"), await group.get("k"));
    const mutations = [
      () => date.setUTCHours(1),
      () => map.set(1, 3),
      () => map.clear(),
      () => set.add(2),
      () => set.delete(1),
    ];
    for (const mutate of mutations) {
      const error = await rejection(Promise.try(mutate));
      ok(error instanceof TypeError);
      matches(error.message, /copy it with new (Date|Map|Set)\(value\).*mutable: true/);
    }
    ok([date, map, set].every(Object.isFrozen));
    equal(await group.get("k"), [new Date(0), new Map([[1, 2]]), new Set([1])]);
  },

  async "with mutable, each caller may change its own copy"({ cluster, client }) {
    const getter = () => ({
      rows: [{ at: new Date(0), total: new Money(1) }],
      map: new Map([[1, new Set()]]),
      bytes: new Uint8Array(1),
    });
    const options = { mutable: true, types: TYPES };
    for (const group of [
      new Group({ getter, ...options }),
      client(cluster(1, { getter, types: TYPES }), options).group,
    ]) {
      for (const value of [...(await group.getMany(["k", "k"])), await group.get("k"), await group.get("k")]) {
        equal(value, getter());
        value.rows[0].at.setTime(5);
        value.rows[0].total = value.rows.push(1);
        value.map.get(1).add(1);
        value.bytes[0] = value.map.clear() ?? 1;
      }
    }
  },

  async "an error from a peer keeps its class, its causes and its nested fields"({ cluster, client }) {
    const response = {
      status: 404,
      data: { ids: [1n] },
      socket: new WeakMap(),
      body: "x".repeat(100_000),
      at: new Date(0),
    };
    const cause = new AggregateError(
      [Object.assign(new RangeError("inner"), { code: "E_INNER", retry() {} })],
      "middle",
    );
    const error = Object.assign(new NotFoundError(404), { response, cause });
    response.error = error;
    const members = cluster(1, { getter: () => Promise.reject(error), types: { HttpError, NotFoundError } });
    for (const [types, Expected] of [
      [{ NotFoundError }, NotFoundError],
      [{}, Error],
    ]) {
      const copy = await rejection(client(members, { types }).group.get(Expected.name));
      same(copy.constructor, Expected);
      has(copy, {
        message: "status 404",
        status: 404,
        response: { status: 404, data: { ids: [1n] }, at: new Date(0) },
      });
      ok(copy.cause instanceof AggregateError && copy.cause.errors[0] instanceof RangeError);
      equal([copy.cause.message, { ...copy.cause.errors[0] }], ["middle", { code: "E_INNER" }]);
    }
  },

  async "an error of an unregistered class arrives as its nearest registered one"({ cluster, client }) {
    const types = { HttpError };
    const members = cluster(1, { getter: () => Promise.reject(new NotFoundError(404)), types });
    equal((await rejection(client(members, { types }).group.get("k"))).getStatus(), 404);
  },

  async "an error's own decode may use the cache"({ cluster, client }) {
    const other = new Group({ getter: String });
    await other.get("k");
    const decode = (status) => Object.assign(new HttpError(status), { seen: other.peek("k") });
    const types = { HttpError: { class: HttpError, encode: ({ status }) => status, decode } };
    const members = cluster(1, { getter: () => Promise.reject(new HttpError(410)), types });
    has(await rejection(client(members, { types }).group.get("k")), { status: 410, seen: "k" });
    await settle();
    same(other.peek("k"), "k");
  },
};
