// The rules of a transfer, between pools of one process that reach each other through a custom `fetch`.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Group, PeerPool } from "geecache";
import protobuf from "protobufjs";
import { settle } from "../behaviour/support/clock.js";
import { times } from "../support/arrays.js";
import { gate } from "../support/gates.js";
import { waitUntil } from "../support/processes.js";

const Header = protobuf.loadSync(`${import.meta.dirname}/../../../src/wire/geecache.proto`).lookupType("Header");
const MAGIC_LENGTH = 4;
const URLS = times(2, (index) => `http://node${index}.test`);
const KEYS = times(200, (index) => `key ${index}`);

const getRequestKind = (body) =>
  Header.toObject(Header.decodeDelimited(body.subarray(MAGIC_LENGTH)), { enums: String, defaults: true }).kind;

class Network {
  /** The origin's value of every key. */
  value = "old";
  /** By request kind: a function that is given the response and the requester's URL, and returns the response to deliver. */
  interceptors = {};
  #pools = new Map();
  #t;

  constructor(t) {
    this.#t = t;
  }

  createPool(self, peers) {
    const fetch = (url, init) => this.#sendRequest(self, url, init);
    const pool = new PeerPool({ self, peers, secret: false, peerTimeout: 10_000, fetch, onEvent() {} });
    this.#pools.set(self, pool);
    this.#t.after(() => pool.close());
    return pool;
  }

  /** A key's tag is its last character. */
  createNode(pool, options) {
    const loads = [];
    const getter = (key, ctx) => {
      loads.push(key);
      ctx.tags = [key.at(-1)];
      return this.value;
    };
    return { pool, loads, group: new Group({ name: "rows", pool, getter, hotCopyTtl: 0, jitter: 0, ...options }) };
  }

  /** Returns a single member that holds `keys`. */
  async startSource(options, keys = KEYS) {
    const source = this.createNode(this.createPool(URLS[0], [URLS[0]]), options);
    await source.group.getMany(keys);
    return source;
  }

  /** Adds a second member, and returns it. */
  addReceiver(source, options) {
    source.pool.setPeers(URLS);
    return this.createNode(this.createPool(URLS[1], URLS), options);
  }

  /** Delays the responses of `kind` to the receiver, which are already complete, until the returned gate opens. */
  holdResponses(kind) {
    const responseGate = Object.assign(gate(), { heldCount: 0 });
    this.interceptors[kind] = async (response, senderUrl) => {
      if (senderUrl !== URLS[1]) return response;
      const body = await response.bytes();
      responseGate.heldCount++;
      await responseGate.opened;
      return new Response(body, response);
    };
    return responseGate;
  }

  async #sendRequest(senderUrl, url, { method, headers, body }) {
    const pool = this.#pools.get(new URL(url).origin);
    if (pool === undefined) throw new TypeError("connection refused");
    const kind = getRequestKind(body);
    const response = await pool.handle(new Request(url, { method, headers, body }));
    return this.interceptors[kind]?.(response, senderUrl) ?? response;
  }
}

const findOwnedKeys = ({ pool }, keys = KEYS) => keys.filter((key) => pool.owner(key) === pool.self);
const findHeldKeys = ({ group }, keys = KEYS) => keys.filter((key) => group.peek(key) !== undefined);

function waitForHandoffs({ group }, count) {
  return waitUntil(() => group.stats().handoffs >= count, `${count} handoffs`, 10_000);
}

/** Replaces `source` with a new member, and returns that once `source` has closed. */
async function replaceSource(network, source, options) {
  const receiver = network.addReceiver(source, options);
  await waitUntil(() => receiver.pool.stats().member && source.pool.stats().peers[0].up);
  await source.pool.close();
  receiver.pool.setPeers([receiver.pool.self]);
  return receiver;
}

test("a new member pulls the keys that it owns, and no others", async (t) => {
  const network = new Network(t);
  const receiver = network.addReceiver(await network.startSource());
  await waitForHandoffs(receiver, findOwnedKeys(receiver).length);
  assert.deepEqual([findHeldKeys(receiver), receiver.loads], [findOwnedKeys(receiver), []]);
});

