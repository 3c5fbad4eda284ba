// Deploys, scaling and crashes of real processes under traffic. With `hotCopyTtl: 0`, only handoff can prevent a reload.

import assert from "node:assert/strict";
import { test } from "node:test";
import { startPm2 } from "../deploy/pm2.js";
import { findFreePortRange } from "../deploy/support.js";
import { times } from "../support/arrays.js";
import { startDnsServer } from "../support/dns.js";
import { waitUntil } from "../support/processes.js";
import { createUrls, Deployment, KEYS, MEMBER_SCRIPT, PEER_TIMEOUT } from "./deployment.js";

const NO_COPIES = { groupOptions: { hotCopyTtl: 0 } };
const COPY_SETTINGS = Object.entries({ "with copies": {}, "without copies": NO_COPIES });
const ON_LINUX = { skip: process.platform !== "linux" && "only Linux has several IPv4 loopback addresses" };

async function runRollingRestart(t, settings) {
  const [deployment, urls] = [await Deployment.create(t, settings), await createUrls(3)];
  for (const member of await deployment.startCluster(urls)) {
    await deployment.closeMember(member);
    await deployment.startMember({ self: member.url, peers: urls });
    await deployment.waitUntilJoined();
    await deployment.waitForTraffic();
  }
  return deployment;
}

for (const [name, settings] of [...COPY_SETTINGS, ["over the global fetch", { ...NO_COPIES, usesFetch: true }]]) {
  test(`a rolling restart at the same addresses reloads at most 2% of the keys (${name})`, async (t) => {
    await (await runRollingRestart(t, settings)).assertFewReloads();
  });
}

test("with handoff: false, a rolling restart reloads most keys", async (t) => {
  const deployment = await runRollingRestart(t, { ...NO_COPIES, poolOptions: { handoff: false } });
  assert.ok((await deployment.finishTraffic()) > KEYS.length * 0.9);
});

for (const [isSwap, isOldMemberUpdated, settings] of [
  [false, true, NO_COPIES],
  [false, false, NO_COPIES],
  [true, true, NO_COPIES],
  [true, false, NO_COPIES],
  [true, false, {}],
]) {
  const steps = isSwap ? "one swap" : "an addition and then a removal";
  const shutdown = isOldMemberUpdated ? "gets the new list" : "is only closed";
  const copies = settings === NO_COPIES ? "without" : "with";
  test(`replacement through setPeers reloads at most 2% of the keys (${steps}, the old member ${shutdown}, ${copies} copies)`, async (t) => {
    const deployment = await Deployment.create(t, { ...settings, hasDisjointLists: isSwap });
    const urls = await createUrls(6);
    for (const [index, oldMember] of (await deployment.startCluster(urls.slice(0, 3))).entries()) {
      const [allUrls, nextUrls] = [urls.slice(index, index + 4), urls.slice(index + 1, index + 4)];
      const oldMembers = [...deployment.members];
      await deployment.startMember({ self: nextUrls.at(-1), peers: isSwap ? nextUrls : allUrls });
      if (!isSwap) {
        await deployment.setPeers(oldMembers, allUrls);
        await deployment.waitUntilJoined();
      }
      const members = (isSwap ? oldMembers : [...deployment.members]).filter(
        (member) => isOldMemberUpdated || member !== oldMember,
      );
      // The old member is updated first in one replacement, and last in the next.
      await deployment.setPeers(index % 2 === 0 ? members : members.toReversed(), nextUrls);
      await deployment.closeMember(oldMember);
      await deployment.waitUntilJoined();
    }
    await deployment.assertFewReloads();
  });
}

