// Starts members in processes of fault-host.js, and pauses them.

import { existsSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { PeerPool } from "geecache";
import { times } from "../support/arrays.js";
import { findFreePorts } from "../support/ports.js";
import { waitUntil } from "../support/processes.js";
import { startRemoteProcess } from "../support/remote-process.js";

export const SECRET = "secret";

/** Each pauses the process of `member`, and returns the function that resumes it. */
export const PAUSES = {
  SIGSTOP(member) {
    member.child.kill("SIGSTOP");
    return () => member.child.kill("SIGCONT");
  },
  async "a blocked event loop"(member) {
    const path = join(member.originDirectory, `blocked-${member.child.pid}`);
    member.call("blockWhileFileExists", path).catch(() => {});
    await waitUntil(() => existsSync(path));
    return () => rmSync(path);
  },
};

/** Each test's ports are free only until they are used, so concurrent tests start their clusters one at a time. */
let lastStart = Promise.resolve();

/**
 * Starts `size` members in `hostCount` processes, and waits until they have exchanged their status.
 * The other options are those of the pools, and `usesFetch`.
 */
export function startCluster(t, size, options) {
  const cluster = lastStart.then(() => createCluster(t, size, options));
  lastStart = cluster.catch(() => {});
  return cluster;
}

async function createCluster(t, size, { hostCount = size, ...options } = {}) {
  const originDirectory = mkdtempSync(join(tmpdir(), "geecache-origin-"));
  t.after(() => rmSync(originDirectory, { recursive: true }));
  const startHost = () => startRemoteProcess(t, join(import.meta.dirname, "fault-host.js"), { originDirectory });
  const startMember = async (url, peers, host) => {
    const { child, call: callHost } = host ?? (await startHost());
    await callHost("startMember", url, { peers, secret: SECRET, ...options });
    const call = (...args) => callHost("callMember", url, ...args);
    const [callGroup, callPool] = ["callGroup", "callPool"].map((method) => call.bind(undefined, method));
    return { url, child, originDirectory, call, callGroup, callPool };
  };

  const hosts = await Promise.all(times(hostCount, startHost));
  const peers = await findFreeUrls(size);
  const members = await Promise.all(peers.map((url, index) => startMember(url, peers, hosts[index % hostCount])));
  // A member keeps a copy only after its first status round.
  for (const [index, member] of members.entries()) {
    await waitForCopies(member, findOwnedKeys(peers, peers[(index + 1) % size], "startup", 1));
  }
  await callAll(members, "takeLoadCounts");
  return {
    peers,
    members,
    startMember,
    findKeys: ({ url }, prefix, count) => findOwnedKeys(peers, url, prefix, count),
    writeRows(keys, value) {
      for (const key of keys) writeFileSync(join(originDirectory, key), value);
    },
  };
}

export async function findFreeUrls(count) {
  return (await findFreePorts(count)).map((port) => `http://127.0.0.1:${port}`);
}

/** Returns `count` keys `PREFIX:N` that `url` owns on the ring of `peers`. */
export function findOwnedKeys(peers, url, prefix, count) {
  const ring = new PeerPool({ peers, secret: SECRET });
  const keys = [];
  for (let index = 0; keys.length < count; index++) {
    if (ring.owner(`${prefix}:${index}`) === url) keys.push(`${prefix}:${index}`);
  }
  ring.close();
  return keys;
}

/** Gets `keys` until `member` has them all in memory. */
export function waitForCopies(member, keys) {
  return waitUntil(async () => {
    await member.callGroup("getMany", keys);
    return (await member.call("filterCachedKeys", keys)).length === keys.length;
  }, `${keys.length} entries on ${member.url}`);
}

/** Waits until each of `members` has delivered its invalidations, and counts no peer as down. */
export function waitForDelivery(members) {
  return waitUntil(async () => {
    const stats = await callAll(members, "callPool", "stats");
    return stats.every(({ peers }) => peers.every(({ up, undelivered }) => up && undelivered === 0));
  }, "every peer to be up, with no undelivered invalidations");
}

export function callAll(members, ...command) {
  return Promise.all(members.map(({ call }) => call(...command)));
}

/** Returns the number of getter calls on `members` since the previous call. */
export async function takeLoadCount(members) {
  return sumCounts((await callAll(members, "takeLoadCounts")).flat());
}

export function sumCounts(counts) {
  return counts.reduce((sum, count) => sum + count, 0);
}
