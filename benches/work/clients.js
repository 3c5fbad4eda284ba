// Connections that the rows across processes share.

/** @typedef {{ self?: string, peers: string[], fetch?: typeof globalThis.fetch }} PoolOptions */

/**
 * Creates a pool with default options. A pool with `self` is a member, and listens.
 * @param {PoolOptions} options
 */
export async function openPool({ self, peers, fetch }) {
  const { PeerPool } = await import("geecache");
  const { serve } = await import("geecache/node");
  const pool = new PeerPool({ self, peers, secret: "for the benchmarks only", fetch });
  if (self !== undefined) await serve(pool);
  return pool;
}

/**
 * Creates a pool with one group in it.
 * @param {PoolOptions} options
 * @param {(key: string) => Promise<unknown>} getter
 */
export async function openGroup(options, getter) {
  const { Group } = await import("geecache");
  const pool = await openPool(options);
  return { pool, group: new Group({ name: "users", getter, pool }) };
}

/**
 * Connects node-redis, which pipelines each tick's commands. Disabling the command timeout saves work per command.
 * @param {number} port
 * @param {object} [options] Further options of `createClient`.
 */
export async function connectRedis(port, options) {
  const { createClient } = await import("redis");
  const socket = { host: "127.0.0.1", port };
  return createClient({ socket, RESP: 3, commandOptions: { timeout: undefined }, ...options }).connect();
}

/**
 * The ioredis options for bentocache. Auto-pipelining only adds latency to a single call.
 * @param {import("../rows.js").Job} job
 */
export const getIoredisOptions = ({ port, lanes }) => ({ host: "127.0.0.1", port, enableAutoPipelining: lanes > 1 });

/** @type {(laneCount: number, runLane: () => Promise<void>) => Promise<unknown>} */
export const runConcurrently = (laneCount, runLane) => Promise.all(Array.from({ length: laneCount }, runLane));
