// The behaviour suite, against the packed tarball, in every runtime.

import assert from "node:assert/strict";
import { cpSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { cases } from "../behaviour/suite.js";
import { runToEnd } from "../support/processes.js";
import { needsChromium, openPage, serveDirectory } from "./support/browser.js";
import { createProject } from "./support/project.js";
import { bun, deno, env, node } from "./support/runtimes.js";
import { NEWEST_DATE, OLDEST_DATE, startWorkers } from "./support/workerd.js";

const ALL_PASSED = { passed: cases.length, failed: [] };

function suiteProject(t) {
  const app = createProject(t, "tests/js/runtimes/fixtures/suite");
  for (const directory of ["behaviour", "support"]) {
    cpSync(new URL(`../${directory}`, import.meta.url), join(app, directory), { recursive: true });
  }
  return app;
}

for (const { name, path, args, skip } of [node(), deno(), bun()]) {
  test(`${cases.length} cases pass in ${name}`, { skip }, async (t) => {
    const output = await runToEnd(t, path, [...args, "script.js"], { cwd: suiteProject(t), env });
    assert.deepEqual(JSON.parse(/^report (.*)/m.exec(output)[1]), ALL_PASSED);
  });
}

for (const date of [OLDEST_DATE, NEWEST_DATE]) {
  test(`${cases.length} cases pass in workerd, as of ${date}`, async (t) => {
    const { urls } = await startWorkers(t, suiteProject(t), [{ name: "suite", main: "worker.js", date }]);
    assert.deepEqual(await (await fetch(urls[0])).json(), ALL_PASSED);
  });
}

test(`${cases.length} cases pass in Chromium`, needsChromium, async (t) => {
  const { page, errors } = await openPage(t, await serveDirectory(t, suiteProject(t)));
  assert.deepEqual(await page.evaluate('import("./run.js").then(({ runSuite }) => runSuite())'), ALL_PASSED);
  assert.deepEqual(errors, []);
});
