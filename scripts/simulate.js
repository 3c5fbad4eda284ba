// Runs the simulation in tests/sim.
//
//   npm run simulate -- [COUNT]             the first COUNT seeds; 100,000 by default
//   npm run simulate -- --seed NUMBER       one seed, with a trace
//   npm run simulate -- --mutants [NAME...] expects a failure for each safeguard taken out

import { spawnSync } from "node:child_process";
import { cpSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { loadMutants } from "./lib/mutants.js";
import { fail, root, run, say } from "./lib/shell.js";
import { needRust } from "./lib/tools.js";

const USAGE = "usage: npm run simulate -- [COUNT | --seed NUMBER | --mutants [NAME...]]";
const DEFAULT_SEEDS = "100000";
const TEST = ["--test", "sim", "histories", "--", "--nocapture"];

/**
 * @param {string | undefined} text
 * @returns {string}
 */
function wholeNumber(text = "") {
  const digits = text.replace(/[,_]/g, "");
  return /^\d+$/.test(digits) ? digits : fail(USAGE);
}

/** @param {Record<string, string>} settings */
function simulate(settings) {
  run("cargo", ["test", "--locked", "--release", ...TEST], { env: { ...process.env, ...settings } });
}

/**
 * A copy of the crate that is removed on exit. Its version differs, so that it can share the compiled
 * dependencies without cargo ever taking it for the real one.
 */
function copyCrate() {
  const copy = mkdtempSync(join(tmpdir(), "geecache-mutant-"));
  process.on("exit", () => rmSync(copy, { recursive: true, force: true }));
  for (const path of ["Cargo.lock", "src", "examples", "tests/sim"]) {
    cpSync(join(root, path), join(copy, path), { recursive: true });
  }
  const manifest = readFileSync(join(root, "Cargo.toml"), "utf8");
  writeFileSync(join(copy, "Cargo.toml"), manifest.replace(/^version = ".*"/m, 'version = "0.0.0-mutant"'));
  return copy;
}

/**
 * The first failure that the simulation reports for a crate, if any.
 * @param {string} cwd
 * @returns {string | undefined}
 */
function firstFailure(cwd) {
  const env = { ...process.env, CARGO_TARGET_DIR: join(root, "target"), SIM_SEEDS: DEFAULT_SEEDS };
  const { status, stdout, stderr } = spawnSync("cargo", ["test", ...TEST], { cwd, env, encoding: "utf8" });
  const failure = /^seed \d+ breaks .*/m.exec(stdout)?.[0];
  return failure ?? (status === 0 ? undefined : fail(`the simulation did not run:\n${stderr}`));
}

/** @param {string[] | undefined} names Defaults to all mutants. */
function tryMutants(names) {
  const mutants = loadMutants(names);
  const copy = copyCrate();
  const survivors = mutants.filter(({ name, file, source, mutated }) => {
    say(`taking out ${name}`);
    writeFileSync(join(copy, file), mutated);
    const failure = firstFailure(copy);
    writeFileSync(join(copy, file), source);
    console.log(`${name}: ${failure ?? "NOT CAUGHT"}`);
    return failure === undefined;
  });
  if (survivors.length > 0) fail(`not caught: ${survivors.map(({ name }) => name).join(", ")}`);
}

const [first = DEFAULT_SEEDS, ...rest] = process.argv.slice(2);
needRust();
if (first === "--mutants") tryMutants(rest.length > 0 ? rest : undefined);
else if (first === "--seed") simulate({ SIM_REPLAY: wholeNumber(rest[0]) });
else simulate({ SIM_SEEDS: wholeNumber(first) });
