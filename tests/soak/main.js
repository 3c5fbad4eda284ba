// Three processes on loopback under gets, writes, aborts, crashes, rolling deploys, pauses and changes of membership.
//
//   npm run soak [-- SECONDS [SEED]]
//
// The seed fixes the choices, though not the timing. The first node is never restarted, so that a leak shows in it.

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { findFreePortRange } from "../js/deploy/support.js";
import { times } from "../js/support/arrays.js";
import { seeded } from "../js/support/random.js";
import { Cluster } from "./cluster.js";
import { levels } from "./levels.js";
import { KEYS, Model, tagOf } from "./model.js";

/** At most a thousand calls a second. */
const [CALLS_PER_TICK, TICK, MAX_IN_PROGRESS] = [10, 10, 200];
/** Past `loadTimeout` and `peerTimeout`, a call has hung. */
const HANG = 35_000;
const SAMPLES = 60;
/** Longer than `peerTimeout`, so that invalidations resolve without the paused member. */
const MIN_PAUSE_DURATION = 1_500;
const RESUME_KEY_COUNT = 200;

const [seconds = 600, seed = 1, ...extra] = process.argv.slice(2).map(Number);
if (!(seconds >= 10 && seconds <= 86_400) || !Number.isInteger(seed) || extra.length > 0) {
  console.error("usage: npm run soak [-- SECONDS [SEED]], with 10 to 86,400 seconds and a whole number for a seed");
  process.exit(1);
}

const [random, fate, weather] = times(3, (stream) => seeded(seed * 3 + stream));
const counts = {};
const count = (what, more = 1) => (counts[what] = (counts[what] ?? 0) + more);

const port = await findFreePortRange(3);
const urls = times(3, (index) => `http://127.0.0.1:${port + index}`);
const model = new Model(urls);
const cluster = new Cluster(urls, {
  read: (key) => ({ version: model.read(key), delay: weather(1 + weather(40)), fails: weather(100) === 0 }),
});

/** Skewed, so that some keys are hot enough to be copied. */
const anyKey = () => KEYS[random(1 + random(1 + random(1 + random(KEYS.length))))];

async function get(url, key, timeout) {
  const check = model.expect(url, key);
  check(await cluster.call(url, "get", key, timeout));
  count("values checked");
}

async function getMany(url) {
  const keys = times(8, anyKey);
  const checks = keys.map((key) => model.expect(url, key));
  const values = await cluster.call(url, "getMany", keys);
  for (const [index, check] of checks.entries()) check(values[index]);
  count("values checked", keys.length);
}

/** `set` is for a key's only writer, so no other write overlaps one. */
const writers = new Map(KEYS.map((key) => [key, 0]));
const beingSet = new Set();

async function write(url, keys, method, ...args) {
  if (keys.some((key) => beingSet.has(key) || (method === "set" && writers.get(key) > 0))) return;
  if (method === "set") beingSet.add(keys[0]);
  for (const key of keys) writers.set(key, writers.get(key) + 1);
  const { epoch, members } = cluster;
  const written = model.write(keys);
  try {
    const { unreached } = await cluster.call(url, method, ...args, ...(method === "set" ? [written[0][1]] : []));
    const isAgreed = epoch === cluster.epoch && epoch % 2 === 0;
    const isReached = (node) => (members.includes(node) ? !unreached.includes(node) : unreached.length === 0);
    // A member that is halted now catches up before it returns a value, whether it is resumed or restarted.
    model.invalidated(written, (node) => isAgreed && (node === url || isReached(node) || cluster.isHalted(node)));
    count(method);
    if (unreached.length > 0) count("writes that missed a member");
  } finally {
    if (method === "set") beingSet.delete(keys[0]);
    for (const key of keys) writers.set(key, writers.get(key) - 1);
  }
}

function anyCall(url) {
  const [roll, key] = [random(10_000), anyKey()];
  if (roll < 1) return write(url, KEYS, "clear");
  if (roll < 50)
    return write(
      url,
      KEYS.filter((other) => tagOf(other) === tagOf(key)),
      "deleteTag",
      tagOf(key),
    );
  if (roll < 250) return write(url, [key], "set", key);
  if (roll < 650) {
    const keys = [key, ...times(random(3), anyKey)];
    return write(url, keys, "deleteMany", keys);
  }
  if (roll < 1_150) return getMany(url);
  return get(url, key, roll < 2_150 ? random(10) : undefined);
}

