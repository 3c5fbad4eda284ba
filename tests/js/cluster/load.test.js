// Clusters under load: a member that stalls, a burst of cold keys and a slow origin.

import assert from "node:assert/strict";
import { createServer } from "node:http";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Group, PeerPool } from "geecache";
import { middleware, serve, upgradeHandler } from "geecache/node";
import { times } from "../support/arrays.js";
import { gate, watch } from "../support/gates.js";
import { findFreePorts, listen } from "../support/ports.js";
import { waitUntil } from "../support/processes.js";
import { startRemoteProcess } from "../support/remote-process.js";

const secret = "for the tests";
const STALL_DURATION = 200;

async function createPeerUrls(count) {
  return (await findFreePorts(count)).map((port) => `http://127.0.0.1:${port}`);
}

function startMemberProcess(t, settings) {
  return startRemoteProcess(t, join(import.meta.dirname, "load-member.js"), { secret, ...settings });
}

/** Three members, of which one is this process and one stalls. A duration is measured in its stalls. */
async function startStallingCluster(t, { isConnected = true, peerTimeout = 10_000 } = {}) {
  const peers = await createPeerUrls(3);
  const options = { peers, secret, peerTimeout };
  const pool = new PeerPool({ ...options, self: peers[0] });
  t.after(() => pool.close());
  const [users, pages] = ["users", "pages"].map((name) => new Group({ name, pool, getter: (key) => key }));
  await serve(pool);
  const [, stalling] = await Promise.all(peers.slice(1).map((self) => startMemberProcess(t, { ...options, self })));
  if (isConnected) await waitUntil(async () => (await users.delete("connect")).unreached.length === 0);
  await stalling.call("startStalling", STALL_DURATION);

  const getStallCount = () => stalling.child.output.split("stall\n").length - 1;
  return {
    users,
    pages,
    isOwnedByStallingMember: (key) => pool.owner(key) === peers[2],
    stopStalling: () => stalling.call("stopStalling"),
    waitForStalls(count) {
      const end = getStallCount() + count;
      return waitUntil(() => getStallCount() >= end);
    },
    async countStalls(invalidation) {
      const start = getStallCount();
      assert.deepEqual(await invalidation, { unreached: [] });
      return getStallCount() - start;
    },
  };
}

test("a delete does not wait for earlier batches to a member that stalls", async (t) => {
  const { users, countStalls } = await startStallingCluster(t);
  const [deletes, sets] = [[], []];
  for (let index = 0; index < 40; index++) {
    if (index % 5 === 0) sets.push(countStalls(users.set(`key ${index}`, index)));
    else deletes.push(countStalls(users.delete(`key ${index}`)));
    await sleep(STALL_DURATION / 5);
  }
  const [stallCounts] = await Promise.all([Promise.all(deletes), Promise.all(sets)]);
  // One round takes one stall. Behind a batch of two rounds, a delete would take three or more.
  const median = stallCounts.toSorted((a, b) => a - b)[stallCounts.length / 2];
  assert.ok(median <= 2, `the deletes took ${stallCounts} stalls; expected a median of at most 2`);
});

test("a delete does not wait for another group's sets to a member that stalls", async (t) => {
  const { users, pages, isOwnedByStallingMember, waitForStalls, countStalls, stopStalling } =
    await startStallingCluster(t);
  const keys = times(1_000, (index) => `page ${index}`).filter(isOwnedByStallingMember);
  const page = "x".repeat(500_000);
  const sets = keys.slice(0, 60).map((key) => watch(pages.set(key, page)));
  const countPendingSets = () => sets.filter(({ state }) => state === "pending").length;
  // The values are sent in the second round.
  await waitForStalls(2);
  // The delete still follows the bytes in the kernel's socket buffers, so its duration depends on their size.
  const stallCount = await countStalls(users.delete("user"));
  assert.ok(countPendingSets() > 0, `the delete ended after all of the sets, in ${stallCount} stalls`);
  await stopStalling();
  await waitUntil(() => countPendingSets() === 0);
  for (const { value } of sets) assert.deepEqual(value, { unreached: [] });
});

test("a member that already stalls when it is first contacted is not marked down", async (t) => {
  const { users, waitForStalls } = await startStallingCluster(t, { isConnected: false, peerTimeout: 1_600 });
  await waitForStalls(1);
  // Node accepts one socket in each turn of its event loop, so a socket for each delete would time out.
  const deletes = [];
  for (let index = 0; index < 60; index++) {
    deletes.push(users.delete(`key ${index}`));
    await sleep(10);
  }
  const results = await Promise.all(deletes);
  assert.equal(results.filter(({ unreached }) => unreached.length > 0).length, 0);
});

test("100,000 cold keys on each of three members are loaded once, and no member is marked down", async (t) => {
  const keyCount = 100_000;
  const peers = await createPeerUrls(3);
  const members = await Promise.all(peers.map((self) => startMemberProcess(t, { self, peers, loadTime: 50 })));
  const callAll = (...command) => Promise.all(members.map(({ call }) => call(...command)));
  await waitUntil(async () => (await callAll("reachPeers")).every(Boolean));

  assert.deepEqual(await callAll("runBurst", keyCount), [0, 0, 0]);
  const reports = await callAll("getReport");
  assert.deepEqual(
    reports.flatMap(({ peerDownCauses }) => peerDownCauses),
    [],
  );
  assert.equal(
    reports.reduce((sum, { loadCount }) => sum + loadCount, 0),
    keyCount,
  );
});

test("a slow origin needs one socket for each pair of members", async (t) => {
  const [memberCount, pairCount, peerTimeout] = [4, 6, 2_000];
  const [origin, openSockets] = [gate(), new Set()];
  let [loadCount, acceptedCount] = [0, 0];
  const getter = (key) => {
    loadCount++;
    return origin.opened.then(() => key);
  };
  const servers = times(memberCount, () =>
    createServer().on("connection", (socket) => {
      acceptedCount++;
      openSockets.add(socket.on("close", () => openSockets.delete(socket)));
    }),
  );
  const peers = await Promise.all(servers.map((server) => listen(t, server)));
  const pools = peers.map((self) => new PeerPool({ self, peers, secret, peerTimeout }));
  const groups = pools.map((pool, index) => {
    servers[index].on("request", middleware(pool)).on("upgrade", upgradeHandler(pool));
    t.after(() => pool.close());
    return new Group({ name: "g", pool, getter });
  });
  await waitUntil(async () => {
    await Promise.all(groups.map((group) => group.delete("connect")));
    return openSockets.size === pairCount;
  });
  acceptedCount = 0;

  // Each get is a request of its own, and the first ones stay open for longer than `peerTimeout`.
  const gets = [];
  for (const end = performance.now() + 1.25 * peerTimeout; performance.now() < end; await sleep(2)) {
    gets.push(groups[gets.length % memberCount].get(`key ${gets.length}`));
  }
  await waitUntil(() => loadCount >= gets.length);
  const socketCounts = { open: openSockets.size, accepted: acceptedCount };
  origin.open();
  assert.deepEqual(
    await Promise.all(gets),
    times(gets.length, (index) => `key ${index}`),
  );
  assert.deepEqual(socketCounts, { open: pairCount, accepted: 0 });
  assert.equal(loadCount, gets.length);
});
