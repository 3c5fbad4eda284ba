// Builds the package and runs a script: node scripts/run.js [--node-only | --with DIRECTORY] SCRIPT [ARGUMENTS]

import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { build } from "./lib/build.js";
import { root } from "./lib/shell.js";
import { needPackages } from "./lib/tools.js";

const nodeOnly = process.argv[2] === "--node-only";
if (nodeOnly) process.argv.splice(2, 1);
await build({ nodeOnly });
if (process.argv[2] === "--with") needPackages(process.argv.splice(2, 2)[1] ?? ".");
const script = join(root, process.argv[2] ?? "");
process.argv.splice(1, 2, script);
// A path among the arguments is relative to where the user typed it.
process.chdir(process.env.INIT_CWD ?? ".");
await import(pathToFileURL(script).href);
