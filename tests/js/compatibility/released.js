// Builds the released version of the package from the git history.

import { cpSync, mkdirSync } from "node:fs";
import { join } from "node:path";
import { output, say, setUp } from "../../../scripts/lib/shell.js";
import { buildBindgen, getCachedDirectory, readBindgenVersion } from "../../../scripts/lib/tools.js";

/** Version 0.1.0. */
const RELEASED_COMMIT = "bbcd09e881e9cff1e5418856f1c3a9edc77129f4";

/** Returns a directory with the package.json and the pkg/dist of `RELEASED_COMMIT`, building them on first use. */
export function buildReleasedPackage() {
  return getCachedDirectory(`released-${RELEASED_COMMIT}`, async (workDirectory, outputDirectory) => {
    if (output("git", ["cat-file", "-e", `${RELEASED_COMMIT}^{commit}`]) === undefined) {
      throw new Error(`commit ${RELEASED_COMMIT} is not in this clone; if it is shallow, run: git fetch --unshallow`);
    }
    say(`building the released commit ${RELEASED_COMMIT}, once`);
    const [archive, source, tools] = ["source.tar", "source", "tools"].map((name) => join(workDirectory, name));
    mkdirSync(source);
    setUp("git", ["archive", "--output", archive, RELEASED_COMMIT]);
    setUp("tar", ["-xf", archive, "-C", source]);

    // That commit's build installs wasm-bindgen-cli unless this path exists. scripts/bindgen gives the same output.
    const version = readBindgenVersion(source);
    cpSync(await buildBindgen(version), join(tools, `wasm-bindgen-cli-${version}`, "bin", "wasm-bindgen"));
    setUp(process.execPath, ["scripts/build.js"], { cwd: source, env: { ...process.env, GEECACHE_TOOLS: tools } });
    for (const path of ["package.json", "pkg/dist"]) {
      cpSync(join(source, path), join(outputDirectory, path), { recursive: true });
    }
  });
}
