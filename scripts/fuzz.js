// Fuzzes what peers can send: npm run fuzz -- [--seconds 600] [TARGET...]

import { readdirSync } from "node:fs";
import { basename, join } from "node:path";
import { parseArgs } from "node:util";
import { fail, root, run, say } from "./lib/shell.js";
import { installFromCargo, needRust } from "./lib/tools.js";

const TARGETS = readdirSync(join(root, "fuzz", "fuzz_targets")).map((file) => basename(file, ".rs"));

const { values, positionals } = parseArgs({
  options: { seconds: { type: "string", default: "600" } },
  allowPositionals: true,
});
// To libFuzzer, anything else means for ever.
if (!/^[1-9]\d*$/.test(values.seconds)) fail("--seconds must be a whole number above 0");
for (const target of positionals) {
  if (!TARGETS.includes(target)) fail(`there is no target "${target}"; there are ${TARGETS.join(", ")}`);
}

needRust();
installFromCargo("cargo-fuzz", "0.13.2");

for (const target of positionals.length > 0 ? positionals : TARGETS) {
  say(`fuzzing ${target} for ${values.seconds} s`);
  // A sanitizer would need nightly Rust, and the code under test has no `unsafe`.
  const build = ["--sanitizer", "none", "--debug-assertions"];
  const limits = [`-max_total_time=${values.seconds}`, "-max_len=32768", "-timeout=30", "-print_final_stats=1"];
  run("cargo", ["fuzz", "run", ...build, target, "--", ...limits]);
}
