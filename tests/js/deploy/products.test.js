import assert from "node:assert/strict";
import { cpSync, mkdirSync, readFileSync, symlinkSync } from "node:fs";
import { Agent } from "node:http";
import { join } from "node:path";
import { test } from "node:test";
import { program } from "../../../scripts/lib/programs.js";
import { root } from "../../../scripts/lib/shell.js";
import { times } from "../support/arrays.js";
import { startProcess, waitForOutput, waitUntil } from "../support/processes.js";
import { startPostgres } from "./postgres.js";
import { createTempDirectory, findFreePortRange, sendRequest } from "./support.js";

const postgres = program("postgres", "postgresql");

/** A copy of the example that can import only what its package.json names. */
function install() {
  const directory = createTempDirectory();
  cpSync(join(root, "examples", "products"), directory, {
    recursive: true,
    filter: (path) => !path.endsWith("node_modules"),
  });
  mkdirSync(join(directory, "node_modules"));
  for (const name in JSON.parse(readFileSync(join(directory, "package.json"))).dependencies) {
    symlinkSync(
      name === "geecache" ? root : join(root, "tests", "node_modules", name),
      join(directory, "node_modules", name),
    );
  }
  return directory;
}

/** A function that calls the API for each of the four workers, held to it by one connection. */
async function connectToEach(t, url) {
  const workers = new Map();
  await waitUntil(async () => {
    const agent = new Agent({ keepAlive: true, maxSockets: 1 });
    t.after(() => agent.destroy());
    const id = (await sendRequest(`${url}/stats`, { agent })).headers["x-worker"];
    workers.set(id, async (path, patch) => {
      const sent = patch && {
        method: "PATCH",
        headers: { "content-type": "application/json" },
        body: JSON.stringify(patch),
      };
      const { status, headers, body } = await sendRequest(url + path, { agent, ...sent });
      assert.equal(headers["x-worker"], id);
      return status === 200 ? JSON.parse(body) : status;
    });
    return workers.size === 4;
  });
  return [...workers.values()];
}

test("the product API", { skip: postgres === undefined && "PostgreSQL is missing" }, async (t) => {
  const port = await findFreePortRange(5);
  const env = { ...process.env, DATABASE_URL: await startPostgres(t, postgres), PORT: port, CACHE_PORT: port + 1 };
  const app = startProcess(t, process.execPath, ["main.js"], { cwd: install(), env });
  const [url] = await waitForOutput(app, /http:\S+/);
  const workers = await connectToEach(t, url);

  await t.test("loads each product once for all workers", async () => {
    const ids = times(100, (index) => index + 101);
    for (const list of await Promise.all(workers.map((ask) => ask(`/products?id=${ids.join("&id=")}`)))) {
      assert.deepEqual(
        list.map(({ cents }) => cents / 100),
        ids,
      );
    }
    const stats = await Promise.all(workers.map((ask) => ask("/stats")));
    assert.equal(
      stats.reduce((sum, { products }) => sum + products.loads, 0),
      100,
    );
  });

  await t.test("refuses unknown and misspelt ids", async () => {
    const [ask] = workers;
    assert.deepEqual([await ask("/products/5000"), await ask("/products/5000", { cents: 1 })], [404, 404]);
    assert.deepEqual([(await ask("/products/01")).id, await ask("/products?id=1&id=x")], [1, 400]);
  });

  await t.test("shows each of 1,000 updates on every worker at once, under concurrent reads", async (t) => {
    let [updates, reads] = [0, 0];
    const latest = times(4, () => 0);
    const read = async (ask, index) => {
      const floor = latest[index];
      const { cents } = await ask(`/products/${index + 1}`);
      assert.ok(cents >= floor, `product ${index + 1} cost ${cents} after its update to ${floor}`);
      reads++;
    };
    const keepReading = async (ask) => {
      for (let turn = 0; updates < 1_000; turn++) await read(ask, turn % 4);
    };
    const keepUpdating = async (index) => {
      for (let turn = 0; turn < 250; turn++, updates++) {
        const cents = 1_000 + turn;
        assert.equal((await workers[(index + turn) % 4](`/products/${index + 1}`, { cents })).cents, cents);
        latest[index] = cents;
        await Promise.all(workers.map((ask) => read(ask, index)));
      }
    };
    await Promise.all([...(await connectToEach(t, url)).map(keepReading), ...times(4, keepUpdating)]);
    t.diagnostic(`${updates} updates, ${reads} reads, none stale`);
  });

  await t.test("stops cleanly", async () => {
    app.kill("SIGTERM");
    await waitUntil(() => app.exitCode !== null, "the workers to exit");
    assert.equal(app.exitCode, 0, app.output);
  });
});