for (const [name, settings] of COPY_SETTINGS) {
  test(`replacement through joinDns reloads at most 2% of the keys (${name})`, ON_LINUX, async (t) => {
    const [hostname, addresses] = ["peers.test", times(6, (index) => `127.0.0.${index + 1}`)];
    const zone = new Map([[hostname, addresses.slice(0, 3)]]);
    const { servers } = await startDnsServer(t, zone);
    const poolOptions = { hostname: `${hostname}.`, port: await findFreePortRange(1), servers, refreshInterval: 100 };
    const deployment = await Deployment.create(t, { ...settings, discovery: "joinDns", poolOptions });
    const oldMembers = await Promise.all(zone.get(hostname).map((address) => deployment.startMember({ address })));
    await deployment.startTraffic();
    for (const [index, oldMember] of oldMembers.entries()) {
      await deployment.startMember({ address: addresses[index + 3] });
      zone.set(hostname, addresses.slice(index, index + 4));
      // As in Kubernetes, the first old member is stopped as soon as the new one is ready, before that has joined.
      if (index > 0) await deployment.waitUntilJoined();
      zone.set(hostname, addresses.slice(index + 1, index + 4));
      // The last one has a preStop delay, in which it leaves through DNS.
      if (index === 2) await waitUntil(async () => !(await oldMember.call("getPoolStats")).member);
      await deployment.closeMember(oldMember);
    }
    await deployment.waitUntilJoined();
    await deployment.assertFewReloads();
  });

  test(`scaling from 3 to 6 reloads at most 2% of the keys (${name})`, async (t) => {
    const [deployment, urls] = [await Deployment.create(t, settings), await createUrls(6)];
    const oldMembers = await deployment.startCluster(urls.slice(0, 3));
    await Promise.all(urls.slice(3).map((self) => deployment.startMember({ self, peers: urls })));
    await deployment.setPeers(oldMembers, urls);
    await deployment.waitUntilJoined();
    await deployment.assertFewReloads();
  });

  test(`scaling from 6 to 3 reloads at most 2% of the keys (${name})`, async (t) => {
    const [deployment, urls] = [await Deployment.create(t, settings), await createUrls(6)];
    const members = await deployment.startCluster(urls);
    await Promise.all(members.slice(3).map((member) => deployment.closeMember(member)));
    await deployment.setPeers(members.slice(0, 3), urls.slice(0, 3));
    await deployment.assertFewReloads();
  });
}

test("pm2 reload with joinLocal reloads at most 2% of the keys (without copies)", async (t) => {
  const poolOptions = { port: await findFreePortRange(4), size: 4 };
  const deployment = await Deployment.create(t, { ...NO_COPIES, discovery: "joinLocal", poolOptions });
  const runPm2 = await startPm2(t, {
    script: MEMBER_SCRIPT,
    instances: poolOptions.size,
    wait_ready: true,
    autorestart: false,
    env: deployment.createEnvironment(),
  });
  await deployment.waitUntilJoined(poolOptions.size);
  await deployment.startTraffic();

  const oldMembers = new Set(deployment.members);
  await runPm2("reload", "app");
  await waitUntil(() => deployment.members.isDisjointFrom(oldMembers), "the old workers to stop");
  await deployment.waitUntilJoined(poolOptions.size);
  await deployment.assertFewReloads();
});

for (const [name, recoverCluster] of Object.entries({
  "stays listed": () => {},
  "is unlisted": (deployment, urls) => deployment.setPeers(deployment.members, urls.slice(1)),
})) {
  test(`after SIGKILL of a member that ${name}, no key that a survivor holds is reloaded`, async (t) => {
    const [deployment, urls] = [await Deployment.create(t), await createUrls(3)];
    const [killedMember, ...survivors] = await deployment.startCluster(urls);
    const heldKeys = new Set((await Promise.all(survivors.map(({ call }) => call("findHeldKeys", KEYS)))).flat());
    assert.ok(heldKeys.size > KEYS.length * 0.8, `the survivors hold only ${heldKeys.size} keys`);
    await deployment.killMember(killedMember);
    await recoverCluster(deployment, urls);
    assert.equal(await deployment.finishTraffic((key) => heldKeys.has(key) && !deployment.isDeleted(key)), 0);
  });
}

test("members that all close at once do not wait for the handoff timeout", async (t) => {
  const deployment = await Deployment.create(t);
  const members = await deployment.startCluster(await createUrls(3));
  await deployment.finishTraffic();
  const startTime = performance.now();
  await Promise.all(members.map((member) => deployment.closeMember(member)));
  const duration = Math.round(performance.now() - startTime);
  t.diagnostic(`all processes exited within ${duration} ms`);
  assert.ok(duration < PEER_TIMEOUT, `closing took ${duration} ms`);
});

test("after SIGKILL and a restart of a member, at most 2% of the keys that the survivors hold are reloaded", async (t) => {
  const [deployment, urls] = [await Deployment.create(t), await createUrls(3)];
  const [killedMember, ...survivors] = await deployment.startCluster(urls);
  const heldKeys = new Set((await Promise.all(survivors.map(({ call }) => call("findHeldKeys", KEYS)))).flat());
  await deployment.killMember(killedMember);
  await deployment.startMember({ self: urls[0], peers: urls });
  const reloadCount = await deployment.finishTraffic((key) => heldKeys.has(key) && !deployment.isDeleted(key));
  assert.ok(reloadCount <= 0.02 * heldKeys.size, `${reloadCount} of ${heldKeys.size} keys were reloaded`);
});
