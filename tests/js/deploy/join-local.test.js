import assert from "node:assert/strict";
import { test } from "node:test";
import { joinLocal } from "geecache/node";
import { times } from "../support/arrays.js";
import { gatedGetter } from "../support/gates.js";
import { runToEnd, waitUntil } from "../support/processes.js";
import {
  captureWarnings,
  createGroup,
  createOrigin,
  findFreePortRange,
  findKeyOwnedBy,
  getFixturePath,
  secret,
  sendRequest,
} from "./support.js";

async function range(t, size, getter) {
  const options = { port: await findFreePortRange(size), size, secret, peerTimeout: 10_000 };
  const urls = times(size, (index) => `http://127.0.0.1:${options.port + index}`);
  const join = async (ownGetter = getter) => {
    // As in a process of its own, which has no earlier join.
    globalThis[Symbol.for("geecache.members")]?.clear();
    const pool = await joinLocal(options);
    return { pool, group: createGroup(t, pool, ownGetter) };
  };
  const runScript = async (key, more) => {
    const job = JSON.stringify(["joinLocal", { ...options, ...more }, key]);
    return JSON.parse(await runToEnd(t, process.execPath, [getFixturePath("script.js"), job], { timeout: 20_000 }));
  };
  return { urls, join, runScript };
}

test("workers that start together take a port each and share their loads", async (t) => {
  const { loads, getter } = createOrigin();
  const { urls, join } = await range(t, 3, getter);
  const workers = await Promise.all(times(3, () => join()));
  assert.deepEqual(new Set(workers.map(({ pool }) => pool.self)), new Set(urls));
  await Promise.all(workers.map(({ group }) => group.getMany(times(30, String))));
  assert.equal(loads.length, 30);
});

test("a worker started early is a client that sees every delete, and a member once a port is free", async (t) => {
  const lines = captureWarnings(t);
  const { rows, getter } = createOrigin();
  const { urls, join } = await range(t, 2, getter);
  const [leaving, staying, early] = [await join(), await join(), await join()];
  assert.equal(early.pool.stats().member, false);

  const key = findKeyOwnedBy(early.pool, urls[0]);
  for (const [version, writer] of [staying, early, leaving].entries()) {
    for (let demand = 0; demand < 20; demand++) await early.group.get(key);
    rows.set(key, version);
    assert.deepEqual(await writer.group.delete(key), { unreached: [] });
    for (const { group } of [early, staying, leaving]) assert.equal(await group.get(key), version);
  }

  await leaving.pool.close();
  await early.group.delete(key);
  await waitUntil(() => early.pool.stats().member && staying.pool.stats().peers[0].up);
  assert.equal(early.pool.self, urls[0]);
  await staying.group.get(key);
  assert.equal(early.group.peek(key), 2);
  assert.deepEqual(await staying.group.delete(key), { unreached: [] });
  assert.equal(early.group.peek(key), undefined);
  assert.deepEqual(lines, []);
});

test("what a worker began to load as a client is not kept when it becomes a member", async (t) => {
  const { join } = await range(t, 1);
  const getter = gatedGetter();
  captureWarnings(t);
  const [leaving, early] = [await join(), await join(getter)];
  const before = early.group.get("a");
  await waitUntil(() => getter.calls.length === 1);
  await leaving.group.delete("a");
  await leaving.pool.close();
  await waitUntil(() => early.pool.stats().member);

  const after = early.group.get("a");
  await waitUntil(() => getter.calls.length === 2);
  getter.calls[1].open("new");
  getter.calls[0].open("old");
  assert.deepEqual([await before, await after, early.group.peek("a")], ["old", "new", "new"]);
});

test("a delete names the ports that it could not reach", async (t) => {
  const { urls, join } = await range(t, 3);
  assert.deepEqual((await (await join()).group.delete("a")).unreached.sort(), urls.slice(1));
});

test("a worker closed while it waits takes no port", async (t) => {
  const { urls, join } = await range(t, 1);
  const [member, closed, waiting] = [await join(), await join(), await join()];
  await closed.pool.close();
  await member.pool.close();
  await waitUntil(() => waiting.pool.stats().member);
  await waiting.pool.close();
  assert.equal(closed.pool.self, undefined);
  await assert.rejects(sendRequest(urls[0]), { code: "ECONNREFUSED" });
});

test("a script with no getter invalidates and exits, though a port is free", async (t) => {
  const { urls, join, runScript } = await range(t, 2, createOrigin().getter);
  const { pool, group } = await join();
  const key = findKeyOwnedBy(pool, urls[0]);
  await group.get(key);
  assert.deepEqual(await runScript(key, { client: true }), { unreached: [urls[1]] });
  assert.equal(group.peek(key), undefined);
});

test("nothing keeps a member's process alive once its pool has closed, not even a peer that is down", async (t) => {
  const { urls, join, runScript } = await range(t, 3);
  await join();
  assert.deepEqual(await runScript("a"), { unreached: [urls[2]] });
});

test("joins with replace that overlap leave one member", async (t) => {
  const options = { port: await findFreePortRange(1), size: 1, secret };
  const pools = await Promise.all(times(3, () => joinLocal({ ...options, replace: true })));
  t.after(() => pools[2].close());
  assert.deepEqual(
    pools.map((pool) => pool.stats().member),
    [false, false, true],
  );
  await assert.rejects(joinLocal(options), { code: "INVALID_OPTION", message: /replace: true/ });
});

test("options that cannot work are refused by name", async () => {
  const good = { port: await findFreePortRange(1), size: 1, secret };
  for (const [options, message] of [
    [undefined, /must be an object/],
    [{ ...good, size: undefined }, /needs the option "size"/],
    [{ ...good, port: undefined }, /needs the option "port"/],
    [{ ...good, secret: undefined }, /secret is required/],
    [{ ...good, size: "four" }, /size must be a whole number/],
    [{ ...good, port: 0 }, /port must be a whole number/],
    [{ ...good, port: 65_535, size: 2 }, /port 65535 with size 2 exceeds/],
    [{ ...good, client: "false" }, /client must be true or false/],
    [{ ...good, peerTimeout: -1 }, /peerTimeout must be/],
    [{ ...good, workers: 4 }, /no option "workers"/],
  ]) {
    await assert.rejects(joinLocal(options), { code: "INVALID_OPTION", message });
  }
});
