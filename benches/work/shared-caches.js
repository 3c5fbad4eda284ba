// The read-through caches of the whole job, each set up as its documentation advises for speed.

import { setTimeout as sleep } from "node:timers/promises";
import { connectRedis, getIoredisOptions, openPool } from "./clients.js";

/**
 * @typedef {import("../rows.js").Job} Job
 * @typedef {(key: string) => Promise<any>} Load
 * @typedef {object} SharedCache
 * @property {Load} get
 * @property {(key: string) => Promise<unknown>} delete
 * @property {() => Promise<void>} [waitUntilReady] Called once all processes have started.
 */

const READY_TIMEOUT_MS = 10_000;

/** @type {(job: Job, load: Load, options?: object) => Promise<SharedCache>} */
async function openRedisCache({ port, ttl }, load, options) {
  const client = await connectRedis(port, options);
  const setOptions = { expiration: { type: "PX", value: ttl } };
  const pendingLoads = new Map();

  /** @type {Load} */
  async function loadAndStore(key) {
    try {
      const row = await load(key);
      await client.set(key, JSON.stringify(row), setOptions);
      return row;
    } finally {
      pendingLoads.delete(key);
    }
  }

  return {
    async get(key) {
      const json = await client.get(key);
      return json === null ? pendingLoads.getOrInsertComputed(key, loadAndStore) : JSON.parse(json);
    },
    delete: (key) => client.del(key),
  };
}

/** @type {(job: Job, load: Load, keyvOptions: object) => Promise<SharedCache>} */
async function openCacheManager({ ttl }, load, keyvOptions) {
  const { createCache } = await import("cache-manager");
  const { Keyv } = await import("keyv");
  const cache = createCache({ stores: [new Keyv({ useKeyPrefix: false, ...keyvOptions })], ttl });
  return { get: (key) => cache.wrap(key, () => load(key)), delete: (key) => cache.del(key) };
}

/** @type {(pool: object) => Promise<object>} */
async function createKeyvAdapter(pool) {
  const { Store } = await import("geecache");
  const { KeyvGeecache } = await import("geecache/keyv");
  return new KeyvGeecache(new Store({ name: "users", pool }));
}

/** @type {Record<string, (job: Job, load: Load, pool: object) => Promise<SharedCache>>} */
const GEECACHE_APIS = {
  async group(_, load, pool) {
    const { Group } = await import("geecache");
    const group = new Group({ name: "users", getter: load, pool });
    return { get: (key) => group.get(key), delete: (key) => group.delete(key) };
  },

  async getOrLoad(_, load, pool) {
    const { Store } = await import("geecache");
    const store = new Store({ name: "users", pool });
    return { get: (key) => store.getOrLoad(key, () => load(key)), delete: (key) => store.delete(key) };
  },

  wrap: async (job, load, pool) => openCacheManager(job, load, { store: await createKeyvAdapter(pool) }),

  wrapWithoutJson: async (job, load, pool) =>
    openCacheManager(job, load, { store: await createKeyvAdapter(pool), serialize: undefined, deserialize: undefined }),
};

/** @type {Record<string, (job: Job, load: Load) => Promise<SharedCache>>} */
export const SHARED_CACHES = {
  async geecache(job, load) {
    const pool = await openPool(job);
    return {
      ...(await GEECACHE_APIS[job.api ?? "group"](job, load, pool)),
      async waitUntilReady() {
        const deadline = performance.now() + READY_TIMEOUT_MS;
        while (!pool.stats().peers.every((peer) => peer.up)) {
          if (performance.now() > deadline) throw new Error(`a peer is still down after ${READY_TIMEOUT_MS} ms`);
          await sleep(20);
        }
      },
    };
  },

  "node-redis": (job, load) => openRedisCache(job, load),

  "node-redis-l1": (job, load) =>
    openRedisCache(job, load, { clientSideCache: { ttl: job.ttl, maxEntries: job.entries, recordStats: false } }),

  async "keyv-redis"(job, load) {
    const { default: KeyvRedis } = await import("@keyv/redis");
    const store = new KeyvRedis(`redis://127.0.0.1:${job.port}`);
    await store.getClient();
    return openCacheManager(job, load, { store });
  },

  async "bentocache-redis-l1"(job, load) {
    const { BentoCache, bentostore } = await import("bentocache");
    const { memoryDriver } = await import("bentocache/drivers/memory");
    const { redisBusDriver, redisDriver } = await import("bentocache/drivers/redis");
    const connection = getIoredisOptions(job);
    // With `serialize: false`, bentocache 1.6.1 copies JSON text from L2 into L1 and throws on the next hit.
    const store = bentostore()
      .useL1Layer(memoryDriver({ maxItems: job.entries }))
      .useL2Layer(redisDriver({ connection }))
      .useBus(redisBusDriver({ connection }));
    const cache = new BentoCache({ default: "tiered", stores: { tiered: store } }).use("tiered");
    return {
      get: (key) => cache.getOrSet({ key, ttl: job.ttl, factory: () => load(key) }),
      delete: (key) => cache.delete({ key }),
    };
  },
};
