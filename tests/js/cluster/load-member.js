// A member process for tests of load. Its groups are `users` and `pages`, and its origin is in memory.

import { writeSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { Group, PeerPool } from "geecache";
import { serve } from "geecache/node";
import { times } from "../support/arrays.js";
import { getMemoryUsage } from "../support/memory.js";
import { serveCommands } from "../support/remote-process.js";

setFlagsFromString("--expose-gc");
const collectGarbage = runInNewContext("gc");

const { loadTime = 0, ...options } = JSON.parse(process.argv[2]);
const peerDownCauses = [];
const pool = new PeerPool({
  ...options,
  onEvent: (event) => event.type === "peerDown" && peerDownCauses.push(event.cause),
});
let loadCount = 0;
let stallTimer;

function loadUser(key) {
  loadCount++;
  return sleep(loadTime, key);
}

const users = new Group({ name: "users", pool, getter: loadUser });
// A page's key is its size in bytes.
const pages = new Group({ name: "pages", pool, getter: (key) => new Uint8Array(Number(key)).fill(1) });

await serve(pool);
serveCommands({
  getUser: (key) => users.get(key),
  peekUser: (key) => users.peek(key),
  getPageLength: async (key) => (await pages.get(key)).length,
  getReport: () => ({ loadCount, peerDownCauses }),
  /** Returns whether every peer is up, and forgets that any was down while it started. */
  async reachPeers() {
    const { unreached } = await users.delete("connect");
    peerDownCauses.length = 0;
    return unreached.length === 0 && pool.stats().peers.every(({ up }) => up);
  },
  measureMemory() {
    collectGarbage();
    // The first collection frees buffers in the background.
    collectGarbage();
    return getMemoryUsage();
  },
  /** Gets `keyCount` keys in one tick, and returns how many have a wrong result. */
  async runBurst(keyCount) {
    const results = await Promise.allSettled(times(keyCount, (index) => users.get(`key ${index}`)));
    return results.filter(({ value }, index) => value !== `key ${index}`).length;
  },
  /** Blocks each turn of the event loop for `duration` ms, and prints a line before each. */
  startStalling(duration) {
    stallTimer = setInterval(() => {
      writeSync(process.stdout.fd, "stall\n");
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, duration);
    }, 1);
  },
  stopStalling: () => clearInterval(stallTimer),
});
