// A module that Vite evaluates again after an edit.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { createServer } from "vite";
import { findFreePortRange } from "../deploy/support.js";
import { createProject } from "../runtimes/support/project.js";
import { waitUntil } from "../support/processes.js";

test("an edited getter answers after a reload with replace, and without it the error names the option", async (t) => {
  const [root, port] = [createProject(t), await findFreePortRange(1)];
  const writeModule = (edition, replace) =>
    writeFileSync(
      join(root, "cache.js"),
      `import { Group } from "geecache";
      import { joinLocal } from "geecache/node";
      export const pool = await joinLocal({ port: "${port}", size: "1", secret: "s", replace: ${replace} });
      export const group = new Group({ name: "g", pool, getter: () => "${edition}", replace: ${replace} });`,
    );
  writeModule("first", false);
  const server = await createServer({
    root,
    logLevel: "silent",
    server: { middlewareMode: true, ws: false, watch: { usePolling: true } },
  });
  const loadModule = () => server.ssrLoadModule("/cache.js");
  let current = await loadModule();
  t.after(() => Promise.all([current.pool.close(), server.close()]));
  assert.equal(await current.group.get("k"), "first");

  // The watcher may not have started yet, so the edit is repeated until it is seen.
  const reload = (edition, replace, isReloaded) =>
    waitUntil(async () => {
      const result = await loadModule().catch((error) => error);
      return isReloaded(result) ? result : writeModule(edition, replace);
    });
  assert.match((await reload("second", false, (result) => result !== current)).message, /give joinLocal replace: true/);

  for (const edition of ["third", "fourth"]) {
    const previous = current;
    current = await reload(edition, true, ({ group }) => group !== undefined && group !== previous.group);
    assert.equal(await current.group.get("k"), edition);
    assert.ok(current.pool.stats().member && previous.pool.adapter.isClosed());
  }
});
