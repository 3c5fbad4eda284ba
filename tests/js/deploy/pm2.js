// Runs an app in cluster mode, under a PM2 daemon that ends with the test.

import { execFile } from "node:child_process";
import { writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { promisify } from "node:util";
import { runToEnd } from "../support/processes.js";
import { createTempDirectory } from "./support.js";

/** Starts the app "app" with PM2's `options`. Returns the function that runs further PM2 commands. */
export async function startPm2(t, options) {
  const home = createTempDirectory();
  // The last three keep PM2 from making network requests.
  const env = {
    PATH: process.env.PATH,
    HOME: home,
    PM2_HOME: home,
    PM2_DISCRETE_MODE: "true",
    PM2_DISABLE_VERSION_CHECK: "true",
    PM2_NO_INTERACTION: "true",
  };
  const pm2Path = createRequire(import.meta.url).resolve("pm2/bin/pm2");
  // Each command ends with the test: a reload whose daemon has been killed never exits.
  const runPm2 = (...args) => runToEnd(t, process.execPath, [pm2Path, ...args], { env });
  const app = {
    name: "app",
    exec_mode: "cluster",
    kill_timeout: 30_000,
    listen_timeout: 30_000,
    vizion: false,
    pmx: false,
    ...options,
  };
  writeFileSync(join(home, "apps.json"), JSON.stringify({ apps: [app] }));
  t.after(() => promisify(execFile)(process.execPath, [pm2Path, "kill"], { env }));
  await runPm2("start", join(home, "apps.json"));
  return runPm2;
}
