// One process of a test cluster. It does what its parent asks, and its origin is a directory that all of them share.

import { appendFileSync, existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";
import { Group, PeerPool } from "geecache";
import { serve } from "geecache/node";
import { serveCommands } from "../support/remote-process.js";

const { origin, usesFetch, loadTime, ...options } = JSON.parse(process.argv[2]);
const events = [];
const pool = new PeerPool({ ...options, fetch: usesFetch ? fetch : undefined, onEvent: (event) => events.push(event) });

/** A key's value is its file's text, or else its own name. A key like `slow:5000:a` takes that long. */
async function getter(key) {
  appendFileSync(join(origin, "loads"), `${key}\n`);
  const value = existsSync(join(origin, key)) ? readFileSync(join(origin, key), "utf8") : key;
  await sleep(Number(key.match(/^slow:(\d+)/)?.[1] ?? loadTime));
  return value;
}

const group = new Group({ name: "g", getter, pool });
let traffic;
let isDriving = false;
let coldKeys = 0;

async function timedGet(key) {
  const start = performance.now();
  const value = await group.get(key);
  return { value, waited: performance.now() - start };
}

/** Keeps asking for a mix of cold and warm keys until it is stopped. */
async function drive(callers) {
  const report = { gets: 0, faults: [], longestWait: 0 };
  const call = async () => {
    while (isDriving) {
      const count = report.gets++;
      const key = count % 2 === 0 ? `cold:${process.pid}:${coldKeys++}` : `warm:${count % 100}`;
      const { value, waited = 0 } = await timedGet(key).catch((error) => ({ value: String(error) }));
      if (value !== key) report.faults.push({ key, value });
      report.longestWait = Math.max(report.longestWait, waited);
      await nextTurn();
    }
  };
  await Promise.all(Array.from({ length: callers }, call));
  return report;
}

const COMMANDS = {
  get: (key) => group.get(key),
  timedGets: (keys) => Promise.all(keys.map(timedGet)),
  peek: (key) => group.peek(key),
  delete: (key) => group.delete(key),
  setPeers: (peers) => pool.setPeers(peers),
  stats: () => ({ ...group.stats(), ...pool.stats(), events }),
  startTraffic(callers) {
    isDriving = true;
    traffic = drive(callers);
  },
  stopTraffic() {
    isDriving = false;
    return traffic;
  },
  /** Holds up the event loop, without using the processor, while a get is on its way. */
  async getWhileBlocked(key, turnsFirst, duration) {
    const get = group.get(key);
    for (let turn = 0; turn < turnsFirst; turn++) await nextTurn();
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, duration);
    return get;
  },
};

if (options.self !== undefined) await serve(pool);
serveCommands(COMMANDS);
