// Every check of the project. `npm test -- STEP...` runs only the named steps, and
// `npm test -- tests/js/DIRECTORY/NAME.test.js` only those files.

import { readdirSync } from "node:fs";
import { join } from "node:path";
import { build } from "./lib/build.js";
import { loadMutants } from "./lib/mutants.js";
import { chromedriver, chromium } from "./lib/programs.js";
import { findRustViolations } from "./lib/rust-layers.js";
import { bin, fail, root, run, say } from "./lib/shell.js";
import { needPackages, needRust, needWasmTestTools, WASM_TARGET } from "./lib/tools.js";

const DENY_WARNINGS = ["--", "--deny", "warnings"];

/** @param {string[]} files */
async function runJsTests(files) {
  await build();
  needPackages("tests");
  // One file at a time: several start processes of their own, and hold them to deadlines.
  run(process.execPath, [
    "--expose-gc",
    "--test",
    "--test-concurrency=1",
    "--test-timeout=600000",
    "--test-reporter=spec",
    ...files,
  ]);
}

/** @type {Record<string, () => unknown>} */
const STEPS = {
  lint() {
    needPackages(".");
    run(bin("biome"), ["ci", "--error-on-warnings"]);
    const violations = findRustViolations(join(root, "src"));
    if (violations.length > 0) fail(`the imports in src/ violate the layers:\n  ${violations.join("\n  ")}`);
    loadMutants();
    needRust();
    run("cargo", ["fmt", "--all", "--check"]);
    run("cargo", ["fmt", "--check", "--manifest-path", "scripts/bindgen/Cargo.toml"]);
    run("cargo", ["clippy", "--locked", "--workspace", "--all-targets", "--all-features", ...DENY_WARNINGS]);
    run("cargo", [
      "clippy",
      "--locked",
      "--lib",
      "--tests",
      "--all-features",
      "--target",
      WASM_TARGET,
      ...DENY_WARNINGS,
    ]);
    run("cargo", ["doc", "--locked", "--no-deps", "--all-features"], {
      env: { ...process.env, RUSTDOCFLAGS: "--deny warnings" },
    });
  },
  async types() {
    await build();
    run(bin("tsc"), ["--noEmit"]);
    run(bin("tsc"), ["--project", "scripts"]);
    run(bin("tsc"), ["--project", "www"]);
  },
  rust() {
    needRust();
    run("cargo", ["test", "--locked", "--all-features"]);
  },
  wasm() {
    needRust();
    needWasmTestTools();
    const test = ["test", "--mode", "no-install"];
    const cargo = ["--", "--locked", "--features", "bindings", "--test", "wasm"];
    // wasm-pack builds with both profiles. Made alike, they compile once.
    const env = { ...process.env, CARGO_PROFILE_TEST_OPT_LEVEL: "0", CARGO_PROFILE_DEV_DEBUG: "false" };
    run("wasm-pack", [...test, "--node", ...cargo], { env });
    const driver = chromium() && chromedriver();
    if (driver === undefined) return;
    run("wasm-pack", [...test, "--headless", "--chrome", "--chromedriver", driver, ...cargo], {
      env: { ...env, WASM_BINDGEN_USE_BROWSER: "1", WASM_BINDGEN_TEST_TIMEOUT: "120" },
    });
  },
  js() {
    const files = readdirSync(join(root, "tests", "js"), { recursive: true, encoding: "utf8" });
    return runJsTests(
      files
        .filter((file) => /\.test\.js$/.test(file) && !file.includes("node_modules"))
        .map((file) => join("tests", "js", file)),
    );
  },
};

const asked = process.argv.slice(2);
if (asked.some((name) => name.endsWith(".js"))) {
  await runJsTests(asked);
} else {
  for (const name of asked.length > 0 ? asked : Object.keys(STEPS)) {
    const step = STEPS[name] ?? fail(`there is no step "${name}"; there are ${Object.keys(STEPS).join(", ")}`);
    const start = Date.now();
    say(`step ${name}`);
    await step();
    say(`step ${name} passed in ${Math.round((Date.now() - start) / 1000)} s`);
  }
}
