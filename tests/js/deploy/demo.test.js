import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { gzipSync } from "node:zlib";
import { times } from "../support/arrays.js";
import { listen } from "../support/ports.js";
import { runToEnd, startProcess, waitForOutput } from "../support/processes.js";
import { seeded } from "../support/random.js";
import { createTempDirectory, findFreePortRange, sendRequest } from "./support.js";

const demo = fileURLToPath(new URL("../../../examples/demo/main.js", import.meta.url));
const directory = createTempDirectory();

function file(name, bytes) {
  writeFileSync(join(directory, name), bytes);
  return join(directory, name);
}

test("a stampede on three processes asks the database once, though a port is busy", async (t) => {
  const busy = await listen(t, createServer());
  const output = await runToEnd(t, process.execPath, [demo, "--port", new URL(busy).port]);
  assert.match(output, /1,000 of 1,000 answers were right/);
  assert.match(output, /The database was asked once/);
  assert.equal(new Set(output.match(/http:\S+/g)).add(busy).size, 4);
});

test("with --serve the printed URLs answer, and Ctrl-C ends all four processes", async (t) => {
  const child = startProcess(t, process.execPath, [demo, "--serve", "--port", await findFreePortRange(3)], {
    detached: true,
  });
  await waitForOutput(child, /key=Sam'/);
  const urls = [...child.output.matchAll(/curl '(.+)'/g)].map(([, url]) => url);
  const bodies = await Promise.all(urls.map(async (url) => (await sendRequest(url)).body));
  assert.deepEqual(bodies, ["630\n", "589\n", "567\n"]);
  assert.equal((await sendRequest(urls[0].replace("Tom", "Nobody"))).status, 404);
  assert.equal((await sendRequest(urls[0].replace("Tom", ""))).status, 400);

  // A terminal signals the whole process group.
  process.kill(-child.pid, "SIGINT");
  assert.equal(await child.exited, 0);
  for (const [, pid] of child.output.matchAll(/process (\d+)/g)) {
    assert.throws(() => process.kill(Number(pid), 0), { code: "ESRCH" });
  }
});

test("a trace loads each distinct key once", async (t) => {
  const random = seeded(12);
  const keys = [0, 2 ** 32 - 1, ...times(2_031, () => random(1 + random(500)))];
  const trace = file("small.trace", Buffer.from(Uint32Array.from(keys).buffer).swap32());
  const output = await runToEnd(t, process.execPath, [demo, "--trace", trace, "--port", await findFreePortRange(3)]);
  assert.match(output, /100%: 2,033 requests/);
  assert.match(output, /2,033 of 2,033 answers were right/);
  assert.match(output, new RegExp(`asked ${new Set(keys).size} times`));
});

for (const [what, args, message] of [
  ["a missing trace", ["--trace", join(directory, "missing")], /there is no file .*missing/],
  ["a directory for a trace", ["--trace", directory], /cannot read/],
  ["an xz trace", ["--trace", file("a.xz", Buffer.from("fd377a585a000004", "hex"))], /still compressed.*xz -dk/],
  ["a gzip trace", ["--trace", file("a.gz", gzipSync("keys"))], /still compressed.*gzip -dk/],
  ["a truncated trace", ["--trace", file("cut", Buffer.alloc(7))], /truncated.*7 bytes/],
  ["an empty trace", ["--trace", file("empty", "")], /is empty/],
  ["an unknown option", ["--sevre"], /--sevre[\s\S]*usage/],
]) {
  test(`${what} is refused with the cause and no stack`, async (t) => {
    const child = startProcess(t, process.execPath, [demo, ...args]);
    assert.equal(await child.exited, 1);
    assert.match(child.output, message);
    assert.doesNotMatch(child.output, /^\s+at /m);
  });
}
