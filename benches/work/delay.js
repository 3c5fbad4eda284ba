// The owner or the client of a row that times small gets during the transfer of a large value.

import { getPercentile } from "../statistics.js";
import { openGroup } from "./clients.js";
import { createOrigin, expect } from "./origin.js";

const LARGE_KEY = "large";
const SMALL_VALUE_BYTES = 256;

/** @type {import("../worker.js").Prepare} */
export async function prepare(job) {
  const [transferCount, baselineCount] = job.quick ? [1, 10] : [3, 1_000];
  const small = createOrigin({ ...job, values: "string", bytes: SMALL_VALUE_BYTES });
  const large = createOrigin({ ...job, entries: 0 });
  const { group } = await openGroup(job, async (key) => (key === LARGE_KEY ? large.valueFor(0) : small.read(key)));
  let getCount = 0;

  /** Returns the latency in nanoseconds. */
  async function timeSmallGet() {
    const id = getCount++ % job.entries;
    const start = performance.now();
    small.check(id, await group.get(small.keyOf(id)));
    return 1e6 * (performance.now() - start);
  }

  /** One small get is in progress throughout the transfer, so every stall shows in one latency. */
  async function timeSmallGetsDuringTransfer() {
    const latencies = [];
    let isTransferring = true;
    getCount++;
    const transfer = group.get(LARGE_KEY).finally(() => (isTransferring = false));
    const repeatSmallGets = async () => {
      while (isTransferring) latencies.push(await timeSmallGet());
    };
    const [value] = await Promise.all([transfer, repeatSmallGets()]);
    large.check(0, value);
    return latencies;
  }

  async function sampleMetrics() {
    const baseline = [];
    for (let index = 0; index < baselineCount; index++) baseline.push(await timeSmallGet());
    const transfers = [];
    for (let index = 0; index < transferCount; index++) transfers.push(await timeSmallGetsDuringTransfer());
    expect("gets from the peer", group.stats().peerLoads, getCount);
    const idleLatency = getPercentile(baseline, 50);
    const getDelay = (/** @type {number} */ percent) => getPercentile(transfers.flat(), percent) - idleLatency;
    return { idleLatency, medianDelay: getDelay(50), worstDelay: getDelay(100) };
  }

  if (job.self === undefined) {
    getCount++;
    large.checkWhole(0, await group.get(LARGE_KEY));
    // Warms up, and makes the owner load the small values.
    await sampleMetrics();
  }
  return { commands: { sampleMetrics } };
}
