// A large cluster, whose members are divided between two processes.

import { sumFields } from "../statistics.js";
import { expect } from "../work/origin.js";
import { createPeerUrls, inNode } from "./node.js";

/** The event loop utilization, summed over both processes, below which the members count as idle. */
const IDLE_UTILIZATION = 1;
const MAX_IDLE_ATTEMPTS = 60;
/** How many single deletes one round takes the median of. */
const SINGLE_DELETE_COUNT = 25;

/** @type {import("./index.js").Host} */
export async function startMembers(job) {
  const peers = await createPeerUrls(job.members);
  const halves = [peers.slice(0, peers.length >> 1), peers.slice(peers.length >> 1)];
  const workers = await Promise.all(halves.map((urls) => inNode(job, { urls, peers })));
  const [deleter] = workers;
  const sumReplies = async (/** @type {string} */ command) =>
    sumFields(await Promise.all(workers.map((worker) => worker.call(command))));
  const isSingle = job.width === 1;
  const keyCount = isSingle ? SINGLE_DELETE_COUNT : job.width;

  /** Start-up and counting the sockets each block a process, after which all of its members exchange their status. */
  async function waitUntilIdle() {
    for (let attempt = 0; attempt < MAX_IDLE_ATTEMPTS; attempt++) {
      const { utilization, downCount } = await sumReplies("measureActivity");
      if (utilization < IDLE_UTILIZATION && downCount === 0) return;
    }
    throw new Error(`the members are still busy after ${MAX_IDLE_ATTEMPTS} s`);
  }

  async function sampleMetrics() {
    await waitUntilIdle();
    const before = await sumReplies("readCounters");
    const deleteLatency = await deleter.call(isSingle ? "deleteSequentially" : "deleteInOneTick", keyCount);
    const after = await sumReplies("readCounters");
    await deleter.call("getKeys", keyCount);
    expect("loads after the deletes", (await sumReplies("readCounters")).loadCount - after.loadCount, keyCount);
    const { socketCount } = await sumReplies("countSockets");
    return {
      requestCount: (after.requestCount - before.requestCount) / (isSingle ? keyCount : 1),
      socketsPerMember: socketCount / job.members,
      deleteLatency,
    };
  }

  await waitUntilIdle();
  await deleter.call("getKeys", keyCount);
  if (!job.quick) await sampleMetrics();
  return { sampleMetrics };
}
