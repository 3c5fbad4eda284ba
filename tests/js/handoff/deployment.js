// Processes of member.js under continuous gets and deletes, and an origin that counts their loads.

import assert from "node:assert/strict";
import { createServer } from "node:net";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { findFreePortRange } from "../deploy/support.js";
import { times } from "../support/arrays.js";
import { listen } from "../support/ports.js";
import { startProcess, waitUntil } from "../support/processes.js";
import { seeded } from "../support/random.js";
import { connectRpc } from "./rpc.js";

export const MEMBER_SCRIPT = join(import.meta.dirname, "member.js");
export const KEYS = times(3_000, (index) => `row ${index}`);
const MAX_RELOAD_COUNT = KEYS.length * 0.02;
const GETS_PER_BATCH = 4;
const GET_INTERVAL = 10;
const DELETE_INTERVAL = 25;
const SCAN_BATCH_SIZE = 250;
/** High, so that a busy machine does not make a member count as down or paused. */
export const PEER_TIMEOUT = 5_000;

/** Returns `count` URLs with free loopback ports. */
export async function createUrls(count) {
  const port = await findFreePortRange(count);
  return times(count, (index) => `http://127.0.0.1:${port + index}`);
}

export class Deployment {
  /** The processes that receive traffic. */
  members = new Set();
  /** By key. `minVersion` is that of the last delete that has resolved. */
  #rows = new Map(KEYS.map((key) => [key, { version: 0, minVersion: 0, loadCount: 0 }]));
  #random = seeded(15);
  #failures = [];
  #getCount = 0;
  #deleteCount = 0;
  #isRunning = false;
  #traffic;
  #t;
  #settings;

