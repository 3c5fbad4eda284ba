// The handlers of geecache/next, called as Next calls them: lost entries, expiry and misuse.

import assert from "node:assert/strict";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { Store } from "geecache";
import { createCacheHandler, createUseCacheHandler } from "geecache/next";
import { createEmptyProject } from "../runtimes/support/project.js";
import { waitUntil } from "../support/processes.js";

const KEY = "/route-cache/APP_ROUTE/hash/$/report";
const CONTEXT = { kind: "APP_ROUTE" };
const HEADERS = { "x-next-cache-tags": "report" };

/** Writes the output of a build with one prerendered route, and returns its `serverDistDir`. */
function writeBuild(t, config = {}) {
  const directory = createEmptyProject(t);
  mkdirSync(join(directory, "server", "app"), { recursive: true });
  const files = {
    BUILD_ID: "build",
    "required-server-files.json": JSON.stringify({ config }),
    "server/app/report.body": "built",
    "server/app/report.meta": JSON.stringify({ headers: HEADERS, routeCache: { key: KEY, isFallback: false } }),
  };
  for (const [name, text] of Object.entries(files)) writeFileSync(join(directory, name), text);
  return join(directory, "server");
}

/** A store whose `writtenKeys` lets a test simulate the eviction of any entry. */
function createStore(t) {
  const store = new Store({});
  t.after(() => store.close());
  const writtenKeys = new Set();
  const record =
    (name) =>
    (key, ...args) => {
      writtenKeys.add(key);
      return store[name](key, ...args);
    };
  const methods = Object.fromEntries(
    ["get", "getMany", "delete", "deleteTag"].map((name) => [name, store[name].bind(store)]),
  );
  return { ...methods, set: record("set"), getOrLoad: record("getOrLoad"), writtenKeys };
}

function createServer(store, serverDistDir) {
  const CacheHandler = createCacheHandler(store);
  const createRequest = () => new CacheHandler({ serverDistDir });
  return {
    getBody: async () => (await createRequest().get(KEY, CONTEXT))?.value.body.toString(),
    revalidateTag: (...args) => createRequest().revalidateTag(...args),
    async render(body) {
      const request = createRequest();
      await request.get(KEY, CONTEXT);
      await request.set(KEY, { kind: "APP_ROUTE", body: Buffer.from(body), headers: HEADERS }, CONTEXT);
    },
  };
}

const INVALIDATIONS = {
  "a revalidation of build output": (server) => server.revalidateTag("report"),
  "a replacement of build output": (server) => server.render("current"),
  async "a revalidation of a render"(server) {
    await server.render("old");
    await server.revalidateTag("report");
  },
};

for (const [name, invalidate] of Object.entries(INVALIDATIONS)) {
  test(`evictions do not undo ${name}, even for a new server`, async (t) => {
    const store = createStore(t);
    const build = writeBuild(t);
    const server = createServer(store, build);
    assert.equal(await server.getBody(), "built");
    await invalidate(server);
    for (const key of [...store.writtenKeys]) {
      await store.delete(key);
      const body = await createServer(store, build).getBody();
      assert.ok(body === undefined || body === "current", `${body} was served after the eviction of ${key}`);
    }
  });
}

test("a stale entry expires after `expire` seconds, and a newer entry does not", async (t) => {
  const server = createServer(createStore(t), writeBuild(t));
  await server.render("old");
  await server.revalidateTag("report", { expire: 0.05 });
  await waitUntil(async () => (await server.getBody()) === undefined);
  await server.render("current");
  assert.equal(await server.getBody(), "current");
});

test("a revalidation with a profile does not restore an expired entry", async (t) => {
  const server = createServer(createStore(t), writeBuild(t));
  await server.render("old");
  await server.revalidateTag("report");
  await server.revalidateTag("report", { expire: 3600 });
  assert.equal(await server.getBody(), undefined);
});

test("builds that differ only in deploymentId do not share entries", async (t) => {
  const store = createStore(t);
  await createServer(store, writeBuild(t, { deploymentId: "1" })).render("first");
  assert.equal(await createServer(store, writeBuild(t, { deploymentId: "2" })).getBody(), "built");
});

function createEntry(value, tags = []) {
  const timestamp = performance.timeOrigin + performance.now();
  return { value, tags, timestamp, stale: 60, revalidate: 60, expire: 3600 };
}

test('"use cache": get waits for a pending set, with keys and tags beyond the limits of a Store', async (t) => {
  const handler = createUseCacheHandler(createStore(t));
  const key = "k".repeat(100_000);
  const tags = Array.from({ length: 1100 }, (_, index) => String(index).padEnd(2000, "t"));
  await handler.refreshTags();
  const { promise, resolve } = Promise.withResolvers();
  const write = handler.set(key, promise);
  const reads = [handler.get(key, []), handler.get(key, [])];
  resolve(createEntry(new Response("value").body, tags));
  for (const entry of await Promise.all(reads)) assert.equal(await new Response(entry.value).text(), "value");
  await write;
});

test('"use cache": a stream that fails is not stored', async (t) => {
  const handler = createUseCacheHandler(createStore(t));
  await handler.refreshTags();
  const stream = new ReadableStream({ pull: (controller) => controller.error(new Error("render failed")) });
  await handler.set("key", Promise.resolve(createEntry(stream)));
  assert.equal(await handler.get("key", []), undefined);
});

test("a store function that returns no Store is reported, and called again", async (t) => {
  const results = [undefined, createStore(t)];
  const handler = createUseCacheHandler(() => results.shift());
  await assert.rejects(handler.refreshTags(), { code: "INVALID_OPTION", message: /store must be a Store.*undefined/ });
  await handler.refreshTags();
});
