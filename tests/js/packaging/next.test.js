// The recipe for Next.js in docs/runtimes.md.

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join, parse } from "node:path";
import { test } from "node:test";
import { createProject, getToolPath, linkPackages } from "../runtimes/support/project.js";
import { env } from "../runtimes/support/runtimes.js";
import { findFreePorts } from "../support/ports.js";
import { runToEnd, startProcess, waitForOutput, waitUntil } from "../support/processes.js";

const next = getToolPath("next", "dist", "bin", "next");

function nextProject(t) {
  const cwd = createProject(t, "tests/js/packaging/fixtures/next");
  linkPackages(cwd, "next", "react", "react-dom");
  // Turbopack follows no link that leaves its root, and the upgrade check would use the network.
  const config = { turbopack: { root: parse(cwd).root }, experimental: { agentUpgrade: false } };
  writeFileSync(join(cwd, "next.config.js"), `export default ${JSON.stringify(config)};`);
  return { cwd, env: { ...env, NEXT_TELEMETRY_DISABLED: "1" } };
}

async function withServer(t, mode, options, use) {
  const [port] = await findFreePorts(1);
  const server = startProcess(t, process.execPath, [next, mode, "--hostname", "127.0.0.1", "--port", port], options);
  try {
    await waitForOutput(server, /Ready in/);
    await use(async (route) => {
      const response = await fetch(`http://127.0.0.1:${port}/${route}`);
      assert.equal(response.status, 200, server.output);
      return response.json();
    });
  } finally {
    // Unlike SIGKILL, this lets it stop the processes that it started.
    server.kill("SIGTERM");
    await server.exited;
  }
}

async function assertShared(ask) {
  assert.deepEqual(await ask("a"), { edition: "first", name: "Tom", load: 1, gets: 1 });
  assert.deepEqual(await ask("b"), { edition: "first", name: "Tom", load: 1, gets: 2 });
}

test("two routes of a production build share one Group", async (t) => {
  const options = nextProject(t);
  await runToEnd(t, process.execPath, [next, "build"], options);
  await withServer(t, "start", options, assertShared);
});

test("after an edit in next dev, both routes use the new getter", async (t) => {
  const options = nextProject(t);
  await withServer(t, "dev", options, async (ask) => {
    for (const route of ["a", "b", "a"]) assert.equal((await ask(route)).edition, "first");
    const file = join(options.cwd, "lib", "scores.js");
    writeFileSync(file, readFileSync(file, "utf8").replace('"first"', '"second"'));
    for (const route of ["a", "b"]) await waitUntil(async () => (await ask(route)).edition === "second");
    const { gets } = await ask("a");
    assert.deepEqual(await ask("b"), { edition: "second", name: "Tom", load: 1, gets: gets + 1 });
  });
});