test("a transferred entry keeps its expiry time", async (t) => {
  const [ttl, age] = [600_000, 400_000];
  const { now } = Date;
  let clockOffset = 0;
  t.mock.method(Date, "now", () => now() + clockOffset);
  const network = new Network(t);
  const source = await network.startSource({ ttl });
  clockOffset = age;
  const receiver = await replaceSource(network, source, { ttl });
  clockOffset = ttl - 60_000;
  assert.deepEqual(findHeldKeys(receiver), KEYS);
  clockOffset = ttl + 1_000;
  assert.deepEqual(findHeldKeys(receiver), []);
});

test("a transferred entry keeps its tags", async (t) => {
  const network = new Network(t);
  const receiver = await replaceSource(network, await network.startSource());
  await receiver.group.deleteTag("7");
  assert.deepEqual(
    findHeldKeys(receiver),
    KEYS.filter((key) => !key.endsWith("7")),
  );
});

test("groups of different versions exchange no entries", async (t) => {
  const network = new Network(t);
  const source = await network.startSource({ version: 1 });
  network.value = "new";
  const receiver = network.addReceiver(source, { version: 2 });
  const earlyValues = await receiver.group.getMany(findOwnedKeys(receiver).slice(0, 10));
  await source.pool.close();
  assert.deepEqual(new Set([...earlyValues, ...(await receiver.group.getMany(KEYS))]), new Set(["new"]));
  assert.equal(receiver.group.stats().handoffs, 0);
});

for (const [method, invalidate, isInvalidated] of [
  ["delete", (group, key) => group.delete(key), (key, target) => key === target],
  ["set", (group, key) => group.set(key, "new"), (key, target) => key === target],
  ["deleteTag", (group, key) => group.deleteTag(key.at(-1)), (key, target) => key.at(-1) === target.at(-1)],
  ["clear", (group) => group.clear(), () => true],
]) {
  for (const writerName of ["source", "receiver"]) {
    test(`${method} on the ${writerName} wins over a page in transit`, async (t) => {
      const network = new Network(t);
      const source = await network.startSource();
      const pageGate = network.holdResponses("TRANSFER");
      const receiver = network.addReceiver(source);
      const [target] = findOwnedKeys(receiver);
      await waitUntil(() => pageGate.heldCount > 0);
      network.value = "new";
      assert.deepEqual(await invalidate({ source, receiver }[writerName].group, target), { unreached: [] });
      pageGate.open();
      await source.pool.close();
      assert.deepEqual(
        await receiver.group.getMany(KEYS),
        KEYS.map((key) => (isInvalidated(key, target) ? "new" : "old")),
      );
    });
  }
}

test("a get during a transfer asks the previous owner before the getter", async (t) => {
  const network = new Network(t);
  const source = await network.startSource();
  const pageGate = network.holdResponses("TRANSFER");
  const receiver = network.addReceiver(source);
  await waitUntil(() => pageGate.heldCount > 0);
  const value = await receiver.group.get(findOwnedKeys(receiver)[0]);
  pageGate.open();
  assert.deepEqual([value, receiver.loads], ["old", []]);
});

test("a delete wins over the previous owner's answer for one key", async (t) => {
  const network = new Network(t);
  const source = await network.startSource();
  const [pageGate, answerGate] = [network.holdResponses("TRANSFER"), network.holdResponses("GET")];
  const receiver = network.addReceiver(source);
  const [key] = findOwnedKeys(receiver);
  await waitUntil(() => pageGate.heldCount > 0);
  const earlierGet = receiver.group.get(key);
  await waitUntil(() => answerGate.heldCount > 0);
  network.value = "new";
  await source.group.delete(key);
  answerGate.open();
  pageGate.open();
  await earlierGet;
  assert.equal(await receiver.group.get(key), "new");
});

