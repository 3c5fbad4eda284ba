// Runs the scenario that its argument names, and prints the real memory that it left in use.

import { setImmediate as nextTurn } from "node:timers/promises";
import { Group, PeerPool, SingleFlight } from "geecache";
import { getMemoryUsage } from "../../support/memory.js";
import { seeded } from "../../support/random.js";

const BUDGET = 16 << 20;

/** The heap, with buffers and wasm memory. Finalizers run between the collections. */
async function inUse() {
  for (let round = 0; round < 4; round++) {
    globalThis.gc();
    await nextTurn();
  }
  return getMemoryUsage();
}

async function fill(count, getter, load = (group, key) => group.get(key)) {
  const group = new Group({ getter, maxBytes: BUDGET });
  await group.get("warm");
  const before = await inUse();
  for (let index = 0; index < count; index++) await load(group, `key:${index}`);
  return { budget: BUDGET, grown: (await inUse()) - before, ...group.stats() };
}

/** The growth over 100,000 calls of `use`, after enough calls for tables and wasm memory to reach their size. */
async function repeat(use) {
  const round = async () => {
    for (let index = 0; index < 10_000; index++) await use(index);
    return inUse();
  };
  for (let count = 0; count < 4; count++) await round();
  const before = await round();
  let after;
  for (let count = 0; count < 10; count++) after = await round();
  return { grown: after - before };
}

async function usedGroup(options) {
  const group = new Group({ getter: (key) => `${key} of ${group.name}`, onEvent: () => group, ...options });
  await group.get("k");
  return group;
}

function keyedBy(count, nextName) {
  return Object.fromEntries(Array.from({ length: count }, () => [nextName(), 1]));
}

let serial = 0;
const random = seeded(1);
const WIDE_ROW = JSON.stringify(keyedBy(30, () => `column${++serial}`));

const SCENARIOS = {
  tiny: () => fill(1_000_000, (key) => key.length),
  rows: () => fill(60_000, (key) => ({ key, name: key.repeat(5), at: new Date(), roles: ["a", key], score: Math.PI })),
  wide: () => fill(60_000, () => JSON.parse(WIDE_ROW)),
  carts: () => fill(60_000, () => keyedBy(3, () => ++serial % 997)),
  ids: () => fill(20_000, () => keyedBy(20, () => `id-${(++serial).toString(36).padStart(20, "0")}`)),
  reloaded() {
    const getter = (key) => keyedBy(20, () => `${key}-${serial++ % 20}`);
    return fill(12_000, getter, async (group, key) => {
      for (let count = 0; count < 10; count++) await group.delete(key).then(() => group.get(key));
    });
  },
  labels: () => fill(40_000, () => keyedBy(8, () => `label${random(200)}`)),
  bare: () => fill(60_000, () => ({ __proto__: null, a: 1, b: 2, c: 3, d: 4, e: 5, f: 6 })),
  excerpts: () =>
    fill(5_000, (key) => {
      const page = key.padEnd(50_000, "page ");
      return key.length % 2 === 0 ? page.slice(0, 100) : { titles: [page.slice(0, 100)] };
    }),
  longExcerpts: () => fill(20, (key) => key.padEnd(50_000_000, "page ").slice(0, 100_000)),
  instances: () =>
    fill(60_000, (key) => ({ key, at: Temporal.Now.instant(), byId: new Map([[1, 2]]), link: new URL(`a:${key}`) })),
  closed: () => repeat(async () => (await usedGroup()).close()),
  unclosed: () => repeat(() => usedGroup()),
  pooled() {
    const pool = new PeerPool({ self: "http://a.test", peers: ["http://a.test"], secret: false });
    return repeat(async (index) => (await usedGroup({ name: `g${index}`, pool })).close());
  },
  flights: () => repeat(() => new SingleFlight().do("k", String)),
  failures() {
    const error = new Error("down");
    const { signal } = new AbortController();
    const group = new Group({ getter: () => Promise.reject(error) });
    return repeat((index) => group.get(`k${index}`, { signal }).catch(() => {}));
  },
};

console.log(JSON.stringify(await SCENARIOS[process.argv[2]]()));
