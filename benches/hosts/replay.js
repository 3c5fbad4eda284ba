// The application processes of the whole job, with a Redis server if the contestant needs one.

import { sumFields } from "../statistics.js";
import { createPeerUrls, inNode, startRedis } from "./node.js";
import { timed } from "./processes.js";

/**
 * The settings that connect each process to the cache, or `undefined` if Redis is needed and missing.
 * @type {(job: import("../rows.js").Job) => Promise<object[] | undefined>}
 */
async function createConnectionSettings({ contestant, members }) {
  if (contestant === "geecache") {
    const peers = await createPeerUrls(members);
    return peers.map((self) => ({ self, peers }));
  }
  const port = await startRedis();
  return port === undefined ? undefined : Array(members).fill({ port });
}

/** @type {import("./index.js").Host} */
export async function startReplay(job) {
  const connections = await createConnectionSettings(job);
  if (connections === undefined) return undefined;
  const { warmUpCalls, roundCalls, rounds } = job;
  const traceLength = warmUpCalls + rounds * roundCalls;
  const workers = await Promise.all(
    connections.map((connection, rank) => inNode(job, { ...connection, rank, traceLength })),
  );
  /** @type {(command: string, argument?: number) => Promise<any[]>} */
  const callAll = (command, argument) => Promise.all(workers.map((worker) => worker.call(command, argument)));

  await callAll("waitUntilReady");
  // A process also serves its peers after its own calls have ended, so counters span all rounds without a gap.
  let before;
  return {
    width: 1,
    async warmUp(callCount) {
      await callAll("warmUp", callCount);
      before = sumFields(await callAll("readCounters"));
    },
    run: (callCount) => timed(() => Promise.all(workers.map(({ run }) => run(callCount)))),
    async readMetrics() {
      const after = sumFields(await callAll("readCounters"));
      const callCount = rounds * roundCalls;
      return {
        loadPercent: (100 * (after.loadCount - before.loadCount)) / callCount,
        cpuPerCall: (after.cpuNs - before.cpuNs) / callCount,
      };
    },
  };
}