/** The only failures that a call may meet. `CLOSED` and `GONE` need its process to be on the way out. */
function excuse(url, error) {
  if (error.code === "TimeoutError") count("aborted gets");
  else if (error.code === "ORIGIN") count("origin errors");
  else if (["GONE", "CLOSED"].includes(error.code) && !cluster.running.includes(url))
    count("calls cut off by a restart");
  else throw error;
}

async function keepCalling(isOver) {
  const calls = new Set();
  while (!isOver()) {
    for (let made = 0; made < CALLS_PER_TICK && calls.size < MAX_IN_PROGRESS; made++) {
      const { running } = cluster;
      const url = running[random(running.length)];
      const deadline = setTimeout(() => assert.fail(`a call on ${url} has hung`), HANG);
      const call = anyCall(url)
        .catch((error) => excuse(url, error))
        .finally(() => calls.delete(call) && clearTimeout(deadline));
      calls.add(call);
    }
    await sleep(TICK);
  }
  await Promise.all(calls);
}

async function restartNode(url, method, downtime) {
  await cluster.stop(url, method);
  await sleep(downtime);
  await cluster.start(url);
}

async function relistNode(url) {
  const getDelay = () => fate(200);
  await cluster.list(urls.toSpliced(urls.indexOf(url), 1), getDelay);
  await sleep(500 + fate(1_500));
  await cluster.list(urls, getDelay);
}

/** The first node hands its entries over by leaving the list, since it is never restarted. */
async function runRollingDeploy() {
  for (const url of urls.slice(1)) {
    await restartNode(url, "close", 0);
    await sleep(fate(500));
  }
  await relistNode(urls[0]);
}

/** Gets of the most written keys are already queued when the node resumes. */
async function runPause(url) {
  cluster.pauseNode(url);
  await sleep(MIN_PAUSE_DURATION + fate(2_000));
  const gets = KEYS.slice(0, RESUME_KEY_COUNT).map((key) => get(url, key).catch((error) => excuse(url, error)));
  cluster.resumeNode(url);
  await Promise.all(gets);
}

/** By the name of their counter. */
const DISTURBANCES = Object.entries({
  crashes: () => restartNode(urls[1 + fate(2)], "kill", fate(1_000)),
  pauses: () => runPause(urls[fate(3)]),
  "rolling deploys": runRollingDeploy,
  "members unlisted and listed again": () => relistNode(urls[fate(3)]),
  "graceful restarts": () => restartNode(urls[1 + fate(2)], "close", fate(1_000)),
});

async function keepDisturbing(isOver) {
  for (let turn = 0; !isOver(); turn++) {
    await sleep(2_000 + fate(2_000));
    const [name, runDisturbance] = DISTURBANCES[turn % DISTURBANCES.length];
    await runDisturbance();
    count(name);
  }
}

async function takeSamples() {
  const [samples, start] = [[], performance.now()];
  for (let taken = 1; taken <= SAMPLES; taken++) {
    await sleep(Math.max(0, start + (taken * seconds * 1_000) / SAMPLES - performance.now()));
    samples.push(await cluster.call(urls[0], "measure"));
    if (taken % 6 === 0)
      console.log(`${(taken * seconds) / SAMPLES} s:`, counts["values checked"], "values", samples.at(-1));
  }
  return samples;
}

console.log(`soaking for ${seconds} s with seed ${seed}`);
await Promise.all(urls.map((url) => cluster.start(url)));
let isOver = false;
const sampling = takeSamples().finally(() => (isOver = true));
const [samples] = await Promise.all([sampling, keepCalling(() => isOver), keepDisturbing(() => isOver)]);
const stats = await cluster.call(urls[0], "stats");
for (const url of urls) await cluster.stop(url, "close");

const resources = levels(samples);
console.table(counts);
console.log("The first node:", stats);
console.table(resources);
assert.ok(counts["values checked"] > 0, "no value was checked");
assert.ok(counts["rolling deploys"] === undefined || stats.handoffs > 0, "the first node took over no entry");
for (const [name, { isLevel }] of Object.entries(resources)) assert.ok(isLevel, `${name} did not stay level`);
console.log("passed: no wrong value, hang, unhandled rejection or growth");
