// Running other programs, and saying so.

import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { delimiter, join } from "node:path";
import { fileURLToPath } from "node:url";

export const root = fileURLToPath(new URL("../..", import.meta.url));

/**
 * Says what is being done. On stderr, since `npm pack --json` shares stdout with the build.
 * @param {string} message
 */
export function say(message) {
  console.error(`geecache: ${message}`);
}

/**
 * @param {string} message
 * @returns {never}
 */
export function fail(message) {
  say(message);
  process.exit(1);
}

/**
 * Runs a program to its end, and exits if it fails.
 * @param {string} program
 * @param {string[]} args
 * @param {import("node:child_process").SpawnSyncOptions} [options]
 */
export function run(program, args, options = {}) {
  const { status, error } = spawnSync(program, args, { cwd: root, stdio: "inherit", ...options });
  if (status !== 0) fail(`${[program, ...args].join(" ")} failed${error ? `: ${error.message}` : ""}`);
}

/**
 * Like `run`, for set-up, whose output belongs on stderr.
 * @param {string} program
 * @param {string[]} args
 * @param {import("node:child_process").SpawnSyncOptions} [options]
 */
export function setUp(program, args, options = {}) {
  run(program, args, { stdio: ["ignore", 2, 2], ...options });
}

/**
 * Like `setUp`, but does not block, so that several programs can run concurrently.
 * @param {string} program
 * @param {string[]} args
 * @param {import("node:child_process").SpawnOptions} [options]
 */
export async function setUpAsync(program, args, options = {}) {
  const child = spawn(program, args, { cwd: root, stdio: ["ignore", 2, 2], ...options });
  const [status] = await once(child, "exit").catch((error) => [error.message]);
  if (status !== 0) fail(`${[program, ...args].join(" ")} failed: ${status ?? child.signalCode}`);
}

/**
 * What a program prints, or `undefined` if it is missing or fails.
 * @param {string} program
 * @param {string[]} args
 * @returns {string | undefined}
 */
export function output(program, args) {
  const { status, stdout } = spawnSync(program, args, { cwd: root, encoding: "utf8" });
  return status === 0 ? stdout.trim() : undefined;
}

/** @param {string} directory */
export function putFirstOnPath(directory) {
  process.env.PATH = directory + delimiter + process.env.PATH;
}

/**
 * A program from the root package's devDependencies.
 * @param {string} name
 */
export function bin(name) {
  return join(root, "node_modules", ".bin", name);
}
