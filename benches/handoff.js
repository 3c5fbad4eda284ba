// Hands a full group of rows over from one process to another, at the default `maxBytes` and at ten times that.
//
//   node scripts/run.js --node-only benches/handoff.js [MEBIBYTES...]
//
// Targets: `close()` within 3 s for 64 MiB, time and memory linear in the size, and no event loop stall above 50 ms.

import { fork } from "node:child_process";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { Group, PeerPool } from "geecache";
import { serve } from "geecache/node";
import { findFreePorts } from "../tests/js/support/ports.js";
import { KEYS, VALUES } from "./work/data.js";

const MEBIBYTE = 2 ** 20;
const DEFAULT_SIZES = [64, 640];
const MAX_SIZE = 3_072;
/** The approximate size of one value as JSON. */
const VALUE_BYTES = 1_000;
const FILL_BATCH_SIZE = 500;

/** Returns the live maxima, in ms, of the gaps between timer ticks. `cpuTime` excludes waits for a processor. */
function monitorStalls() {
  const readTimes = () => {
    const { user, system } = process.threadCpuUsage();
    return { wallTime: performance.now(), cpuTime: (user + system) / 1_000 };
  };
  const maxima = { wallTime: 0, cpuTime: 0 };
  let previous = readTimes();
  setInterval(() => {
    const current = readTimes();
    for (const name of Object.keys(maxima)) maxima[name] = Math.max(maxima[name], current[name] - previous[name]);
    previous = current;
  }, 1);
  return maxima;
}

async function runMember({ self, maxBytes }) {
  const pool = new PeerPool({ self, peers: [], secret: "handoff benchmark" });
  const getter = (key) => VALUES.rows.make(KEYS.short.idOf(key), VALUE_BYTES);
  const group = new Group({ name: "rows", pool, maxBytes, getter });
  let initialRss;
  let stalls;
  const commands = {
    setPeers: (urls) => pool.setPeers(urls),
    /** Loads only keys that this member owns, so that `close()` has to transfer them all. */
    async fillGroup() {
      for (let id = 0; group.stats().evictions === 0;) {
        const keys = Array.from({ length: FILL_BATCH_SIZE }, () => KEYS.short.keyOf(id++));
        await group.getMany(keys.filter((key) => pool.owner(key) === self));
        // Turns the event loop, or this member would count as paused.
        await sleep(0);
      }
      return group.stats().entries;
    },
    startMeasuring() {
      initialRss = process.memoryUsage.rss();
      stalls = monitorStalls();
    },
    async closePool() {
      const startTime = performance.now();
      await pool.close();
      return performance.now() - startTime;
    },
    async getReport() {
      // Lets the timer record a stall that has just ended.
      await sleep(10);
      const peakRss = process.resourceUsage().maxRSS * 1_024;
      return { handoffs: group.stats().handoffs, initialRss, peakRss, stalls };
    },
  };
  await serve(pool);
  process.on("message", async ([command, ...args]) => process.send({ result: await commands[command](...args) }));
  process.on("disconnect", () => process.exit());
  process.send({});
}

async function startMember(self, mebibytes) {
  // All groups of a process stay within half of its heap limit.
  const execArgv = [`--max-old-space-size=${Math.max(4_096, 3 * mebibytes)}`];
  const env = { ...process.env, HANDOFF_MEMBER: JSON.stringify({ self, maxBytes: mebibytes * MEBIBYTE }) };
  const child = fork(import.meta.filename, { env, execArgv });
  child.on("exit", (code, signal) => {
    if (code !== 0) throw new Error(`member ${self} exited with ${code ?? signal}`);
  });
  await once(child, "message");
  const call = async (...message) => {
    child.send(message);
    return (await once(child, "message"))[0].result;
  };
  return { child, call };
}

async function measureHandoff(mebibytes) {
  const urls = (await findFreePorts(2)).map((port) => `http://127.0.0.1:${port}`);
  const members = await Promise.all(urls.map((url) => startMember(url, mebibytes)));
  const callAll = (...message) => Promise.all(members.map(({ call }) => call(...message)));
  await callAll("setPeers", urls);
  // Longer than the first exchange of statuses.
  await sleep(1_500);
  const entryCount = await members[0].call("fillGroup");
  await callAll("startMeasuring");
  const closeTime = await members[0].call("closePool");
  const [source, receiver] = await callAll("getReport");
  for (const { child } of members) child.disconnect();
  const formatRss = ({ initialRss, peakRss }) =>
    `${Math.round(initialRss / MEBIBYTE)}, ${Math.round(peakRss / MEBIBYTE)}`;
  const formatStalls = ({ stalls }) => `${Math.round(stalls.wallTime)}, ${Math.round(stalls.cpuTime)}`;
  return {
    "close() (ms)": Math.round(closeTime),
    "entries held": entryCount,
    "entries moved": receiver.handoffs,
    "source RSS before, peak (MiB)": formatRss(source),
    "receiver RSS before, peak (MiB)": formatRss(receiver),
    "source longest stall in wall, CPU time (ms)": formatStalls(source),
    "receiver longest stall in wall, CPU time (ms)": formatStalls(receiver),
  };
}

async function runBenchmark(sizes) {
  if (!sizes.every((size) => Number.isInteger(size) && size >= 1 && size <= MAX_SIZE)) {
    console.error(`usage: benches/handoff.js [MEBIBYTES...], each an integer from 1 to ${MAX_SIZE}`);
    process.exit(1);
  }
  for (const size of sizes) console.log(`${size} MiB:`, await measureHandoff(size));
}

if (process.env.HANDOFF_MEMBER === undefined) {
  await runBenchmark(process.argv.length > 2 ? process.argv.slice(2).map(Number) : DEFAULT_SIZES);
} else {
  await runMember(JSON.parse(process.env.HANDOFF_MEMBER));
}
