// Gets that another process answers: the caches that can do that, and the timed loop.

import { setImmediate as nextTurn } from "node:timers/promises";
import { getPercentile } from "../statistics.js";
import { connectRedis, getIoredisOptions, openGroup, runConcurrently } from "./clients.js";
import { cycle, shuffled, zipf } from "./data.js";
import { createOrigin, expect } from "./origin.js";

/**
 * @typedef {import("../rows.js").Job} Job
 * @typedef {object} Remote
 * @property {(key: string) => Promise<unknown>} get
 * @property {(key: string) => unknown} store Loads the key, if that falls to this process.
 * @property {() => number} [fetched] How many gets a peer has answered.
 * @typedef {(job: Job, load: (key: string) => Promise<any>) => Promise<Remote>} Open
 */

/** @type {(fetch?: typeof globalThis.fetch) => Open} */
const geecache = (fetch) => async (job, getter) => {
  const { self, peers } = job;
  const { pool, group } = await openGroup({ self, peers, fetch }, getter);
  return {
    get: (key) => group.get(key),
    store: (key) => pool.owner(key) === self && group.get(key),
    fetched: () => group.stats().peerLoads,
  };
};

/** @type {Record<string, Open>} */
const REMOTE = {
  geecache: geecache(),

  "geecache-fetch": geecache(fetch),

  async "node-redis"({ port, values }, load) {
    const { RESP_TYPES } = await import("redis");
    const client = await connectRedis(port);
    /** @type {(encode: (value: any) => string | Buffer) => Remote["store"]} */
    const createStore = (encode) => async (key) => client.set(key, encode(await load(key)));
    if (values === "string") return { get: (key) => client.get(key), store: createStore(String) };
    if (values === "bytes") {
      const binaryClient = client.withTypeMapping({ [RESP_TYPES.BLOB_STRING]: Buffer });
      return { get: (key) => binaryClient.get(key), store: createStore(Buffer.from) };
    }
    return { get: async (key) => JSON.parse(await client.get(key)), store: createStore(JSON.stringify) };
  },

  async "bentocache-redis"(job, load) {
    const { BentoCache, bentostore } = await import("bentocache");
    const { redisDriver } = await import("bentocache/drivers/redis");
    const store = bentostore().useL2Layer(redisDriver({ connection: getIoredisOptions(job) }));
    const cache = new BentoCache({ default: "redis", stores: { redis: store } }).use("redis");
    const get = (/** @type {string} */ key) => cache.getOrSet({ key, ttl: null, factory: () => load(key) });
    return { get, store: get };
  },
};

/** @type {import("../worker.js").Prepare} */
export async function prepare(job) {
  const { keyOf, load, check, checkWhole } = createOrigin(job);
  let isFilled = false;
  const cache = await REMOTE[job.contestant](job, (key) => {
    if (isFilled) throw new Error(`${key} was loaded while the cache was warm`);
    return load(key);
  });
  const everyId = cycle(shuffled(job.entries));
  let unstored = job.entries;
  await runConcurrently(256, async () => {
    while (unstored-- > 0) {
      await cache.store(keyOf(everyId()));
      // A member that blocks its event loop before it has heard from its peers drops its entries.
      await nextTurn();
    }
  });
  isFilled = true;
  if (job.members === undefined) checkWhole(0, await cache.get(keyOf(0)));

  const next = job.zipf === undefined ? everyId : cycle(zipf(job.entries, job.zipf, job.seed));

  /** @param {number} steps */
  async function run(steps) {
    const before = cache.fetched?.();
    const start = performance.now();
    let left = steps;
    await runConcurrently(job.lanes, async () => {
      while (left-- > 0) {
        const id = next();
        check(id, await cache.get(keyOf(id)));
      }
    });
    const ms = performance.now() - start;
    if (cache.fetched && job.members === undefined) expect("gets from the peer", cache.fetched() - before, steps);
    return ms;
  }

  /** Times each get, which `run` does not, since reading the clock would lower the throughput. */
  async function sampleMetrics() {
    const latencies = [];
    const deadline = performance.now() + (job.quick ? 2 : job.roundMs);
    await runConcurrently(job.lanes, async () => {
      let end;
      do {
        const id = next();
        const start = performance.now();
        const value = await cache.get(keyOf(id));
        end = performance.now();
        latencies.push(1e6 * (end - start));
        check(id, value);
      } while (end < deadline);
    });
    return { p50: getPercentile(latencies, 50), p99: getPercentile(latencies, 99) };
  }

  return { run, commands: { sampleMetrics } };
}
