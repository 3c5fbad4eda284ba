// Runs the scenario that its argument names, and prints its measurements.

import { setImmediate as nextTurn } from "node:timers/promises";
import { Group } from "geecache";
import { times } from "../../support/arrays.js";

const getter = (key) => ({ key, body: key.padEnd(4_000, "x") });
const sumStat = (groups, name) => groups.reduce((sum, group) => sum + group.stats()[name], 0);

/** Loads 2 GB into `groups` in turn. A busy group reads 10 MB of its own meanwhile. */
async function fill(groups, selectIndex) {
  const busy = new Group({ getter });
  for (let index = 0; index < 500_000; index++) {
    await groups[selectIndex(index)].get(`key${index}`);
    await busy.get(`key${index % 2_500}`);
  }
  return { bytes: sumStat([busy, ...groups], "bytes"), evictions: sumStat(groups, "evictions"), busy: busy.stats() };
}

/** The CPU time of this thread in ms, which other processes do not inflate. */
function getCpuTime() {
  const { user, system } = process.threadCpuUsage();
  return (user + system) / 1_000;
}

/** The longest turn of the event loop while a million entries are invalidated and reclaimed. */
async function measureStall(invalidate) {
  const group = new Group({ getter: String, maxBytes: 1 << 30 });
  for (let index = 0; index < 1_000_000; index++) await group.set(`key${index}`, index, { tags: ["tag"] });
  globalThis.gc();
  let [longestTurn, turnCount, startTime] = [0, 0, getCpuTime()];
  await invalidate(group);
  const survivorCount = times(1_000, (index) => group.peek(`key${index * 1_000 + 999}`)).filter(Boolean).length;
  do {
    await nextTurn();
    [longestTurn, startTime] = [Math.max(longestTurn, getCpuTime() - startTime), getCpuTime()];
    turnCount++;
  } while (group.stats().bytes > 0);
  return { survivorCount, turnCount, longestTurn };
}

const createGroups = () => times(50, () => new Group({ getter }));

const SCENARIOS = {
  interleaved: () => fill(createGroups(), (index) => index % 50),
  sequential: () => fill(createGroups(), (index) => Math.floor(index / 10_000)),
  oversized: () => fill([new Group({ getter, maxBytes: 1 << 30 })], () => 0),
  deleteTag: () => measureStall((group) => group.deleteTag("tag")),
  clear: () => measureStall((group) => group.clear()),
};

console.log(JSON.stringify(await SCENARIOS[process.argv[2]]()));
