// The process's memory budget, and invalidations of a million entries.

import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { runToEnd } from "../support/processes.js";

const program = join(import.meta.dirname, "programs", "pressure.js");

async function runScenario(t, scenario, flag) {
  const output = await runToEnd(t, process.execPath, [flag, program, scenario]);
  t.diagnostic(output.trim());
  return JSON.parse(output);
}

for (const [scenario, description] of [
  ["interleaved", "50 groups at once"],
  ["sequential", "50 groups in turn"],
  ["oversized", "a group of 1 GiB"],
]) {
  test(`2 GB into ${description} stays within half of a 256 MiB heap, and a busy group loses nothing`, async (t) => {
    const { bytes, evictions, busy } = await runScenario(t, scenario, "--max-old-space-size=256");
    assert.ok(bytes > 100 << 20 && bytes <= 128 << 20 && evictions > 400_000);
    assert.partialDeepStrictEqual(busy, { loads: 2_500, evictions: 0 });
  });
}

for (const method of ["deleteTag", "clear"]) {
  test(`${method} hides a million entries at once, and frees them over many turns of the event loop`, async (t) => {
    const { survivorCount, turnCount } = await runScenario(t, method, "--expose-gc");
    assert.equal(survivorCount, 0);
    assert.ok(turnCount > 100);
  });
}
