// Members in real processes through pauses, partitions and closes. The tests mostly wait, so they run concurrently.

import assert from "node:assert/strict";
import { once } from "node:events";
import { connect } from "node:net";
import { join } from "node:path";
import { describe, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Group, PeerPool } from "geecache";
import { times } from "../support/arrays.js";
import { watch } from "../support/gates.js";
import { runToEnd, stopProcess, waitUntil } from "../support/processes.js";
import {
  callAll,
  findFreeUrls,
  PAUSES,
  SECRET,
  startCluster,
  takeLoadCount,
  waitForCopies,
  waitForDelivery,
} from "./fault-cluster.js";

const MAX_STALENESS = 10_000;

function countOldValues(values) {
  return values.flat().filter((value) => value === "old").length;
}

async function assertAllReturn(members, keys, expected) {
  const expectedValues = members.map(() => keys.map(() => expected));
  assert.deepEqual(await callAll(members, "callGroup", "getMany", keys), expectedValues);
}

function measureSince(startTime) {
  return Math.round(performance.now() - startTime);
}

describe("members in real processes", { concurrency: true, timeout: 120_000 }, () => {
  test("in a partition, the minority serves nothing older than 10 s and the majority keeps its entries", async (t) => {
    const { members, findKeys, writeRows } = await startCluster(t, 3, { usesFetch: true });
    const [isolated, ...majority] = members;
    const rows = members.flatMap((member) => findKeys(member, "row", 2));
    const keptKeys = majority.flatMap((member) => findKeys(member, "kept", 100));
    writeRows(rows, "old");
    for (const member of members) await waitForCopies(member, [...rows, ...keptKeys]);

    await callAll(majority, "setBlackHoledUrls", [isolated.url]);
    await isolated.call(
      "setBlackHoledUrls",
      majority.map(({ url }) => url),
    );
    writeRows(rows, "new");
    assert.deepEqual(await majority[0].callGroup("deleteMany", rows), { unreached: [isolated.url] });
    const deleteTime = performance.now();
    await assertAllReturn(majority, rows, "new");
    let lastStaleAge = 0;
    for (let age = 0; age <= MAX_STALENESS; await sleep(100)) {
      age = measureSince(deleteTime);
      if (countOldValues(await isolated.callGroup("getMany", rows)) > 0) lastStaleAge = age;
    }
    t.diagnostic(`the last get of a deleted value began ${lastStaleAge} ms after the delete`);
    assert.ok(lastStaleAge <= MAX_STALENESS, `a deleted value was served after ${lastStaleAge} ms`);

    // The minority holds "new" by now, and misses this delete too.
    writeRows(rows, "newest");
    await majority[0].callGroup("deleteMany", rows);
    await callAll(members, "setBlackHoledUrls", []);
    await waitForDelivery(members);
    await assertAllReturn(members, rows, "newest");
    assert.deepEqual(await callAll(majority, "filterCachedKeys", keptKeys), [keptKeys, keptKeys]);
  });

  test("a member that stalls for 800 ms in every turn of its event loop answers gets", async (t) => {
    const { members, findKeys } = await startCluster(t, 3);
    const [stalling, other] = members;
    const keys = [stalling, other].flatMap((member) => findKeys(member, "key", 10));
    await waitForCopies(stalling, keys);
    await stalling.call("startStalling", 800);
    for (let round = 0; round < 2; round++) {
      const startTime = performance.now();
      const gets = watch(stalling.callGroup("getMany", keys));
      await waitUntil(() => gets.state !== "pending", "the stalling member's gets");
      t.diagnostic(`gets of ${keys.length} cached keys took ${measureSince(startTime)} ms`);
      assert.deepEqual(gets, { state: "fulfilled", value: keys });
    }
    await stalling.call("stopStalling");
  });

  for (const [name, pauseMember] of Object.entries(PAUSES)) {
    test(`after ${name} of 4.5 s, no queued get returns a deleted value`, async (t) => {
      const { members, findKeys, writeRows } = await startCluster(t, 3);
      const [paused, writer] = members;
      // The first delete is in the member's socket when it resumes. The second is only in the writer's outbox.
      const [ownedRows, copiedRows] = [paused, writer].map((member) => findKeys(member, "row", 2));
      const rows = [...ownedRows, ...copiedRows];
      writeRows(rows, "old");
      await waitForCopies(paused, rows);

      const resumeMember = await pauseMember(paused);
      const pause = sleep(4_250);
      writeRows(rows, "new");
      const deleteRows = (index) => writer.callGroup("deleteMany", [ownedRows[index], copiedRows[index]]);
      assert.deepEqual(await deleteRows(0), { unreached: [paused.url] });
      await pause;
      assert.deepEqual(await deleteRows(1), { unreached: [paused.url] });
      const peeks = Promise.all(rows.map((key) => paused.callGroup("peek", key)));
      const gets = Promise.all(times(100, (index) => paused.callGroup("get", rows[index % rows.length])));
      await sleep(250);
      resumeMember();
      const resumeTime = performance.now();
      const values = await gets;
      t.diagnostic(`${countOldValues(values)} of 100 gets were stale; they took ${measureSince(resumeTime)} ms`);
      assert.deepEqual(values, Array(100).fill("new"));
      assert.equal(countOldValues(await peeks), 0);
    });
  }

  test("a member with wrapped timers and a longer peerTimeout than the writer's notices its pause", async (t) => {
    const { members, peers, findKeys, writeRows } = await startCluster(t, 3, { peerTimeout: 10_000 });
    const [paused] = members;
    const rows = findKeys(paused, "row", 2);
    writeRows(rows, "old");
    await waitForCopies(paused, rows);
    await paused.call("wrapClock");
    await using pool = new PeerPool({ peers, secret: SECRET, onEvent() {} });
    const group = new Group({ name: "g", pool });

    const resumeMember = PAUSES.SIGSTOP(paused);
    writeRows(rows, "new");
    for (const key of rows) assert.deepEqual(await group.delete(key), { unreached: [paused.url] });
    const values = paused.callGroup("getMany", rows);
    resumeMember();
    assert.deepEqual(await values, ["new", "new"]);
  });

  test("an event loop that is blocked for 2 s loses no entry", async (t) => {
    const { members, findKeys } = await startCluster(t, 3);
    const [blocked] = members;
    const keys = members.flatMap((member) => findKeys(member, "key", 500));
    await waitForCopies(blocked, keys);
    await takeLoadCount(members);

    const resumeMember = await PAUSES["a blocked event loop"](blocked);
    await sleep(2_000);
    resumeMember();
    const before = await blocked.callGroup("stats");
    assert.deepEqual(await blocked.callGroup("getMany", keys), keys);
    const after = await blocked.callGroup("stats");
    t.diagnostic(`entries: ${before.entries} on resuming, ${after.entries} after catching up`);
    assert.deepEqual([after.entries, after.peerLoads], [before.entries, before.peerLoads]);
    assert.equal(await takeLoadCount(members), 0);
  });

  test("a paused member serves no deleted value after the members that knew of it are replaced", async (t) => {
    const { peers, members, startMember, findKeys, writeRows } = await startCluster(t, 3);
    const [paused, ...others] = members;
    const rows = members.flatMap((member) => findKeys(member, "row", 1));
    writeRows(rows, "old");
    await waitForCopies(paused, rows);

    const resumeMember = PAUSES.SIGSTOP(paused);
    // Marks it down, so that the next delete is not written to its socket.
    await others[0].callGroup("delete", "unrelated");
    writeRows(rows, "new");
    assert.deepEqual(await others[0].callGroup("deleteMany", rows), { unreached: [paused.url] });
    const replacements = [];
    for (const { url, child } of others) {
      await stopProcess(child);
      replacements.push(await startMember(url, peers));
    }
    const queuedGets = assertAllReturn([paused], rows, "new");
    resumeMember();
    await queuedGets;
    await waitForDelivery([paused, ...replacements]);
    await assertAllReturn([paused, ...replacements], rows, "new");
  });

  test("a closing member serves no deleted value, and hands none over", async (t) => {
    const { members, findKeys, writeRows } = await startCluster(t, 3);
    const [closing, ...others] = members;
    const rows = members.flatMap((member) => findKeys(member, "row", 5));
    const [gatedKey] = findKeys(closing, "gated", 1);
    writeRows(rows, "old");
    await waitForCopies(closing, rows);
    await takeLoadCount(members);
    const gatedGet = others[0].callGroup("get", gatedKey);
    await waitUntil(async () => (await takeLoadCount([closing])) > 0);

    const close = watch(closing.callPool("close"));
    assert.deepEqual(await closing.call("filterCachedKeys", rows), []);
    writeRows(rows, "new");
    await others[0].callGroup("deleteMany", rows);
    for (let round = 0; round < 10; round++, await sleep(50)) await assertAllReturn(members, rows, "new");
    assert.equal(close.state, "pending");

    await closing.call("openGate");
    assert.equal(await gatedGet, gatedKey);
    await waitUntil(() => close.state === "fulfilled");
    await assertAllReturn(members, rows, "new");
  });

  test("when two members write a row and then set it, the older value does not stay", async (t) => {
    const { members, writeRows } = await startCluster(t, 3);
    const rows = times(150, (index) => `row:${index}`);
    const raceSets = async (key, index) => {
      const setValue = async (offset, value, delay) => {
        writeRows([key], value);
        await sleep(delay);
        await members[(index + offset) % 3].callGroup("set", key, value);
      };
      await Promise.all([setValue(0, "old", (index * 7) % 20), setValue(1, "new", (index * 11) % 20)]);
    };
    for (let start = 0; start < rows.length; start += 5) {
      await Promise.all(times(5, (offset) => raceSets(rows[start + offset], start + offset)));
    }
    const values = await callAll(members, "callGroup", "getMany", rows);
    t.diagnostic(`${countOldValues(values)} of ${values.flat().length} gets returned the older value`);
    await assertAllReturn(members, rows, "new");
  });

  test("a change with an unknown scope clears its group", async (t) => {
    const { members, findKeys } = await startCluster(t, 2);
    const [member] = members;
    const keys = members.flatMap((owner) => findKeys(owner, "key", 5));
    await waitForCopies(member, keys);
    const postChange = async (groupName) => {
      // Header { kind: DROP }, then Change { group, scope: 99, name: "x" }.
      const frames = [2, 0x10, 1, 8, 0x0a, 1, groupName.charCodeAt(0), 0x10, 99, 0x1a, 1, 0x78];
      const body = Buffer.concat([Buffer.from("gee?"), Buffer.from(frames)]);
      const headers = { authorization: `Bearer ${SECRET}` };
      const response = await fetch(`${member.url}/_geecache/v1`, { method: "POST", headers, body });
      assert.equal(response.status, 200, await response.text());
    };
    await postChange("h");
    await member.callGroup("getMany", keys);
    assert.equal(await takeLoadCount(members), keys.length);
    await postChange("g");
    assert.equal((await member.callGroup("stats")).entries, 0);
  });

  test("a stalled upload is dropped within peerTimeout of close()", async (t) => {
    const { members } = await startCluster(t, 2);
    const socket = connect(new URL(members[0].url).port, "127.0.0.1").on("error", () => {});
    t.after(() => socket.destroy());
    const headers = ["host: member", `authorization: Bearer ${SECRET}`, "content-length: 1000", "expect: 100-continue"];
    socket.write(`POST /_geecache/v1 HTTP/1.1\r\n${headers.join("\r\n")}\r\n\r\n`);
    assert.match(String(await once(socket, "data")), /^HTTP\/1\.1 100/);
    socket.resume().write("gee?");

    const startTime = performance.now();
    await members[0].callPool("close");
    const duration = measureSince(startTime);
    t.diagnostic(`close() took ${duration} ms with a peerTimeout of 1000 ms`);
    // Far from both peerTimeout and the 30 s that a request in progress may take.
    assert.ok(duration < 15_000, `close() took ${duration} ms`);
    await waitUntil(() => socket.closed);
  });

  for (const role of ["client", "member without a server", "member that the others do not list"]) {
    test(`a script that is a ${role} exits without closing its pool`, async (t) => {
      const { peers, members, findKeys } = await startCluster(t, 2, { hostCount: 1, peerTimeout: 5_000 });
      const keys = members.flatMap((member) => findKeys(member, "key", 5));
      const [self] = role === "client" ? [] : await findFreeUrls(1);
      if (self !== undefined) peers.push(self);
      if (role === "member without a server") await callAll(members, "callPool", "setPeers", peers);

      const args = [
        join(import.meta.dirname, "fault-script.js"),
        JSON.stringify({ self, peers, secret: SECRET, keys }),
      ];
      const startTime = performance.now();
      const output = await runToEnd(t, process.execPath, args, { timeout: 20_000 });
      t.diagnostic(`it ran for ${measureSince(startTime)} ms`);
      assert.deepEqual(JSON.parse(output), { values: keys, unreached: [] });
    });
  }
});
