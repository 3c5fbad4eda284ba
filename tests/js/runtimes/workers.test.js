// Sharing a module-level Group or SingleFlight between the requests of a Worker.

import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { waitForOutput, waitUntil } from "../support/processes.js";
import { seeded } from "../support/random.js";
import { assertNoComplaints, command } from "./support/calls.js";
import { startOrigin } from "./support/origin.js";
import { createProject } from "./support/project.js";
import { NEWEST_DATE, startWorkers } from "./support/workerd.js";

/** Local workerd never ends a `waitUntil`. With this, requests end as if their 30 s had run out. */
const withoutGrace = {
  name: "without-grace",
  setup(build) {
    build.onResolve({ filter: /^cloudflare:workers$/ }, ({ importer }) =>
      importer.includes("node_modules") ? { path: "none", namespace: "grace" } : undefined,
    );
    build.onLoad({ filter: /./, namespace: "grace" }, () => ({ contents: "export function waitUntil() {}" }));
  },
};

async function startWorker(t, options) {
  const origin = await startOrigin(t);
  const worker = { name: "app", main: "shared.js", classes: ["Mortal"], objects: { MORTAL: ["app", "Mortal"] } };
  const app = createProject(t, "tests/js/runtimes/fixtures/workers");
  const { urls, child } = await startWorkers(t, app, [{ ...worker, ...options }], origin.url);
  const call = (on, name, args, how) => command(urls[0], { on, call: name, args, ...how });
  return {
    origin,
    child,
    call,
    get: (on, key, how) => call(on, "get", [key], how),
    arrived: (on, count) => waitUntil(async () => (await call(on, "stats")).gets >= count, `${count} gets`),
    killMortal: () => command(urls[0], { mortal: true, die: true }),
  };
}

const KEYS = ["a", "b", "c", "d", "e"];
const LEAVE = { leave: true };
const MORTAL = { mortal: true, leave: true };

/** 400 requests on 5 keys, of which 120 return early and 120 are reset. Those that lead are among them. */
async function crowd({ origin, get, arrived }, on) {
  const random = seeded(32);
  const fates = Array.from({ length: 395 }, (_, index) => (index < 160 ? "stay" : index < 278 ? "leave" : "reset"));
  const order = ["leave", "reset", "leave", "reset", "reset"];
  while (fates.length > 0) order.push(...fates.splice(random(fates.length), 1));
  const send = (fate, index) => {
    const key = KEYS[index % KEYS.length];
    return { fate, key, answer: get(on, key, fate === "leave" ? LEAVE : {}) };
  };
  const leaders = order.slice(0, 5).map(send);
  await arrived(on, 5);
  const requests = [...leaders, ...order.slice(5).map(send)];
  await arrived(on, 400);
  const fated = (fate) => requests.filter((request) => request.fate === fate);
  await Promise.all(fated("leave").map(({ answer }) => answer));
  for (const { answer } of fated("reset")) answer.reset();
  await arrived(on, 400);
  origin.open();
  const stayed = fated("stay");
  assert.deepEqual(
    await Promise.all(stayed.map(({ answer }) => answer)),
    stayed.map(({ key }) => `${key}@1`),
  );
  for (const key of KEYS) assert.equal(await get(on, key), `${key}@1`);
}

for (const on of ["plain", "queued", "batched", "flight"]) {
  test(`${on}: the requests that stay get their values, though 60% return early or are reset`, async (t) => {
    const worker = await startWorker(t, { date: NEWEST_DATE });
    await crowd(worker, on);
    assert.equal(worker.origin.loads.length, on === "flight" ? 10 : 5);
    assertNoComplaints(worker.child);
  });

  test(`${on}: they do so too when the requests that left are given no time to finish`, async (t) => {
    const worker = await startWorker(t, { plugins: [withoutGrace] });
    await crowd(worker, on);
    assert.ok((await worker.call(on, "stats")).loads > (on === "flight" ? 10 : 5), "callers took over");
  });

  test(`${on}: waiters take over from a leader that is killed, and share one new load`, async (t) => {
    const { origin, get, arrived, killMortal } = await startWorker(t);
    await get(on, "a", MORTAL);
    await origin.asked(1);
    const waiters = Array.from({ length: 10 }, () => get(on, "a"));
    await arrived(on, 11);
    await killMortal();
    await origin.asked(2);
    origin.open();
    assert.deepEqual(await Promise.all(waiters), Array(10).fill("a@1"));
    assert.deepEqual(origin.loads, ["a", "a"]);
  });
}

