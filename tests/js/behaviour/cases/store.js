import { Store } from "geecache";
import { times } from "../../support/arrays.js";
import { gatedGetter, watch } from "../../support/gates.js";
import { equal, has, ok, rejection, rejects, same, throws } from "../support/assert.js";
import { settle } from "../support/clock.js";
import { counter } from "../support/test-cluster.js";

const createStore = ({ pool }, options) => new Store({ name: "s", pool, ...options });

/** Each returns the `store` under test, one of its keys, and `stores`: every node's view of it, that one included. */
const TOPOLOGIES = {
  alone(_, options) {
    const store = new Store({ ...options });
    return { store, stores: [store], key: "k" };
  },

  "on the owner"({ cluster }, options) {
    const members = cluster(3, null);
    const stores = members.map((member) => createStore(member, options));
    return { store: stores[0], stores, key: members[0].key };
  },

  "owned by another member"({ cluster }, options) {
    const members = cluster(3, null);
    const stores = members.map((member) => createStore(member, options));
    return { store: stores[0], stores, key: members[1].key };
  },

  "on a client"({ cluster, client }, options) {
    const members = cluster(2, null);
    const stores = [client(members, null), ...members].map((node) => createStore(node, options));
    return { store: stores[0], stores, key: members[0].key };
  },
};

const INVALIDATIONS = {
  delete: (store, key) => store.delete(key),
  deleteMany: (store, key) => store.deleteMany(["other", key]),
  deleteTag: (store) => store.deleteTag("t"),
  "deleteTag of an array": (store) => store.deleteTag(["other", "t"]),
  clear: (store) => store.clear(),
};

async function expectOnAll(stores, key, expected, note) {
  for (const store of stores) equal(await store.get(key), expected, note);
}

function failIfCalled() {
  throw new Error("the getter must not be called");
}

