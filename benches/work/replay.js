// One application process of the whole job. Of every `members` consecutive calls of the trace, it makes one.

import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";
import { runConcurrently } from "./clients.js";
import { random } from "./data.js";
import { DATABASE_ROWS } from "./database-rows.js";
import { expect } from "./origin.js";
import { SHARED_CACHES } from "./shared-caches.js";

const ORIGIN_LATENCY_MS = 1;
/** The same in every variant, so that a warm-up at one call at a time does not dominate the run. */
const WARM_UP_LANES = 32;
/** Local hits never yield to the event loop, which has to run to receive invalidations and peers' requests. */
const CALLS_PER_TURN = 1_000;

/** @type {import("../worker.js").Prepare} */
export async function prepare(job) {
  const { ids, members, rank, traceLength, writePercent } = job;
  const createRow = DATABASE_ROWS[job.rowShape];
  const nextRandom = random(1);
  const isWrite = Uint8Array.from({ length: traceLength }, () => 100 * nextRandom() < writePercent);
  let loadCount = 0;
  const cache = await SHARED_CACHES[job.contestant](job, async (key) => {
    loadCount++;
    await sleep(ORIGIN_LATENCY_MS);
    return createRow(key);
  });
  let sliceEnd = 0;

  /**
   * Makes this process's share of the next `callCount` calls, and returns the elapsed milliseconds.
   * @type {(callCount: number, laneCount: number) => Promise<number>}
   */
  async function replaySlice(callCount, laneCount) {
    let nextIndex = sliceEnd + rank;
    let startedCount = 0;
    let turn;
    sliceEnd += callCount;
    const start = performance.now();
    await runConcurrently(laneCount, async () => {
      while (nextIndex < sliceEnd) {
        const index = nextIndex;
        nextIndex += members;
        if (++startedCount % CALLS_PER_TURN === 0) turn = nextTurn().then(() => (turn = undefined));
        if (turn !== undefined) await turn;
        const key = `row:${ids[index % ids.length]}`;
        if (isWrite[index]) await cache.delete(key);
        else expect("the row's id", (await cache.get(key)).id, key);
      }
    });
    return performance.now() - start;
  }

  return {
    run: (callCount) => replaySlice(callCount, job.lanes),
    commands: {
      waitUntilReady: async () => cache.waitUntilReady?.(),
      async warmUp(callCount) {
        await replaySlice(callCount, WARM_UP_LANES);
        const key = `row:${ids[0]}`;
        expect(`the JSON of ${key}`, JSON.stringify(await cache.get(key)), JSON.stringify(createRow(key)));
      },
      readCounters() {
        const { user, system } = process.cpuUsage();
        return { loadCount, cpuNs: 1_000 * (user + system) };
      },
    },
  };
}
