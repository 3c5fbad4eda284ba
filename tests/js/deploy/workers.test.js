import assert from "node:assert/strict";
import { createServer } from "node:http";
import { test } from "node:test";
import { times } from "../support/arrays.js";
import { gate } from "../support/gates.js";
import { listen } from "../support/ports.js";
import { startProcess, waitUntil } from "../support/processes.js";
import { startPm2 } from "./pm2.js";
import { findFreePortRange, getFixturePath, secret, sendRequest } from "./support.js";

/** The origin of four workers, their environment, and functions that send them requests. */
async function createDeployment(t) {
  const [rows, loads, cold] = [new Map(), [], gate()];
  const origin = createServer(async (request, response) => {
    const key = request.url.slice(1);
    loads.push(key);
    if (key === "cold") await cold.opened;
    response.end(String(rows.get(key) ?? key));
  });
  const env = { ORIGIN: await listen(t, origin), PORT: await findFreePortRange(5), SECRET: secret };

  async function requestKey(key, method, signal) {
    const { status, body } = await sendRequest(`http://127.0.0.1:${env.PORT}/${key}`, { method, signal });
    assert.equal(status, 200, body);
    return JSON.parse(body);
  }

  /** The stats of four workers, once the latest of each satisfy `predicate`. */
  function waitForWorkers(predicate) {
    const seen = new Map();
    return waitUntil(async () => {
      // A connection that the primary hands to a worker just as it dies is never closed.
      const stats = await requestKey("", "GET", AbortSignal.timeout(5_000)).catch(() => undefined);
      if (stats?.member) seen.set(stats.self, stats);
      return seen.size === 4 && predicate([...seen.values()]) && [...seen.values()];
    });
  }

  const waitUntilJoined = (exitedPids = []) =>
    waitForWorkers((all) => all.every(({ pid, peers }) => !exitedPids.includes(pid) && peers.every(({ up }) => up)));

  /** The origin answers only when all the requests are waiting in the workers. */
  async function assertStampedeLoadsOnce() {
    const requests = Promise.all(times(1_000, () => requestKey("cold")));
    await waitForWorkers((all) => all.reduce((sum, { gets }) => sum + gets, 0) === 1_000);
    cold.open();
    const answers = await requests;
    assert.deepEqual(new Set(answers.map(({ value }) => value)), new Set(["cold"]));
    assert.equal(new Set(answers.map(({ pid }) => pid)).size, 4);
    assert.deepEqual(loads, ["cold"]);
  }

  return { env, rows, requestKey, waitUntilJoined, assertStampedeLoadsOnce };
}

test("under node:cluster, a stampede makes one load, a restarted worker rejoins, and dismissed ones exit", async (t) => {
  const { env, requestKey, waitUntilJoined, assertStampedeLoadsOnce } = await createDeployment(t);
  const primary = startProcess(t, process.execPath, [getFixturePath("primary.js")], {
    env: { ...process.env, ...env },
  });
  const [killedWorker] = await waitUntilJoined();
  await assertStampedeLoadsOnce();

  process.kill(killedWorker.pid, "SIGKILL");
  await waitUntilJoined([killedWorker.pid]);
  assert.deepEqual((await requestKey("cold", "DELETE")).unreached, []);

  primary.kill("SIGTERM");
  await waitUntil(() => primary.exitCode !== null, "the cluster to end");
  assert.deepEqual([primary.exitCode, primary.output], [0, ""]);
});

test("under PM2, a stampede makes one load, and no get fails or is stale during a reload", async (t) => {
  const { env, rows, requestKey, waitUntilJoined, assertStampedeLoadsOnce } = await createDeployment(t);
  const runPm2 = await startPm2(t, { script: getFixturePath("worker.js"), instances: 4, env });
  const old = (await waitUntilJoined()).map(({ pid }) => pid);
  await assertStampedeLoadsOnce();

  let [isReloading, gets, clientGetCount] = [true, 0, 0];
  async function writeAndRead(key) {
    for (let version = 1; isReloading; version++) {
      rows.set(key, version);
      const { unreached } = await requestKey(key, "DELETE");
      for (const { value, self } of await Promise.all(times(4, () => requestKey(key)))) {
        const mustBeFresh = self === undefined ? unreached.length === 0 : !unreached.includes(self);
        assert.ok(
          mustBeFresh ? Number(value) === version : Number(value) <= version,
          `${self ?? "a client"} returned ${value} for version ${version} of ${key}; unreached: [${unreached}]`,
        );
        gets++;
        clientGetCount += self === undefined;
      }
    }
  }
  const reload = runPm2("reload", "app").then(() => waitUntilJoined(old));
  await Promise.all([reload.finally(() => (isReloading = false)), ...times(3, (index) => writeAndRead(`key${index}`))]);
  t.diagnostic(`${gets} gets during the reload, ${clientGetCount} of them on workers that had no port yet`);
  assert.ok(gets > 0);
});
