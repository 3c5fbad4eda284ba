// One contestant on one row. To run it alone, as under a profiler:
//
//     node --cpu-prof benches/worker.js ROW [CONTESTANT] [SECONDS] [FOLDER_OF_TRACES]
//
// The harness passes settings as JSON in place of SECONDS. The worker then prints how many calls
// one step makes, and answers each number of steps on its input with the milliseconds that they took.
// A line of the form `COMMAND [NUMBER]` calls one of the work's commands, and is answered with JSON.

import process from "node:process";
import { createInterface } from "node:readline";
import { setImmediate } from "node:timers";
import { ROWS } from "./rows.js";
import { readTrace } from "./work/traces.js";

/**
 * @typedef {object} Work
 * @property {(steps: number) => Promise<number>} [run] Returns the elapsed milliseconds.
 * @property {Record<string, (argument: number) => unknown>} [commands]
 * @typedef {(job: import("./rows.js").Job) => Promise<Work>} Prepare
 */

/** The modules of the works that span processes. Importing by a variable keeps them out of other runtimes' bundles. */
const NETWORK_WORKS = {
  remote: "./work/remote.js",
  replay: "./work/replay.js",
  delay: "./work/delay.js",
  members: "./work/members.js",
};

/** @type {Prepare} */
async function prepareWork(job) {
  if (job.work in NETWORK_WORKS) return (await import(NETWORK_WORKS[job.work])).prepare(job);
  const { prepare } = await import("./work/works.js");
  return { run: await prepare(job, () => new Promise((resolve) => setImmediate(resolve))) };
}

const [name, contestant = "geecache", how = "3", traces] = process.argv.slice(2);
const row = ROWS.find((row) => row.name === name);
const isDriven = how.startsWith("{");
if (row === undefined) throw new Error(`there is no row "${name}"; see npm run bench -- --list`);
if (!isDriven && row.host !== "node") throw new Error(`use npm run bench -- ${name} --node-option=--cpu-prof`);

const job = { ...row, contestant, traces, ...(isDriven ? JSON.parse(how) : {}) };
if (job.trace !== undefined) job.ids = readTrace(job);
const { run, commands } = await prepareWork(job);
const width = job.ids?.length ?? job.width ?? 1;

if (isDriven) {
  process.stdout.write(`${width}\n`);
  for await (const line of createInterface({ input: process.stdin })) {
    const [command, argument] = line.split(" ");
    const reply = await (/^\d/.test(line) ? run(Number(line)) : commands[command](Number(argument)));
    process.stdout.write(`${JSON.stringify(reply ?? null)}\n`);
  }
} else {
  const end = performance.now() + 1_000 * Number(how);
  for (let steps = 1; performance.now() < end;) {
    const ms = await run(steps);
    if (ms < 200) steps *= 2;
    else console.log(`${((1e6 * ms) / (steps * width)).toFixed(1)} ns per call`);
  }
}
process.exit();
