// What failing getters, missed invalidations, joins and status exchanges cost, with members in real processes.

import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { times } from "../support/arrays.js";
import { waitUntil } from "../support/processes.js";
import {
  callAll,
  findFreeUrls,
  findOwnedKeys,
  PAUSES,
  startCluster,
  sumCounts,
  takeLoadCount,
  waitForDelivery,
} from "./fault-cluster.js";

/** So that a busy machine is mistaken neither for a pause nor for a failure. */
const LONG_PEER_TIMEOUT = 20_000;
let coldKeyCount = 0;

/** Gets cold keys on each of `members`, 10 at a time and 5 ms apart, until `shouldStop(getCount)`. */
async function getColdKeys(members, shouldStop) {
  let [getCount, failureCount] = [0, 0];
  for (; !shouldStop(getCount); await sleep(5)) {
    for (const member of members) {
      failureCount += await member.call(
        "countFailedGets",
        times(10, () => `cold:${coldKeyCount++}`),
      );
      getCount += 10;
    }
  }
  return { getCount, failureCount };
}

test("one member's failing getter fails under 2% of the others' gets, and it loads again once it works", async (t) => {
  const { members, findKeys } = await startCluster(t, 3, { peerTimeout: LONG_PEER_TIMEOUT });
  const [failing, ...healthy] = members;
  await failing.call("setGetterFailing", true);
  const deadline = performance.now() + 1_000;
  const first = await getColdKeys(healthy, (getCount) => getCount > 100 && performance.now() > deadline);
  const { getCount, failureCount } = await getColdKeys(healthy, (getCount) => getCount >= 2_000);
  t.diagnostic(
    `failed gets: ${first.failureCount}/${first.getCount} in the first second, then ${failureCount}/${getCount}`,
  );
  assert.ok(failureCount < getCount * 0.02, `${failureCount} of ${getCount} gets failed`);

  await failing.call("setGetterFailing", false);
  const startTime = performance.now();
  let round = 0;
  await waitUntil(async () => {
    await takeLoadCount(members);
    const keys = findKeys(failing, `recovery${round++}`, 20);
    assert.deepEqual(await healthy[0].callGroup("getMany", keys), keys);
    return (await takeLoadCount(healthy)) === 0;
  }, "the owner to load all of its keys");
  t.diagnostic(`it loaded all of its keys again after ${Math.round(performance.now() - startTime)} ms`);
});

test("when every getter fails, origin calls exceed the gets by at most a fifth", async (t) => {
  const { members } = await startCluster(t, 3, { peerTimeout: LONG_PEER_TIMEOUT });
  await callAll(members, "setGetterFailing", true);
  const { getCount, failureCount } = await getColdKeys(members, (getCount) => getCount >= 3_000);
  const loadCount = await takeLoadCount(members);
  t.diagnostic(`${loadCount} origin calls for ${getCount} gets`);
  assert.equal(failureCount, getCount);
  assert.ok(loadCount <= getCount * 1.2, `${loadCount} origin calls for ${getCount} gets`);

  await callAll(members, "setGetterFailing", false);
  assert.equal((await getColdKeys(members, (getCount) => getCount >= 300)).failureCount, 0);
});

/** Each returns the batches of keys to delete. The paused member holds `keys`. */
const MISSED_DELETES = {
  "4,200 deletes of one key": (keys) => times(42, () => Array(100).fill(keys[0])),
  "deletes of 100,000 distinct keys": (keys) =>
    times(100, (batch) =>
      times(1_000, (index) => (index < 10 ? keys[batch * 10 + index] : `absent:${batch}:${index}`)),
    ),
};