const CASES = {
  async "a key that was never set is absent"(open) {
    const { store, key } = open();
    equal([await store.get(key), await store.has(key), store.peek(key)], [undefined, false, undefined]);
    equal(await store.getMany([key, "other"]), [undefined, undefined]);
    equal(await store.getMany([]), []);
  },

  async "every node reads the latest set"(open) {
    const { store, stores, key } = open();
    for (const value of ["text", { list: [1n] }, null, 0, false, ""]) {
      equal(await store.set(key, value), { unreached: [] });
      await expectOnAll([...stores, ...stores], key, value);
      same(await store.has(key), true);
    }
  },

  async "a set directly after another node's write is stored"(open) {
    const { store, stores, key } = open();
    for (const [index, other] of stores.entries()) {
      await other.delete(key);
      await store.set(key, index);
      await expectOnAll(stores, key, index);
      await other.set(key, "other");
      await expectOnAll(stores, key, "other");
    }
  },

  async "racing sets leave one of their values"(open) {
    const { stores, key } = open();
    for (let round = 0; round < 5; round++) {
      const values = stores.map((_, index) => `${round}:${index}`);
      await Promise.all(stores.map((store, index) => store.set(key, values[index])));
      const value = await stores[0].get(key);
      ok(values.includes(value), `expected one of ${values}, got ${value}`);
      await expectOnAll(stores, key, value);
    }
  },

  async "of one node's sets in one tick, the last wins"(open) {
    const { store, stores, key } = open();
    await Promise.all(times(5, (index) => store.set(key, index)));
    await expectOnAll(stores, key, 4);
    await Promise.all([store.delete(key), store.set(key, "set last")]);
    await expectOnAll(stores, key, "set last");
    await Promise.all([store.set(key, "deleted"), store.delete(key)]);
    await expectOnAll(stores, key, undefined);
  },

  async "setMany takes any iterable, and getMany keeps the order of keys"(open) {
    const { store, stores } = open();
    const keys = times(20, (index) => `k${index}`);
    await store.setMany(new Map(keys.map((key) => [key, key])));
    for (const reader of stores) equal(await reader.getMany(["absent", ...keys, "k0"]), [undefined, ...keys, "k0"]);
    await store.setMany([
      ["k0", "tagged", { tags: ["t"] }],
      ["k1", "untagged"],
    ]);
    await store.deleteTag("t");
    equal(await store.getMany(["k0", "k1"]), [undefined, "untagged"]);
    equal(await store.setMany([]), { unreached: [] });
  },

  async "an entry expires after its own ttl, or else the store's"(open, { clock }) {
    const { store, stores, key } = open({ ttl: 1_000, jitter: 0 });
    await store.set(key, "default");
    await store.set("set", "own", { ttl: "3s" });
    await store.getOrLoad("option", () => "own", { ttl: 3_000 });
    await store.getOrLoad("ctx", (_, ctx) => Object.assign(ctx, { ttl: 3_000 }) && "own");
    const keys = [key, "set", "option", "ctx"];
    for (const expected of [["default", "own", "own", "own"], [undefined, "own", "own", "own"], times(4, () => {})]) {
      for (const reader of stores) equal(await reader.getMany(keys), expected);
      await clock.pass(1_600, 200);
    }
  },

  async "each invalidation removes the entry on every node"(open) {
    const { store, stores, key } = open();
    for (const [name, invalidate] of Object.entries(INVALIDATIONS)) {
      for (const write of [
        (...args) => store.set(key, 1, ...args),
        (...args) => store.getOrLoad(key, () => 1, ...args),
      ]) {
        await write({ tags: ["t"] });
        await expectOnAll([...stores, ...stores], key, 1, name);
        equal(await invalidate(store, key), { unreached: [] });
        await expectOnAll(stores, key, undefined, name);
      }
    }
  },

  async "concurrent getOrLoad calls run one getter"(open) {
    const { stores, key } = open();
    const getter = gatedGetter();
    const results = Promise.all(stores.flatMap((store) => times(3, () => store.getOrLoad(key, getter))));
    await settle();
    equal(
      getter.calls.map((call) => call.key),
      [key],
    );
    getter.calls[0].open("value");
    for (const result of await results) same(result, "value");
    for (const store of stores) same(await store.getOrLoad(key, failIfCalled), "value");
    await expectOnAll(stores, key, "value");
  },

  async "getOrLoad runs its getter although a get of the key is in progress"(open) {
    const { store, key } = open();
    const [, loaded] = await Promise.all([store.get(key), store.getOrLoad(key, () => "value"), store.has(key)]);
    same(loaded, "value");
  },

  async "get does not wait for a load"(open) {
    const { store, stores, key } = open();
    const getter = gatedGetter();
    const result = store.getOrLoad(key, getter);
    await settle();
    const reads = watch(Promise.all(stores.map((reader) => reader.has(key))));
    await settle();
    has(reads, { state: "fulfilled", value: stores.map(() => false) });
    getter.calls[0].open("value");
    await result;
  },

  async "an invalidation or a set during a load wins"(open) {
    const { store, stores, key } = open();
    const writes = { ...INVALIDATIONS, set: (writer) => writer.set(key, "new") };
    for (const [name, write] of Object.entries(writes)) {
      for (const writer of stores) {
        const getter = gatedGetter();
        const result = store.getOrLoad(key, getter, { tags: ["t"] });
        await settle();
        await write(writer, key);
        getter.calls[0].open("old");
        same(await result, "old", name);
        await expectOnAll(stores, key, name === "set" ? "new" : undefined, name);
        await store.delete(key);
      }
    }
  },

  async "a getter's error is shared and not cached"(open) {
    const { store, stores, key } = open();
    const getter = gatedGetter();
    const errors = Promise.all([store, ...stores].map((caller) => rejection(caller.getOrLoad(key, getter))));
    await settle();
    getter.calls[0].fail(Object.assign(new RangeError("failed"), { status: 503 }));
    for (const error of await errors) has(error, { name: "RangeError", message: "failed", status: 503 });
    same(getter.calls.length, 1);
    same(await store.getOrLoad(key, () => "value"), "value");
  },

  async "a getter's undefined is not stored"(open) {
    const { store, key } = open();
    same(await store.getOrLoad(key, () => {}), undefined);
    same(await store.getOrLoad(key, counter()), 1);
  },

  async "an abort rejects only its own caller"(open) {
    const { store, stores, key } = open();
    const controller = new AbortController();
    const getter = gatedGetter();
    const aborted = rejection(store.getOrLoad(key, getter, { signal: controller.signal }));
    await settle();
    const { signal } = getter.calls[0].ctx;
    signal.addEventListener("abort", () => getter.calls[0].fail(signal.reason));
    const results = Promise.all(stores.map((caller) => caller.getOrLoad(key, getter)));
    await settle();
    controller.abort("reason");
    same(await aborted, "reason");
    await settle();
    getter.calls.at(-1).open("value");
    for (const result of await results) same(result, "value");
  },

  async "takeovers do not extend loadTimeout"(open, { clock }) {
    const { store, key } = open({ loadTimeout: 1_000 });
    const controller = new AbortController();
    const aborted = rejection(store.getOrLoad(key, gatedGetter(), { signal: controller.signal }));
    const result = store.getOrLoad(key, gatedGetter());
    const outcome = watch(result);
    await clock.pass(800);
    controller.abort();
    await aborted;
    await clock.pass(250);
    same(outcome.state, "rejected");
    await rejects(result, "LOAD_TIMEOUT");
  },

  async "getOrLoad copies its key and tags, and checks its options before it loads"(open) {
    const { store } = open();
    const [key, tags] = [{ id: 1 }, ["old"]];
    const result = store.getOrLoad(key, ({ id }) => id, { tags });
    [key.id, tags[0]] = [2, "new"];
    same(await result, 1);
    await store.deleteTag("old");
    same(await store.get({ id: 1 }), undefined);
    await rejects(store.getOrLoad("k", failIfCalled, { ttl: "soon" }), "INVALID_OPTION", /ttl/);
  },

  async "staleIfError answers the caller whose getter fails"(open, { clock }) {
    const { store, key } = open({ ttl: 100, staleIfError: 60_000 });
    await store.set(key, "old");
    await clock.pass(200);
    same(await store.getOrLoad(key, () => Promise.reject(new Error("origin is down"))), "old");
  },

  async "a key has a value while it is overwritten"(open) {
    const { store, stores, key } = open();
    await store.set(key, "old");
    const write = watch(store.set(key, "new"));
    do {
      for (const value of await Promise.all(stores.map((node) => node.get(key)))) ok(value !== undefined);
      await settle();
    } while (write.state === "pending");
  },

  async "a set does not overtake an earlier one that waits for a deleteTag"(open, { clock }) {
    const { store, key } = open();
    const deletion = store.deleteTag("t");
    await new Promise((resolve) => (globalThis.setImmediate ?? queueMicrotask)(resolve));
    await clock.until(Promise.all([deletion, store.set(key, 1, { tags: ["t"] }), store.set(key, 2)]));
    same(await store.get(key), 2);
  },

  async "values are read-only copies"(open) {
    const { store, key } = open();
    const value = { list: [1] };
    const write = store.set(key, value);
    value.list.push(2);
    await write;
    equal(await store.get(key), { list: [1] });
    ok(Object.isFrozen((await store.get(key)).list));
  },

  async "with mutable, each caller gets its own copy"(open) {
    const { store, key } = open({ mutable: true });
    (await store.getOrLoad(key, () => [1])).push(2);
    (await store.get(key)).push(3);
    equal(await store.getMany([key]), [[1]]);
  },

  async "peek and stats describe this node"(open) {
    const { store, stores, key } = open();
    await store.set(key, "value");
    ok(stores.some((node) => node.peek(key) === "value" && node.stats().entries === 1));
    await store.getOrLoad("other", () => "value");
    same(store.stats().loads, 1);
  },

  async "calls reject after close"(open) {
    const { store, key } = open();
    store.close();
    const reads = [store.get(key), store.getMany([key]), store.has(key), store.getOrLoad(key, failIfCalled)];
    const writes = [store.set(key, 1), store.setMany([[key, 1]]), store.delete(key), store.clear()];
    await Promise.all([...reads, ...writes].map((result) => rejects(result, "CLOSED")));
  },

  async "bad input is refused and changes nothing"(open) {
    const { store, key } = open();
    await store.set(key, "value");
    for (const invalid of ["", undefined, Number.NaN, () => {}]) {
      for (const method of ["get", "has", "delete"]) await rejects(store[method](invalid), "INVALID_KEY");
      await rejects(store.set(invalid, 1), "INVALID_KEY");
      await rejects(store.getOrLoad(invalid, failIfCalled), "INVALID_KEY");
      await rejects(store.setMany([[invalid, 1]]), "INVALID_KEY");
    }
    await rejects(store.getMany(key), "INVALID_KEY");
    await rejects(store.set(key, Symbol()), "INVALID_VALUE");
    await rejects(store.setMany([[key, Symbol()]]), "INVALID_VALUE");
    await rejects(store.getOrLoad("other", Symbol), "INVALID_VALUE");
    await rejects(store.set(key, 1, { tll: 1 }), "INVALID_OPTION", /tll/);
    await rejects(store.getOrLoad(key, "value"), "INVALID_OPTION", /function/);
    await rejects(store.getOrLoad("other", failIfCalled, { signal: 1 }), "INVALID_OPTION", /signal/);
    for (const entries of [undefined, { [key]: 1 }, [key]])
      await rejects(store.setMany(entries), "INVALID_OPTION", /entries/);
    same(await rejection(store.getOrLoad(key, failIfCalled, { signal: AbortSignal.abort("reason") })), "reason");
    same(await store.get(key), "value");
  },
};

