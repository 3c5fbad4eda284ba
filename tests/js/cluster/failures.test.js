// Real processes that die, freeze, dawdle and change their peers, under load.

import assert from "node:assert/strict";
import { stopProcess, waitUntil } from "../support/processes.js";
import { askAll, LOAD_TIME, startCluster, testEachTransport } from "./cluster.js";

const PEER_TIMEOUT = 1_000;
const LONGEST_WAIT = PEER_TIMEOUT + LOAD_TIME + 250;

/** Waits until each node has made that many more gets. */
async function afterGets(nodes, count) {
  const before = await askAll(nodes, "stats");
  await waitUntil(async () =>
    (await askAll(nodes, "stats")).every(({ gets }, index) => gets >= before[index].gets + count),
  );
}

/** Runs `work` while the nodes are under load, checks every answer, and gives the longest wait. */
async function underLoad(nodes, work) {
  await askAll(nodes, "startTraffic", 8);
  await afterGets(nodes, 100);
  await work();
  await afterGets(nodes, 100);
  const reports = await askAll(nodes, "stopTraffic");
  assert.deepEqual(
    reports.flatMap(({ faults }) => faults),
    [],
  );
  return Math.round(Math.max(...reports.map(({ longestWait }) => longestWait)));
}

const sees = (nodes, member, up) => async () =>
  (await askAll(nodes, "stats")).every(({ peers }) => peers.find(({ url }) => url === member.url).up === up);

testEachTransport("one owner is killed, and another frozen and resumed", async (t, usesFetch) => {
  const { members, startClient, keyOf, loads, write } = await startCluster(t, 4, usesFetch);
  const [killed, frozen, ...others] = members;
  const alive = [frozen, ...others];
  const script = await startClient();
  // A process's first request loads its HTTP client, which is no part of a failover.
  await underLoad(members, () => {});

  const waitOnKill = await underLoad(alive, async () => {
    await stopProcess(killed.child);
    const cold = keyOf(killed, "orphan");
    assert.deepEqual(await askAll(alive, "get", cold), [cold, cold, cold]);
    assert.equal(loads().filter((key) => key === cold).length, 1);
  });

  const key = keyOf(frozen, "row");
  write(key, "old");
  for (let round = 0; round < 3; round++) await askAll(alive, "get", key);
  assert.deepEqual(await askAll(alive, "peek", key), ["old", "old", "old"]);

  let caughtUp;
  const waitOnFreeze = await underLoad(others, async () => {
    frozen.child.kill("SIGSTOP");
    await waitUntil(sees(others, frozen, false));
    write(key, "new");
    const { unreached } = await script.ask("delete", key);
    await stopProcess(script.child);
    assert.deepEqual(unreached.sort(), [killed.url, frozen.url].sort());
    assert.deepEqual(await askAll(others, "get", key), ["new", "new"]);

    frozen.child.kill("SIGCONT");
    const resumedAt = performance.now();
    await waitUntil(async () => {
      assert.deepEqual(await askAll(others, "get", key), ["new", "new"]);
      return (await frozen.ask("get", key)) === "new";
    });
    caughtUp = Math.round(performance.now() - resumedAt);
    await waitUntil(sees(others, frozen, true));
  });

  t.diagnostic(
    `longest wait: ${waitOnKill} ms on the kill, ${waitOnFreeze} ms on the freeze; caught up in ${caughtUp} ms`,
  );
  assert.ok(Math.max(waitOnKill, waitOnFreeze) <= LONGEST_WAIT);
  assert.ok(caughtUp <= 2_000);
});

testEachTransport("a five-second getter causes no failover, and delays no other key", async (t, usesFetch) => {
  const {
    members: [asker, owner],
    keyOf,
    loads,
  } = await startCluster(t, 2, usesFetch);
  const keys = [keyOf(owner, "slow:5000"), keyOf(owner, "quick")];
  const [slow, quick] = await asker.ask("timedGets", keys);
  t.diagnostic(`waited ${Math.round(slow.waited)} ms for the slow key, ${Math.round(quick.waited)} ms for the other`);
  assert.deepEqual([slow.value, quick.value], keys);
  assert.ok(slow.waited > 4_900 && quick.waited < 2_500);
  const { peers, events, peerLoads } = await asker.ask("stats");
  assert.deepEqual([peers[0].requests, events, peerLoads, loads().length], [1, [], 2, 2]);
});

testEachTransport("the asker's own blocked event loop marks no peer down", async (t, usesFetch) => {
  const {
    members: [asker, owner],
    keyOf,
  } = await startCluster(t, 2, usesFetch);
  // Blocked while it connects, and then while it waits for the answer.
  for (const turnsFirst of [2, 50]) {
    const key = keyOf(owner, `slow:300:${turnsFirst}`);
    assert.equal(await asker.ask("getWhileBlocked", key, turnsFirst, 1_200), key);
  }
  const { events, loads, peerLoads } = await asker.ask("stats");
  assert.deepEqual([events, loads, peerLoads], [[], 0, 2]);
});

testEachTransport("setPeers under load fails no get", async (t, usesFetch) => {
  const { members } = await startCluster(t, 3, usesFetch);
  const [a, b, c] = members.map(({ url }) => url);
  await underLoad(members, async () => {
    for (const peers of [[a, b], [c], [], [b, c], [a, b, c]]) {
      // One at a time, so that their lists disagree meanwhile.
      for (const member of members) {
        await member.ask("setPeers", peers);
        await afterGets(members, 20);
      }
    }
  });
  for (const { peerLoads, peerErrors } of await askAll(members, "stats")) assert.ok(peerLoads > 0 && peerErrors === 0);
});
