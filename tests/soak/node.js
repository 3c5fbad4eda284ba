// One process of the soak. It does what main.js tells it, and reads its origin from there.

import { readdirSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { Group, PeerPool } from "geecache";
import { serve } from "geecache/node";
import { getMemoryUsage } from "../js/support/memory.js";
import { Channel } from "./channel.js";
import { tagOf, valueAt } from "./model.js";

const [self, ...peers] = process.argv.slice(2);
const pool = new PeerPool({ self, peers, secret: process.env.SOAK_SECRET });
const group = new Group({
  name: "soak",
  pool,
  // Small and short enough that eviction, expiry and background refreshes all go on.
  maxBytes: 512 << 10,
  ttl: 20_000,
  staleWhileRevalidate: 5_000,
  staleIfError: 10_000,
  async getter(key, ctx) {
    const { version, delay, fails } = await main.call("read", key);
    await sleep(delay, undefined, { signal: ctx.signal });
    if (fails) throw Object.assign(new Error("the origin failed"), { code: "ORIGIN" });
    ctx.tags = [tagOf(key)];
    return valueAt(key, version);
  },
});
await serve(pool);

// An unhandled rejection ends the process, as is Node's default, and that fails the soak.
const main = new Channel(process, {
  get: (key, timeout) => group.get(key, timeout === undefined ? undefined : { signal: AbortSignal.timeout(timeout) }),
  getMany: (keys) => group.getMany(keys),
  set: (key, version) => group.set(key, valueAt(key, version), { tags: [tagOf(key)] }),
  deleteMany: (keys) => group.deleteMany(keys),
  deleteTag: (tag) => group.deleteTag(tag),
  clear: () => group.clear(),
  setPeers: (urls) => pool.setPeers(urls),
  measure() {
    globalThis.gc();
    return {
      kilobytes: Math.round(getMemoryUsage() / 1_024),
      descriptors: readdirSync("/dev/fd").length,
      handles: process.getActiveResourcesInfo().length,
    };
  },
  stats: () => group.stats(),
  // Nothing else ends the process, so it stays if the pool has left anything alive.
  async close() {
    await pool.close();
    process.disconnect();
  },
});
process.on("disconnect", () => pool.close());
process.send({ isReady: true });
