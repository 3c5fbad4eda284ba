// Several members of a large cluster in one process, each with its own pool and port. The first one deletes.

import { setTimeout as sleep } from "node:timers/promises";
import { getPercentile } from "../statistics.js";
import { openGroup } from "./clients.js";
import { expect } from "./origin.js";

/** Counts connected sockets through the diagnostic report, which includes those that are unreferenced. */
function countSockets() {
  // Without this, the report resolves the host name of each endpoint.
  process.report.excludeNetwork = true;
  return process.report.getReport().libuv.filter((handle) => handle.type === "tcp" && handle.remoteEndpoint).length;
}

/** @type {import("../worker.js").Prepare} */
export async function prepare({ urls, peers }) {
  let loadCount = 0;
  const load = async (/** @type {string} */ key) => {
    loadCount++;
    return `the value of ${key}`;
  };
  const members = await Promise.all(urls.map((self) => openGroup({ self, peers }, load)));
  const [{ group }] = members;
  const createKeys = (/** @type {number} */ keyCount) => Array.from({ length: keyCount }, (_, id) => `row:${id}`);

  /**
   * Deletes each of `keys` with its own call, all in one tick. Returns the nanoseconds until the last has resolved.
   * @param {string[]} keys
   */
  async function timeDeletes(keys) {
    const start = performance.now();
    const results = await Promise.all(keys.map((key) => group.delete(key)));
    const latency = 1e6 * (performance.now() - start);
    for (const { unreached } of results) expect("unreached members", unreached.length, 0);
    return latency;
  }

  return {
    commands: {
      /** @param {number} keyCount */
      async getKeys(keyCount) {
        const keys = createKeys(keyCount);
        const values = await group.getMany(keys);
        for (const [index, key] of keys.entries()) expect(key, values[index], `the value of ${key}`);
      },
      /** @param {number} keyCount */
      async deleteSequentially(keyCount) {
        const latencies = [];
        for (const key of createKeys(keyCount)) latencies.push(await timeDeletes([key]));
        return getPercentile(latencies, 50);
      },
      /** @param {number} keyCount */
      deleteInOneTick: (keyCount) => timeDeletes(createKeys(keyCount)),
      readCounters() {
        const peerStats = members.flatMap(({ pool }) => pool.stats().peers);
        return { loadCount, requestCount: peerStats.reduce((sum, { requests }) => sum + requests, 0) };
      },
      async measureActivity() {
        const start = performance.eventLoopUtilization();
        await sleep(1_000);
        const downCount = members.flatMap(({ pool }) => pool.stats().peers).filter(({ up }) => !up).length;
        return { utilization: performance.eventLoopUtilization(start).utilization, downCount };
      },
      countSockets: () => ({ socketCount: countSockets() }),
    },
  };
}