  /**
   * `settings` has the `discovery`, `usesFetch`, `poolOptions` and `groupOptions` of every member, and
   * `hasDisjointLists` if two members that serve traffic may not list each other.
   */
  static async create(t, settings = {}) {
    const deployment = new Deployment();
    // Registered first, so that the traffic ends before the processes do.
    t.after(() => deployment.#stopTraffic());
    const server = createServer((socket) => deployment.#acceptMember(socket));
    const controlPort = Number(new URL(await listen(t, server)).port);
    deployment.#t = t;
    deployment.#settings = { ...settings, controlPort };
    return deployment;
  }

  /** Returns the environment variables of a member that has the additional `poolOptions`. */
  createEnvironment(poolOptions) {
    const defaults = { secret: "handoff tests", peerTimeout: PEER_TIMEOUT, ...this.#settings.poolOptions };
    return { MEMBER_SETTINGS: JSON.stringify({ ...this.#settings, poolOptions: { ...defaults, ...poolOptions } }) };
  }

  /** Resolves once the new process receives traffic. */
  async startMember(poolOptions) {
    const env = { ...process.env, ...this.createEnvironment(poolOptions) };
    const child = startProcess(this.#t, process.execPath, [MEMBER_SCRIPT], { env });
    const findMember = () => {
      assert.equal(child.exitCode, null, child.output);
      return this.members.values().find(({ pid }) => pid === child.pid);
    };
    return Object.assign(await waitUntil(findMember, "a process to start"), { child, url: poolOptions.self });
  }

  /** Starts a member for each of `urls`, and then the traffic. */
  async startCluster(urls) {
    const members = await Promise.all(urls.map((self) => this.startMember({ self, peers: urls })));
    await this.startTraffic();
    return members;
  }

  async closeMember({ child }) {
    child.kill("SIGINT");
    assert.equal(await child.exited, 0, child.output);
  }

  /** Sends SIGKILL while calls are in progress. */
  async killMember(member) {
    member.isKilled = true;
    this.members.delete(member);
    member.child.kill("SIGKILL");
    await member.child.exited;
  }

  /** Gives `urls` to one of `members` at a time, with traffic between them. */
  async setPeers(members, urls) {
    for (const member of members) {
      await member.call("setPeers", urls);
      await this.waitForTraffic(2);
    }
  }

  /** Waits until there are `count` processes, each a member that has all the others up. */
  waitUntilJoined(count = this.members.size) {
    const isJoined = ({ member, peers }) => member && peers.filter(({ up }) => up).length === count - 1;
    const areAllJoined = async () => {
      const stats = await Promise.all(this.members.values().map(({ call }) => call("getPoolStats")));
      return stats.length === count && stats.every(isJoined);
    };
    return waitUntil(areAllJoined, `${count} members to join`);
  }

  /** Waits until `deleteCount` more deletes have ended. */
  waitForTraffic(deleteCount = 4) {
    const expectedCount = this.#deleteCount + deleteCount;
    return waitUntil(() => this.#deleteCount >= expectedCount, `${deleteCount} deletes`);
  }

  /**
   * Copies that are taken before their source has reported that it is current are never handed over. A delete follows
   * its sender's status on each connection: the first ends its start-up round, and the second delivers that report.
   */
  async #waitUntilCurrent() {
    for (let round = 0; round < 2; round++) {
      await this.waitUntilJoined();
      await Promise.all(this.members.values().map(({ call }) => call("deleteKey", "barrier")));
    }
    await this.waitUntilJoined();
  }

  /** Loads every key, and starts the gets and deletes. */
  async startTraffic() {
    await this.#waitUntilCurrent();
    await this.#readAllKeys();
    assert.equal(this.#countReloads(KEYS), 0, "a key was loaded twice before the traffic started");
    this.#isRunning = true;
    this.#traffic = Promise.all([this.#sendGets(), this.#sendDeletes()]);
    await this.waitForTraffic();
  }

  /**
   * Stops the traffic, reads every key, and asserts that no call has failed or returned a deleted value.
   * Returns the number of loads of the keys that are `isCounted`, other than the first of each, and one for each delete.
   */
  async finishTraffic(isCounted = () => true) {
    await this.waitForTraffic();
    await this.#stopTraffic();
    await this.#readAllKeys();
    const keys = KEYS.filter(isCounted);
    const reloadCount = this.#countReloads(keys);
    const percentage = ((100 * reloadCount) / keys.length).toFixed(2);
    this.#t.diagnostic(
      `${reloadCount} reloads of ${keys.length} keys (${percentage}%), ${this.#getCount} gets, ${this.#deleteCount} deletes`,
    );
    assert.deepEqual(this.#failures.slice(0, 5), []);
    return reloadCount;
  }

  /** Calls `finishTraffic`, and asserts that at most 2% of the keys were reloaded. */
  async assertFewReloads() {
    const reloadCount = await this.finishTraffic();
    assert.ok(reloadCount <= MAX_RELOAD_COUNT, `${reloadCount} reloads exceed the limit of ${MAX_RELOAD_COUNT}`);
  }

  isDeleted(key) {
    return this.#rows.get(key).version > 0;
  }

  #countReloads(keys) {
    const rows = keys.map((key) => this.#rows.get(key));
    return rows.reduce((sum, { loadCount, version }) => sum + Math.max(0, loadCount - 1 - version), 0);
  }

  #acceptMember(socket) {
    const member = { pendingCalls: new Set(), isKilled: false };
    member.call = connectRpc(socket, {
      loadVersion: (key) => {
        const row = this.#rows.get(key);
        row.loadCount++;
        return row.version;
      },
      startTraffic: (pid) => void this.members.add(Object.assign(member, { pid })),
      stopTraffic: async () => {
        this.members.delete(member);
        await Promise.all(member.pendingCalls);
      },
    });
  }

  /** Records the failure of `promise`, and makes the shutdown of `member` wait for it. */
  #trackCall(member, promise) {
    const call = promise
      .catch((error) => member.isKilled || this.#failures.push(error.message))
      .finally(() => member.pendingCalls.delete(call));
    member.pendingCalls.add(call);
    return call;
  }

  async #checkGets(member, keys) {
    const expectedRows = keys.map((key) => ({ ...this.#rows.get(key) }));
    const versions = await member.call("getVersions", keys);
    this.#getCount += keys.length;
    for (const [index, { minVersion, unreached }] of expectedRows.entries()) {
      if (versions[index] >= minVersion) continue;
      // While peer lists differ, a delete is relayed to the members that its node does not list, after it resolves.
      if (this.#settings.hasDisjointLists && unreached.includes(member.url)) continue;
      this.#failures.push(
        `${member.url ?? member.pid} returned version ${versions[index]} of ${keys[index]} after the delete for version ${minVersion}; unreached: [${unreached}]`,
      );
    }
  }

  /** Reads each key through one member, so that most members have no copy of it. */
  async #readAllKeys() {
    const members = [...this.members];
    for (let index = 0; index * SCAN_BATCH_SIZE < KEYS.length; index++) {
      const keys = KEYS.slice(index * SCAN_BATCH_SIZE, (index + 1) * SCAN_BATCH_SIZE);
      await this.#checkGets(members[index % members.length], keys);
    }
  }

  async #sendGets() {
    while (this.#isRunning) {
      for (const member of this.members) {
        const keys = times(GETS_PER_BATCH, () => KEYS[this.#random(KEYS.length)]);
        this.#trackCall(member, this.#checkGets(member, keys));
      }
      await sleep(GET_INTERVAL);
    }
  }

  async #sendDeletes() {
    while (this.#isRunning) {
      const member = [...this.members][this.#random(this.members.size)];
      await this.#trackCall(member, this.#writeRow(member, KEYS[this.#random(KEYS.length)]));
      this.#deleteCount++;
      await sleep(DELETE_INTERVAL);
    }
  }

  /** Changes `key` at the origin, deletes it through `writer`, and then reads it from every member. */
  async #writeRow(writer, key) {
    const row = this.#rows.get(key);
    const version = ++row.version;
    const { unreached } = await writer.call("deleteKey", key);
    Object.assign(row, { minVersion: version, unreached });
    for (const member of this.members) this.#trackCall(member, this.#checkGets(member, [key]));
  }

  async #stopTraffic() {
    this.#isRunning = false;
    await this.#traffic;
    await Promise.all(this.members.values().flatMap(({ pendingCalls }) => pendingCalls));
  }
}
