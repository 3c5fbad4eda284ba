import assert from "node:assert/strict";
import { once } from "node:events";
import { connect } from "node:net";
import { test } from "node:test";
import { Group, PeerPool } from "geecache";
import { middleware, serve } from "geecache/node";
import { times } from "../support/arrays.js";
import { gatedGetter, watch } from "../support/gates.js";
import { waitUntil } from "../support/processes.js";
import { captureWarnings, createGroup, createOrigin, findFreePortRange, secret, sendRequest } from "./support.js";

async function served(t, getter) {
  const self = `http://127.0.0.1:${await findFreePortRange(1)}`;
  const pool = new PeerPool({ self, peers: [self], secret });
  createGroup(t, pool, getter);
  return { self, pool, server: await serve(pool) };
}

for (const closed of ["pool", "server"]) {
  test(`closing the ${closed} answers the request in progress, then drops every connection`, async (t) => {
    const getter = gatedGetter();
    const node = await served(t, getter);
    const silent = connect(node.server.port, "127.0.0.1").resume();
    const hungUp = once(silent, "close");
    const value = createGroup(t, new PeerPool({ peers: [node.self], secret, peerTimeout: 10_000 })).get("a");
    await waitUntil(() => getter.calls.length === 1);

    const closing = watch(node[closed].close());
    await sendRequest(node.self).catch(() => {});
    assert.equal(closing.state, "pending");
    getter.calls[0].open("late");
    assert.equal(await value, "late");
    await waitUntil(() => closing.state === "fulfilled", "the close", 3_000);
    await hungUp;
    await assert.rejects(sendRequest(node.self), { code: "ECONNREFUSED" });
  });
}

test("a busy port and a closed pool reject, and leave nothing listening", async (t) => {
  const { self, pool } = await served(t);
  await assert.rejects(serve(pool), { code: "EADDRINUSE" });
  await pool.close();
  await assert.rejects(serve(pool), { code: "CLOSED" });
  await assert.rejects(sendRequest(self), { code: "ECONNREFUSED" });
});

test("serve and middleware name what is wrong with their arguments", async () => {
  const pool = new PeerPool({ secret });
  for (const [args, message] of [
    [[Promise.resolve(pool)], /serve needs a PeerPool/],
    [[pool], /a host and a port/],
    [[pool, 8001], /must be an object/],
    [[pool, { hostname: "localhost" }], /no option "hostname"/],
    [[pool, { host: "", port: 0 }], /host must be/],
    [[pool, { host: "127.0.0.1", port: "http" }], /port must be a whole number/],
  ]) {
    await assert.rejects(serve(...args), { code: "INVALID_OPTION", message });
  }
  assert.throws(() => middleware({}), { code: "INVALID_OPTION" });
});

test("a wrong secret is warned of once and shows in the peer's health, while gets go on", async (t) => {
  const lines = captureWarnings(t);
  const { self } = await served(t, () => "the member's");
  const pool = new PeerPool({ peers: [self], secret: "another secret" });
  const group = createGroup(t, pool, createOrigin().getter);
  assert.equal(await group.get("a"), "value of a");
  await waitUntil(() => pool.stats().peers[0].failures >= 3);

  assert.deepEqual(lines, [`geecache: ${self}: peer responded with status 401; it rejected this node's secret`]);
  const { member, peers } = pool.stats();
  assert.deepEqual([member, peers[0].url, peers[0].up], [false, self, false]);
  assert.match(peers[0].lastError, /secret/);
  assert.doesNotMatch(JSON.stringify(peers), /another/);
});

test("a group that a peer lacks is warned of once, and the peer stays up", async (t) => {
  const lines = captureWarnings(t);
  const { self } = await served(t, () => "the member's");
  const pool = new PeerPool({ peers: [self], secret, peerTimeout: 10_000 });
  t.after(() => pool.close());
  const group = new Group({ name: "thigns", pool, getter: createOrigin().getter });
  for (const key of times(3, String)) assert.equal(await group.get(key), `value of ${key}`);

  assert.equal(lines.length, 1);
  assert.match(lines[0], /no group named "thigns"/);
  assert.deepEqual(pool.stats().peers, [
    { url: self, up: true, requests: 3, failures: 0, undelivered: 0, lastError: undefined },
  ]);
});
