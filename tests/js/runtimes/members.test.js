// Node, Deno and Bun as members of one cluster.

import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { findFreePorts } from "../support/ports.js";
import { runToEnd, startProcess, stopProcess, waitForOutput, waitUntil } from "../support/processes.js";
import { command } from "./support/calls.js";
import { startOrigin } from "./support/origin.js";
import { createProject, linkPackages } from "./support/project.js";
import { bun, deno, env, node } from "./support/runtimes.js";

const FIXTURES = "tests/js/runtimes/fixtures/members";
const RUNTIMES = [node(), deno(), bun()];
const needsAll = { skip: RUNTIMES.some(({ skip }) => skip), timeout: 60_000 };
const KEYS = Array.from({ length: 60 }, (_, index) => `ключ ${index}/+`);

async function freeUrls(count) {
  return (await findFreePorts(count)).map((port) => `http://127.0.0.1:${port}`);
}

async function startCluster(t) {
  const origin = await startOrigin(t);
  const cwd = createProject(t, FIXTURES);
  linkPackages(cwd, "@hono");
  const urls = await freeUrls(RUNTIMES.length);
  const members = RUNTIMES.map(({ path, args }, index) => ({
    url: urls[index],
    child: startProcess(t, path, [...args, "member.js", origin.url, urls[index], ...urls], { cwd, env }),
    call: (call, ...args) => command(urls[index], { call, args }),
  }));
  await Promise.all(members.map(({ child }) => waitForOutput(child, /serving/)));
  const owners = await Promise.all(KEYS.map((key) => members[0].call("owner", key)));
  return { origin, members, owners, keyOf: ({ url }) => KEYS[owners.indexOf(url)] };
}

const everywhere = (members, key) => Promise.all(members.map(({ call }) => call("get", key)));

test("each key is loaded once, by its owner, and has the same types in every runtime", needsAll, async (t) => {
  const { origin, members, owners } = await startCluster(t);
  const answers = Promise.all(KEYS.map((key) => everywhere(members, key)));
  for (const { call } of members) await waitUntil(async () => (await call("gets")) === KEYS.length);
  origin.open();
  const parts = "1970-01-01T00:00:00.000Z 1180591620717411303424 1,2";
  assert.deepEqual(
    await answers,
    KEYS.map((key, index) => Array(3).fill({ text: `${key}@1`, by: owners[index], parts })),
  );
  assert.equal(new Set(owners).size, 3);
  assert.equal(origin.loads.length, KEYS.length);
  assert.deepEqual(await everywhere(members, "bad"), Array(3).fill("RangeError E_BAD no bad"));
});

test("a delete from any runtime reaches the others, and all exit once closed", needsAll, async (t) => {
  const { origin, members, keyOf } = await startCluster(t);
  origin.open();
  for (const deleter of members) {
    for (const key of members.map(keyOf)) {
      for (let repeat = 0; repeat < 3; repeat++) await everywhere(members, key);
      origin.version++;
      const stalled = sleep(5_000, "stalled on an idle event loop", { ref: false });
      assert.deepEqual(await Promise.race([deleter.call("delete", key), stalled]), { unreached: [] });
      for (const { text } of await everywhere(members, key)) assert.equal(text, `${key}@${origin.version}`);
    }
  }
  await Promise.all(members.map(({ call }) => call("close")));
  assert.deepEqual(await Promise.all(members.map(({ child }) => child.exited)), [0, 0, 0]);
});

test("each runtime's server streams, so a getter slower than peerTimeout causes no failover", needsAll, async (t) => {
  const { origin, members, keyOf } = await startCluster(t);
  const answers = Promise.all(members.map((owner) => everywhere(members, keyOf(owner))));
  await origin.asked(3);
  setTimeout(origin.open, 2_000);
  assert.deepEqual(
    (await answers).map((values) => values.map(({ by }) => by)),
    members.map(({ url }) => Array(3).fill(url)),
  );
});

test("Deno and Bun agree on who stands in for a dead member", needsAll, async (t) => {
  const { origin, members, keyOf } = await startCluster(t);
  const [dead, ...living] = members;
  origin.open();
  await stopProcess(dead.child);
  for (const { text } of await everywhere(living, keyOf(dead))) assert.equal(text, `${keyOf(dead)}@1`);
  assert.equal(origin.loads.length, 1);
});

for (const { name, path, args, skip } of RUNTIMES) {
  test(`a script in ${name} exits by itself`, { skip, timeout: 60_000 }, async (t) => {
    const options = { cwd: createProject(t, FIXTURES), env };
    assert.equal(await runToEnd(t, path, [...args, "script.js", ...(await freeUrls(2))], options), "ABCDEFGH 1\n");
  });
}
