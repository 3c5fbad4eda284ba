import { bin, run } from "./lib/shell.js";
import { needPackages, needRust } from "./lib/tools.js";

needRust();
needPackages(".");
run("cargo", ["fmt", "--all"]);
run("cargo", ["fmt", "--manifest-path", "scripts/bindgen/Cargo.toml"]);
run(bin("biome"), ["check", "--write", "--error-on-warnings"]);
