// Child processes, none of which outlives the harness.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { basename } from "node:path";
import { createInterface } from "node:readline";

/**
 * @typedef {object} Player A contestant that is set up and waiting.
 * @property {number} [width] The calls in one step.
 * @property {(steps: number) => Promise<number>} [run] Gives the milliseconds that the steps took.
 * @property {(callCount: number) => Promise<unknown>} [warmUp] Makes that many of a row's `warmUpCalls`.
 * @property {() => Promise<Metrics>} [readMetrics] Returns the metrics of all timed rounds together.
 * @property {() => Promise<Metrics>} [sampleMetrics] Runs one round of a separate pass, and returns its metrics.
 * @typedef {Player & { call(command: string, argument?: number): Promise<any> }} Worker
 * @typedef {Record<string, number>} Metrics Figures other than throughput, by their key in `METRICS`.
 */

/** @type {(() => unknown)[]} */
const stoppers = [];
/** @type {Set<import("node:child_process").ChildProcess>} */
const running = new Set();

process.on("exit", () => {
  for (const child of running) child.kill();
});
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit(1));

/** @param {() => unknown} stop */
export function onStop(stop) {
  stoppers.push(stop);
}

/** Stops all that has been started, the last first. */
export async function stopAll() {
  for (const stop of stoppers.splice(0).reverse()) await stop();
}

/**
 * @param {string} program
 * @param {string[]} args
 * @param {{ isServer?: boolean }} [options] All but servers end with their input, and so can write a profile.
 */
export function start(program, args, { isServer = false } = {}) {
  const child = spawn(program, args, { stdio: ["pipe", "pipe", "inherit"] });
  const exited = once(child, "exit").finally(() => running.delete(child));
  running.add(child);
  // A child that has died is reported by `read`.
  child.stdin.on("error", () => {});
  onStop(() => {
    if (isServer) child.kill();
    else child.stdin.end();
    return exited;
  });
  const lines = createInterface({ input: child.stdout })[Symbol.asyncIterator]();
  return {
    /** @param {number | string} line */
    write: (line) => child.stdin.write(`${line}\n`),
    /** @returns {Promise<string>} */
    async read() {
      const { done, value } = await lines.next();
      if (done) throw new Error(`${basename(program)} ${args.slice(-3).join(" ")} failed`);
      return value;
    },
  };
}

/**
 * Starts a program that speaks as worker.js does.
 * @type {(program: string, args: string[]) => Promise<Worker>}
 */
export async function startPlayer(program, args) {
  const { read, write } = start(program, args);
  return {
    width: Number(await read()),
    async run(steps) {
      write(steps);
      return Number(await read());
    },
    async call(command, argument) {
      write(`${command} ${argument ?? ""}`);
      return JSON.parse(await read());
    },
  };
}

/** @param {() => Promise<unknown>} work */
export async function timed(work) {
  const start = performance.now();
  await work();
  return performance.now() - start;
}
