// The package inside the test runners that apps use, with their fake timers on.

import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { root } from "../../../scripts/lib/shell.js";
import { runToEnd } from "../support/processes.js";

const cwd = join(import.meta.dirname, "runners");
const run = (t, runner, args) =>
  runToEnd(t, join(root, "tests", "node_modules", ".bin", runner), args, {
    cwd,
    env: { ...process.env, NO_COLOR: "1" },
  });

test("Jest", async (t) => {
  const config = JSON.stringify({ rootDir: cwd, testMatch: ["**/jest*.spec.cjs"], transform: {}, testTimeout: 30_000 });
  assert.match(
    await run(t, "jest", ["--runInBand", "--no-watchman", "--config", config]),
    /Tests: +18 passed, 18 total/,
  );
});

test("Vitest", async (t) => {
  assert.match(
    await run(t, "vitest", ["run", "--no-cache", "--testTimeout=30000", "vitest.spec"]),
    /Tests +9 passed \(9\)/,
  );
});