export default {
  ...Object.fromEntries(
    Object.entries(CASES).flatMap(([name, body]) =>
      Object.entries(TOPOLOGIES).map(([topology, open]) => [
        `${name} (${topology})`,
        (testCluster) => body((options) => open(testCluster, options), testCluster),
      ]),
    ),
  ),

  "the options that describe a getter are refused"() {
    for (const name of ["getter", "batchGetter"])
      throws(() => new Store({ [name]() {} }), "INVALID_OPTION", new RegExp(`Store has no option "${name}"`));
  },

  async "a set is stored right after its owner has caught up"({ cluster, clock }) {
    const members = cluster(3, null);
    const [store] = members.map((member) => createStore(member));
    const { key, url } = members[1];
    members[1].kill();
    await clock.until(store.set(key, "missed"));
    members[1].revive();
    await clock.pass(1_500);
    ok(members[0].pool.stats().peers.find((peer) => peer.url === url).up);
    await clock.until(store.set(key, "new"));
    same(await clock.until(store.get(key)), "new");
  },

  async "without its owner, a key is absent and getOrLoad still answers"({ cluster, clock }) {
    const members = cluster(3, null);
    const [store] = members.map((member) => createStore(member));
    members[1].kill();
    same(await clock.until(store.get(members[1].key)), undefined);
    same(await clock.until(store.getOrLoad(members[1].key, () => "value")), "value");
  },
};
