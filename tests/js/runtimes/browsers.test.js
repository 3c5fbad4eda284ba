// A page and its Web Worker, however they are served.

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { build } from "esbuild";
import { findFreePorts } from "../support/ports.js";
import { runToEnd, startProcess, waitForOutput } from "../support/processes.js";
import { needsChromium, openPage, serveDirectory } from "./support/browser.js";
import { createProject, getToolPath } from "./support/project.js";
import { env } from "./support/runtimes.js";

const FIXTURES = "tests/js/runtimes/fixtures/browser";
const vite = getToolPath("vite", "bin", "vite.js");

async function assertWorks(t, url) {
  const { page, errors } = await openPage(t, url);
  assert.equal(await page.textContent("output"), "100 values, 1 load; 100 values, 1 load");
  assert.deepEqual(errors, []);
}

test("as plain modules, under the documented content security policy", needsChromium, async (t) => {
  const app = createProject(t, FIXTURES);
  const user = join(app, "stampede.js");
  writeFileSync(user, readFileSync(user, "utf8").replace('"geecache"', '"./node_modules/geecache/pkg/dist/web.js"'));
  const policy = { "content-security-policy": "default-src 'none'; script-src 'self' 'wasm-unsafe-eval'" };
  await assertWorks(t, await serveDirectory(t, app, policy));
});

test("from Vite's dev server", needsChromium, async (t) => {
  const [port] = await findFreePorts(1);
  const args = [vite, "--host", "127.0.0.1", "--port", port, "--strictPort"];
  await waitForOutput(startProcess(t, process.execPath, args, { cwd: createProject(t, FIXTURES), env }), /ready in/);
  await assertWorks(t, `http://127.0.0.1:${port}`);
});

test("built by Vite", needsChromium, async (t) => {
  const cwd = createProject(t, FIXTURES);
  assert.doesNotMatch(await runToEnd(t, process.execPath, [vite, "build"], { cwd, env }), /warn|externalized|\(!\)/i);
  await assertWorks(t, await serveDirectory(t, join(cwd, "dist")));
});

test("bundled and minified by esbuild", needsChromium, async (t) => {
  const app = createProject(t, FIXTURES);
  const inPlace = { absWorkingDir: app, outdir: ".", allowOverwrite: true };
  const entryPoints = ["page.js", "worker.js"];
  const { warnings } = await build({ ...inPlace, entryPoints, bundle: true, minify: true, format: "esm" });
  assert.deepEqual(warnings, []);
  await assertWorks(t, await serveDirectory(t, app));
});
