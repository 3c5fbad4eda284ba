// Real memory, each scenario in a process of its own.

import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { runToEnd } from "../support/processes.js";

const program = join(import.meta.dirname, "programs", "memory.js");

async function measure(t, scenario) {
  const output = await runToEnd(t, process.execPath, ["--expose-gc", program, scenario]);
  const result = JSON.parse(output);
  t.diagnostic(`grew by ${Math.round(result.grown / 1_024)} KiB`);
  return result;
}

for (const [scenario, what] of [
  ["tiny", "a million tiny entries"],
  ["rows", "rows with dates"],
  ["instances", "rows with a Temporal value, a Map and a URL"],
  ["wide", "rows of 30 columns"],
  ["carts", "objects keyed by small integers"],
  ["ids", "objects keyed by unique ids"],
  ["reloaded", "objects keyed by unique ids, each loaded ten times,"],
  ["labels", "objects keyed by a few of many labels"],
  ["bare", "objects without a prototype"],
]) {
  test(`${what} fill maxBytes, and little more`, async (t) => {
    const { grown, budget, bytes, evictions } = await measure(t, scenario);
    assert.ok(evictions > 0 && bytes <= budget);
    assert.ok(grown > 0.6 * budget && grown < 1.25 * budget, `${grown / budget} of the budget`);
  });
}

for (const scenario of ["excerpts", "longExcerpts"]) {
  test(`a part of a string does not keep the whole (${scenario})`, async (t) => {
    const { grown, bytes } = await measure(t, scenario);
    assert.ok(grown < 2 * bytes, `${grown} bytes in use for ${bytes} counted`);
  });
}

const REPEATED = {
  closed: "closed groups",
  unclosed: "unclosed groups whose getters refer to them",
  pooled: "closed groups of one pool",
  flights: "SingleFlights",
  failures: "failed gets on one signal",
};

for (const [scenario, what] of Object.entries(REPEATED)) {
  test(`100,000 ${what} leave nothing behind`, async (t) => {
    const { grown } = await measure(t, scenario);
    // The smallest object, leaked each time, would be 1.6 MB.
    assert.ok(grown < 800_000, `grew by ${grown} bytes`);
  });
}
