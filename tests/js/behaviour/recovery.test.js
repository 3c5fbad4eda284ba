// Calls into the cache that never return. Each test is a process of its own, which fails if a promise stays pending.

import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { runToEnd } from "../support/processes.js";

const program = join(import.meta.dirname, "programs", "interrupt.js");

/** Returns how often the wasm instance was replaced. */
async function interrupt(t, args, flags = []) {
  return Number(/(\d+) restarts/.exec(await runToEnd(t, process.execPath, [...flags, program, ...args]))[1]);
}

for (const operation of ["get", "peek", "miss", "delete", "set", "fetch", "broadcast", "flight"]) {
  for (const interruption of ["overflow", "terminate"]) {
    test(`every call settles and later calls work (${interruption} in ${operation})`, async (t) => {
      const restartCount = await interrupt(t, [interruption, operation], ["--stack-size=200"]);
      // Where a termination lands is up to a timer thread.
      assert.ok(interruption === "terminate" || restartCount > 0, "no overflow was inside the cache");
    });
  }
}

test("a get settles although an accessor of its key interrupts another call", async (t) => {
  assert.ok((await interrupt(t, ["accessor", "get"], ["--stack-size=200"])) > 0);
});

test("every call settles and later calls work after wasm runs out of memory", async (t) => {
  assert.equal(await interrupt(t, ["trap"], ["--wasm-max-mem-pages=128"]), 20);
});