for (const [name, createBatches] of Object.entries(MISSED_DELETES)) {
  test(`a paused member that misses ${name} loses only what they name`, async (t) => {
    const { members, findKeys } = await startCluster(t, 3);
    const [paused, writer] = members;
    const keys = findKeys(paused, "key", 20_000);
    await paused.callGroup("getMany", keys);
    const before = await paused.callGroup("stats");

    const resumeMember = PAUSES.SIGSTOP(paused);
    assert.deepEqual(await writer.callGroup("delete", "unrelated"), { unreached: [paused.url] });
    const batches = createBatches(keys);
    for (const batch of batches) await writer.callGroup("deleteMany", batch);
    resumeMember();
    await waitForDelivery(members);
    await paused.callGroup("get", keys.at(-1));

    const after = await paused.callGroup("stats");
    t.diagnostic(`entries: ${before.entries} before the pause, ${after.entries} after it`);
    const deletedKeys = new Set(batches.flat());
    const deletedCount = keys.filter((key) => deletedKeys.has(key)).length;
    assert.equal(after.entries, before.entries - deletedCount);
    assert.deepEqual(await paused.call("filterCachedKeys", keys.slice(0, deletedCount)), []);
  });
}

for (const size of [10, 30]) {
  for (const isDeleting of [false, true]) {
    const suffix = isDeleting ? ", while deletes run" : "";
    test(`a node that joins ${size} members loads each key at most once${suffix}`, async (t) => {
      const cluster = await startCluster(t, size, { hostCount: 2, peerTimeout: LONG_PEER_TIMEOUT });
      const { members, startMember, writeRows } = cluster;
      const [url] = await findFreeUrls(1);
      const peers = [...cluster.peers, url];
      const keys = findOwnedKeys(peers, url, "key", 200);
      const [row] = findOwnedKeys(peers, url, "row", 1);
      await members[0].callGroup("delete", "unrelated");
      const joiner = await startMember(url, peers);

      let version = 0;
      /** From the member that lists the new node last. */
      const updateRow = async () => {
        const value = String(++version);
        writeRows([row], value);
        await members.at(-1).callGroup("delete", row);
        assert.deepEqual(await callAll([members[0], joiner], "callGroup", "get", row), [value, value]);
      };
      const getKeys = async () => {
        for (const { callGroup } of [members[0], joiner]) assert.deepEqual(await callGroup("getMany", keys), keys);
      };
      for (const member of members) {
        await Promise.all([member.callPool("setPeers", peers), isDeleting && updateRow(), getKeys(), sleep(20)]);
      }
      await waitUntil(async () => (await joiner.callPool("stats")).member);
      if (isDeleting) await updateRow();
      await getKeys();

      const loadCounts = await joiner.call("takeLoadCounts", "key:");
      const otherLoadCount = sumCounts((await callAll(members, "takeLoadCounts", "key:")).flat());
      t.diagnostic(`loads of its ${keys.length} keys: ${sumCounts(loadCounts)} on it, ${otherLoadCount} on the others`);
      assert.ok(Math.max(...loadCounts) <= 1, `it loaded a key ${Math.max(...loadCounts)} times`);
    });
  }
}

test("in an idle pool of 30, a member sends each peer at most about one request per second", async (t) => {
  const size = 30;
  const { members } = await startCluster(t, size, { hostCount: 2, peerTimeout: LONG_PEER_TIMEOUT, usesFetch: true });
  // The requests of the start-up end first.
  await sleep(1_000);
  const startTime = performance.now();
  await callAll(members, "takeRequestCounts");
  await sleep(3_000);
  const counts = (await callAll(members, "takeRequestCounts")).flat();
  const seconds = (performance.now() - startTime) / 1_000;
  const meanRate = sumCounts(counts) / (size * (size - 1)) / seconds;
  const maxCount = Math.max(...counts);
  t.diagnostic(
    `${meanRate.toFixed(2)} requests per second to each peer; at most ${maxCount} in ${seconds.toFixed(1)} s`,
  );
  assert.ok(meanRate > 0 && meanRate <= 1, `${meanRate} requests per second`);
  assert.ok(maxCount <= Math.ceil(seconds) + 1, `${maxCount} requests to one peer in ${seconds} s`);
});