for (const writerName of ["a member that has finished its own pull", "a client"]) {
  test(`a delete by ${writerName} wins over a later page from an unlisted member`, async (t) => {
    const [network, urls] = [new Network(t), [...URLS, "http://node2.test"]];
    const nodes = urls.map((url) => network.createNode(network.createPool(url, urls)));
    const [source, receiver, otherMember] = nodes;
    const client = network.createNode(network.createPool(undefined, urls.slice(1)));
    const keys = findOwnedKeys(source).filter((key) => client.pool.owner(key) === receiver.pool.self);
    await waitUntil(() => source.pool.stats().peers.every(({ up }) => up));
    // Large, so that the least recently used key is on a later page than the first.
    network.value = "x".repeat(100_000);
    for (const key of keys) await source.group.get(key);

    const pageGate = network.holdResponses("TRANSFER");
    for (const { pool } of nodes) pool.setPeers(urls.slice(1));
    await waitUntil(() => pageGate.heldCount > 0);
    await settle();
    network.value = "new";
    const writer = writerName === "a client" ? client : otherMember;
    await writer.group.delete(keys[0]);
    // Reports the first delete as finished, so that it no longer fences later pages.
    await writer.group.delete("another key");
    pageGate.open();
    await source.pool.close();
    assert.equal((await receiver.group.get(keys[0])).slice(0, 3), "new");
  });
}

test("a receiver with a smaller budget keeps the most recently used entries", async (t) => {
  const [network, maxBytes] = [new Network(t), 256 << 10];
  const keys = times(2_000, (index) => `key ${1_000 + index}`);
  network.value = "x".repeat(1_000);
  const source = await network.startSource({}, keys);
  // Reverses the order of insertion.
  for (const key of keys.toReversed()) await source.group.get(key);
  const receiver = network.addReceiver(source, { maxBytes });
  await waitUntil(() => receiver.group.stats().bytes > maxBytes * 0.9, "the receiver to fill", 10_000);
  const [ownedKeys, { bytes, entries, evictions }] = [findOwnedKeys(receiver, keys), receiver.group.stats()];
  t.diagnostic(`${entries} of ${ownedKeys.length} entries in ${bytes} of ${maxBytes} bytes`);
  assert.ok(bytes <= maxBytes && entries < ownedKeys.length);
  assert.deepEqual([findHeldKeys(receiver, keys), evictions], [ownedKeys.slice(0, entries), 0]);
});

for (const [name, interceptor] of Object.entries({
  "a connection reset": () => Promise.reject(new TypeError("connection reset")),
  "status 500": () => new Response("internal error", { status: 500 }),
  "a truncated page": async (response) => new Response((await response.bytes()).subarray(0, 100), response),
})) {
  test(`a transfer that fails with ${name} costs loads, and no errors`, async (t) => {
    const network = new Network(t);
    const source = await network.startSource();
    network.interceptors.TRANSFER = interceptor;
    const receiver = await replaceSource(network, source);
    assert.deepEqual(new Set(await receiver.group.getMany(KEYS)), new Set(["old"]));
    assert.deepEqual([receiver.loads.length, receiver.group.stats().loadErrors], [KEYS.length, 0]);
  });
}

test("a get loads when the previous owner does not answer", async (t) => {
  const network = new Network(t);
  const source = await network.startSource();
  const gates = [network.holdResponses("TRANSFER"), network.holdResponses("GET")];
  const receiver = network.addReceiver(source);
  const [key] = findOwnedKeys(receiver);
  await waitUntil(() => gates[0].heldCount > 0);
  const value = await receiver.group.get(key);
  for (const { open } of gates) open();
  assert.deepEqual([value, receiver.loads], ["old", [key]]);
});

test("a group that is created after its pool has joined still takes over its keys", async (t) => {
  const network = new Network(t);
  const source = await network.startSource();
  source.pool.setPeers(URLS);
  const pool = network.createPool(URLS[1], URLS);
  await waitUntil(() => source.pool.stats().peers[0].up);
  assert.deepEqual(await source.group.delete("another key"), { unreached: [] });
  const receiver = network.createNode(pool);
  await waitForHandoffs(receiver, findOwnedKeys(receiver).length);
  assert.deepEqual([findHeldKeys(receiver), receiver.loads], [findOwnedKeys(receiver), []]);
});
