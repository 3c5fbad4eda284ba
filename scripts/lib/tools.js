// Finds or installs the programs that the project needs. A suitable program on the PATH is preferred. The others are
// installed outside the checkout, so that all clones share them.

import { createHash } from "node:crypto";
import { cpSync, existsSync, mkdirSync, mkdtempSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { fail, output, putFirstOnPath, root, say, setUp, setUpAsync } from "./shell.js";

export const WASM_TARGET = "wasm32-unknown-unknown";
/** 0.15.2 locks a version of webpki-roots that not every registry mirror has. */
const WASM_PACK_VERSION = "0.15.1";
const BINDGEN_FILES = ["Cargo.toml", "Cargo.lock", "src/main.rs"];

const toolsDirectory =
  process.env.GEECACHE_TOOLS ?? join(process.env.XDG_CACHE_HOME ?? join(homedir(), ".cache"), "geecache");

/**
 * Returns the directory `name` under the tools directory. If it is missing, `populate` fills a temporary directory,
 * whose subdirectory `output` is then renamed, so that an interrupted or concurrent run leaves no partial result.
 * @param {string} name
 * @param {(workDirectory: string, outputDirectory: string) => Promise<void>} populate
 */
export async function getCachedDirectory(name, populate) {
  const directory = join(toolsDirectory, name);
  if (existsSync(directory)) return directory;
  mkdirSync(toolsDirectory, { recursive: true });
  const workDirectory = mkdtempSync(`${directory}.partial-`);
  const removeWorkDirectory = () => rmSync(workDirectory, { recursive: true, force: true, maxRetries: 5 });
  process.once("exit", removeWorkDirectory);
  const outputDirectory = join(workDirectory, "output");
  mkdirSync(outputDirectory);
  await populate(workDirectory, outputDirectory);
  if (!existsSync(directory)) renameSync(outputDirectory, directory);
  removeWorkDirectory();
  return directory;
}

/**
 * Installs a conda-forge package. Returns the directory of its programs, or `undefined` without micromamba.
 * @param {string} packageName
 * @returns {string | undefined}
 */
export function installFromConda(packageName) {
  const prefix = join(toolsDirectory, packageName);
  const stamp = join(prefix, ".complete");
  if (!existsSync(stamp)) {
    if (output("micromamba", ["--version"]) === undefined) return undefined;
    say(`installing ${packageName} from conda-forge into ${prefix}`);
    rmSync(prefix, { recursive: true, force: true });
    const channel = ["--override-channels", "--channel", "conda-forge"];
    setUp("micromamba", ["create", "--quiet", "--yes", "--prefix", prefix, ...channel, packageName]);
    writeFileSync(stamp, "");
  }
  return join(prefix, "bin");
}

/**
 * Compiles a crate's programs, unoptimized because each runs only briefly, and puts them on the PATH.
 * @param {string} crate
 * @param {string} version
 */
export function installFromCargo(crate, version) {
  const prefix = join(toolsDirectory, `${crate}-${version}`);
  if (!existsSync(join(prefix, "bin"))) {
    say(`compiling ${crate} ${version} into ${prefix}, once`);
    setUp("cargo", ["install", crate, "--locked", "--debug", "--version", version, "--root", prefix], {
      env: { ...process.env, CARGO_PROFILE_DEV_DEBUG: "false" },
    });
  }
  putFirstOnPath(join(prefix, "bin"));
}

/**
 * Returns the first capture group of `pattern` in the file at `path`.
 * @param {string} path
 * @param {RegExp} pattern
 */
function readVersion(path, pattern) {
  return pattern.exec(readFileSync(path, "utf8"))?.[1] ?? fail(`${path} has no match for ${pattern}`);
}

/** Returns the version of wasm-bindgen in the Cargo.lock of `crateDirectory`. */
export function readBindgenVersion(crateDirectory = root) {
  return readVersion(join(crateDirectory, "Cargo.lock"), /name = "wasm-bindgen"\r?\nversion = "(.+)"/);
}

function hasWasmTarget() {
  return existsSync(output("rustc", ["--print", "target-libdir", "--target", WASM_TARGET]) ?? "");
}

/** Exits unless rustc meets the crate's `rust-version`. Adds the wasm target if it is missing. */
export function needRust() {
  const required = readVersion(join(root, "Cargo.toml"), /rust-version = "(.+)"/);
  const installed = output("rustc", ["--version"])?.split(" ")[1];
  if (installed === undefined) fail(`rustc is not on the PATH; install Rust ${required} or later (https://rustup.rs)`);
  if (installed.localeCompare(required, "en", { numeric: true }) < 0) {
    fail(`rustc is version ${installed}, but ${required} or later is required; run: rustup update`);
  }
  if (hasWasmTarget()) return;
  say(`adding the ${WASM_TARGET} target with rustup`);
  setUp("rustup", ["target", "add", WASM_TARGET]);
}

/**
 * Returns the path of the program in scripts/bindgen, compiled for `version` of wasm-bindgen.
 * @param {string} version
 */
export async function buildBindgen(version) {
  const source = join(root, "scripts", "bindgen");
  const hash = createHash("sha256");
  for (const file of BINDGEN_FILES) hash.update(readFileSync(join(source, file)));
  const name = `bindgen-${version}-${hash.digest("hex").slice(0, 12)}`;
  const directory = await getCachedDirectory(name, async (cwd, outputDirectory) => {
    say(`compiling scripts/bindgen into ${join(toolsDirectory, name)}, once`);
    for (const file of BINDGEN_FILES) cpSync(join(source, file), join(cwd, file));
    await setUpAsync("cargo", ["update", "--quiet", "wasm-bindgen-cli-support", "--precise", version], { cwd });
    // A build directory shared with the core would serialize the two builds on its lock.
    const env = { ...process.env, CARGO_TARGET_DIR: join(cwd, "target"), CARGO_BUILD_BUILD_DIR: join(cwd, "target") };
    await setUpAsync("cargo", ["build", "--quiet", "--locked"], { cwd, env });
    renameSync(join(cwd, "target", "debug", "geecache-bindgen"), join(outputDirectory, "geecache-bindgen"));
  });
  return join(directory, "geecache-bindgen");
}

/** Puts wasm-pack on the PATH, and the test runner of the wasm-bindgen-cli that matches Cargo.lock. */
export function needWasmTestTools() {
  const version = readBindgenVersion();
  if (output("wasm-bindgen", ["--version"]) !== `wasm-bindgen ${version}`)
    installFromCargo("wasm-bindgen-cli", version);
  if (output("wasm-pack", ["--version"]) !== `wasm-pack ${WASM_PACK_VERSION}`) {
    installFromCargo("wasm-pack", WASM_PACK_VERSION);
  }
}

/**
 * Installs the npm packages of `directory`, unless they already match its lock file.
 * @param {string} directory
 */
export function needPackages(directory) {
  const cwd = join(root, directory);
  const stamp = join(cwd, "node_modules", ".installed");
  const lockHash = createHash("sha256")
    .update(readFileSync(join(cwd, "package-lock.json")))
    .digest("hex");
  if (existsSync(stamp) && readFileSync(stamp, "utf8") === lockHash) return;
  // As `postprepare`, the build runs inside the install that has just provided them.
  if (process.env.npm_lifecycle_event !== "postprepare" || !existsSync(join(cwd, "node_modules", "esbuild"))) {
    say(`installing the npm packages of ${join(directory, "package.json")}`);
    setUp("npm", ["ci", "--ignore-scripts", "--include=dev", "--no-dry-run", "--no-audit", "--no-fund"], { cwd });
  }
  writeFileSync(stamp, lockHash);
}