test("a slow leader that is alive keeps its load", async (t) => {
  const { origin, get, child } = await startWorker(t);
  await get("plain", "a", LEAVE);
  const waiter = get("plain", "a");
  await sleep(2_000);
  origin.open();
  assert.equal(await waiter, "a@1");
  assert.deepEqual(origin.loads, ["a"]);
  assertNoComplaints(child);
});

test("a pause of the whole isolate is not taken for the death of a leader", async (t) => {
  const { origin, get, arrived, child } = await startWorker(t);
  const waiters = Promise.all(Array.from({ length: 100 }, () => get("plain", "a")));
  await arrived("plain", 100);
  child.kill("SIGSTOP");
  await sleep(1_500);
  child.kill("SIGCONT");
  await sleep(500);
  origin.open();
  assert.deepEqual(await waiters, Array(100).fill("a@1"));
  assert.deepEqual(origin.loads, ["a"]);
});

test("requests that disagree on the time do not age values faster", async (t) => {
  const { origin, get, call } = await startWorker(t);
  origin.open();
  await call("app", "unsettleClock");
  for (let count = 0; count < 30; count++) await get("plain", "a");
  assert.deepEqual(origin.loads, ["a"]);
});

for (const on of ["plain", "batched", "remote"]) {
  test(`${on}: a request that is cut off in the middle of its microtasks leaves nothing stuck`, async (t) => {
    const { origin, get, child } = await startWorker(t);
    origin.open();
    for (const hops of [1, 2, 10]) {
      assert.equal(await get(on, `cut${hops}`, { mortal: true, dieMidway: hops }), "died");
      await sleep(2);
      const keys = [`cut${hops}`, `other${hops}`];
      assert.deepEqual(
        await Promise.all(keys.map((key) => get(on, key))),
        keys.map((key) => `${key}@1`),
        child.output,
      );
    }
  });
}

for (const on of ["plain", "batched", "remote"]) {
  test(`${on}: a request that is stopped inside wasm leaves nothing stuck`, async (t) => {
    const { origin, get, arrived, child } = await startWorker(t);
    const pendingGet = get(on, "pending");
    await arrived(on, 1);
    assert.equal(await get(on, "stopped", { mortal: true, dieInCore: 2 }), "died");
    const gets = [pendingGet, get(on, "stopped"), get("queued", "other")];
    origin.open();
    assert.match(`${await Promise.all(gets)}`, /^pending@\d,stopped@1,other@1$/, child.output);
    await waitForOutput(child, /a call into the cache was interrupted/);
  });
}

for (const flag of ["nodejs_als", "nodejs_compat"]) {
  test(`with ${flag}, a getter can await another key under maxConcurrentLoads`, async (t) => {
    const { get } = await startWorker(t, { flags: [flag] });
    assert.equal(await get("nested", "outer"), "inner");
  });
}

test("invalidations are not all sent by the request that began the first", async (t) => {
  const { origin, call, killMortal } = await startWorker(t);
  await call("app", "delete", ["a"], MORTAL);
  await origin.asked(1);
  const second = call("app", "delete", ["b"]);
  await waitUntil(async () => (await call("app", "deleted")).length === 2);
  origin.open();
  origin.hold();
  await origin.asked(2);
  await killMortal();
  origin.open();
  assert.deepEqual(await second, { unreached: [] });
});

test("loads, queued loads and batches outlive the requests that began them", async (t) => {
  const { origin, get, call, child } = await startWorker(t);
  const expected = ["plain", "queued", "batched"].flatMap((on) => KEYS.map((key) => [on, key]));
  for (const [on, key] of expected) await get(on, key, LEAVE);
  origin.open();
  for (const [on, key] of expected) await waitUntil(async () => (await call(on, "peek", [key])) === `${key}@1`);
  assert.equal(origin.loads.length, expected.length);
  assertNoComplaints(child);
});

for (const [title, how, loads] of [
  ["a refresh outlives the request that began it", {}, 2],
  ["a refresh whose request is killed does not block the next one", { mortal: true }, 3],
]) {
  test(title, async (t) => {
    const { origin, get, killMortal } = await startWorker(t);
    origin.open();
    await get("refreshing", "a");
    origin.hold();
    origin.version = 2;
    await waitUntil(async () => (await get("refreshing", "a", how)) === "a@1" && origin.loads.length > 1);
    await killMortal();
    await waitUntil(async () => (await get("refreshing", "a")) === "a@1" && origin.loads.length === loads);
    origin.open();
    origin.hold();
    await waitUntil(async () => (await get("refreshing", "a")) === "a@2");
  });
}

test("a killed request's place in the queue passes on", async (t) => {
  const { origin, get, killMortal } = await startWorker(t);
  await get("queued", "running", MORTAL);
  await get("queued", "waiting", MORTAL);
  await origin.asked(1);
  await killMortal();
  origin.open();
  assert.equal(await get("queued", "other"), "other@1");
  assert.deepEqual(origin.loads, ["running", "other"]);
});

test("a caller who takes over loads with its own context", async (t) => {
  const { origin, call, arrived, killMortal } = await startWorker(t);
  await call("app", "withContext", ["a", "first"], MORTAL);
  const waiter = call("app", "withContext", ["a", "second"]);
  await arrived("contextual", 2);
  await killMortal();
  origin.open();
  assert.equal(await waiter, "a@1 second");
});

test("a load that died unnoticed does not time out a caller who comes after its deadline", async (t) => {
  const { origin, get, killMortal } = await startWorker(t);
  await get("hasty", "a", MORTAL);
  await origin.asked(1);
  await killMortal();
  origin.open();
  await sleep(1_600);
  assert.equal(await get("hasty", "a"), "a@1");
});

test("a timeout reaches the waiters of every request, and aborts the getter", async (t) => {
  const { origin, get, call, child } = await startWorker(t);
  await get("hasty", "a", LEAVE);
  await Promise.all([1, 2].map(() => assert.rejects(get("hasty", "a"), /LOAD_TIMEOUT/)));
  assert.equal((await call("app", "aborted"))[0], "a");
  origin.open();
  assert.equal(await get("hasty", "a"), "a@1");
  assertNoComplaints(child);
});

test("the getter's signal aborts when the last caller, in another request, has given up", async (t) => {
  const { call, arrived, child } = await startWorker(t);
  const leader = call("app", "untilTold", ["a", "leader"]);
  await arrived("watchful", 1);
  const waiter = call("app", "untilTold", ["a", "waiter"]);
  await arrived("watchful", 2);
  await call("app", "tell", ["leader"]);
  assert.equal(await leader, "AbortError");
  assert.deepEqual(await call("app", "aborted"), []);
  await call("app", "tell", ["waiter"]);
  assert.equal(await waiter, "AbortError");
  assert.deepEqual(await call("app", "aborted"), ["a"]);
  assertNoComplaints(child);
});

test("one request can miss more keys than it may have timers", async (t) => {
  const { call } = await startWorker(t);
  assert.equal(await call("app", "missMany", [12_000]), 12_000);
});

test("a get at global scope works, and leaves the group usable", async (t) => {
  const { call } = await startWorker(t);
  assert.deepEqual(await call("app", "loadedEarly"), ["loaded at start-up", "later at start-up"]);
});

test("a compatibility date that is too old is named", async (t) => {
  await assert.rejects(startWorker(t, { date: "2025-05-04" }), /compatibility_date of 2025-05-05/);
});
