// geecache/next in real `next start` servers. The app is the recipe of docs/next.md.

import assert from "node:assert/strict";
import { cpSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { test } from "node:test";
import { createEmptyProject, createProject, getToolPath, linkPackages } from "../runtimes/support/project.js";
import { env } from "../runtimes/support/runtimes.js";
import { gate } from "../support/gates.js";
import { findFreePorts, listen } from "../support/ports.js";
import { runToEnd, startProcess, stopProcess, waitForOutput, waitUntil } from "../support/processes.js";

const next = getToolPath("next", "dist", "bin", "next");
const CLUSTER_SIZE = 3;

/** Answers `/ID` with `version=N`, where N counts the requests for ID. So each load has a distinct value. */
async function startOrigin(t) {
  const counts = new Map();
  const gates = new Map();
  const server = createServer(async (request, response) => {
    const id = request.url.slice(1);
    const version = (counts.get(id) ?? 0) + 1;
    counts.set(id, version);
    const blocked = gates.get(id);
    gates.delete(id);
    blocked?.arrival.open();
    await blocked?.release.opened;
    response.end(`version=${version}`);
  });
  return {
    url: await listen(t, server),
    getLoadCount: (id) => counts.get(id),
    blockNextLoad(id) {
      gates.set(id, { arrival: gate(), release: gate() });
      return gates.get(id);
    },
  };
}

/** The first of `CLUSTER_SIZE` consecutive free ports. */
async function findFreePortRange() {
  for (;;) {
    const [port] = await findFreePorts(1);
    const servers = Array.from({ length: CLUSTER_SIZE }, () => createServer());
    const bind = (server, index) =>
      new Promise((resolve, reject) => server.on("error", reject).listen(port + index, "127.0.0.1", resolve));
    const results = await Promise.allSettled(servers.map(bind));
    await Promise.all(servers.map((server) => new Promise((resolve) => server.close(resolve))));
    if (results.every(({ status }) => status === "fulfilled")) return port;
  }
}

async function startServer(t, options, mode = "start") {
  const [port] = await findFreePorts(1);
  const child = startProcess(t, process.execPath, [next, mode, "--hostname", "127.0.0.1", "--port", port], options);
  await waitForOutput(child, /Ready in/);
  async function request(path, init) {
    const response = await fetch(`http://127.0.0.1:${port}${path}`, init);
    const text = await response.text();
    assert.equal(response.status, 200, child.output);
    return { text, cacheStatus: response.headers.get("x-nextjs-cache") };
  }
  /** Also waits for the writes that Next leaves running after the response. */
  async function send(path, init) {
    const response = await request(path, init);
    await request("/revalidate");
    return response;
  }
  return {
    send,
    kill: () => stopProcess(child),
    /** Unlike SIGKILL, this lets it stop the processes that it started. */
    async stop() {
      child.kill("SIGTERM");
      await child.exited;
    },
    getVersion: async (path) => Number((await send(path)).text.match(/version=(\d+)/)[1]),
    revalidate: (body) => send("/revalidate", { method: "POST", body: JSON.stringify(body) }),
    async updateTag(tag) {
      const body = new FormData();
      body.set((await send("/action")).text.match(/\$ACTION_ID_\w+/)[0], "");
      body.set("tag", tag);
      await send("/action", { method: "POST", body, headers: { origin: `http://127.0.0.1:${port}` } });
    },
  };
}

const EXPIRING_REVALIDATIONS = {
  "revalidateTag without a profile": (server, tag) => server.revalidate({ tag }),
  "revalidateTag with expire 0": (server, tag) => server.revalidate({ tag, profile: { expire: 0 } }),
  updateTag: (server, tag) => server.updateTag(tag),
  revalidatePath: (server, _tag, path) => server.revalidate({ path }),
};

test("geecache/next", async (t) => {
  const origin = await startOrigin(t);
  const cwd = createProject(t, "tests/js/adapters/fixtures/next");
  linkPackages(cwd, "next", "react", "react-dom");
  const buildEnv = { ...env, NEXT_TELEMETRY_DISABLED: "1", ORIGIN_URL: origin.url };
  // Without CACHE_PORT, a call of the store function would fail the build.
  await runToEnd(t, process.execPath, [next, "build"], { cwd, env: buildEnv });
  const builtVersions = {
    "/page/built-unread": origin.getLoadCount("built-unread"),
    "/route/built-route": origin.getLoadCount("built-route"),
    "/legacy": origin.getLoadCount("built-legacy"),
  };
  const serverEnv = {
    ...buildEnv,
    CACHE_PORT: await findFreePortRange(),
    CACHE_SECRET: "a secret for the Next.js test",
  };
  const [first, second] = await Promise.all([0, 1].map(() => startServer(t, { cwd, env: serverEnv })));
  // A server joins the cluster on its first use of the cache.
  for (const server of [first, second]) await server.getVersion("/data/join");

  let idCount = 0;
  const createId = () => `id-${idCount++}`;

  await t.test("build output is served without a render, and can be revalidated", async () => {
    const paths = { page: "/page/built-page", route: "/route/built-route", partial: "/partial", legacy: "/legacy" };
    for (const [name, path] of Object.entries(paths)) {
      const built = origin.getLoadCount(`built-${name}`);
      for (const server of [first, second]) assert.equal(await server.getVersion(path), built, path);
    }
    assert.match((await second.send("/partial")).text, /rendered per request/);
    for (const [name, path] of Object.entries(paths)) {
      const built = origin.getLoadCount(`built-${name}`);
      await (name === "legacy" ? first.send("/api/regenerate") : first.revalidate({ tag: `built-${name}` }));
      for (const server of [second, first]) assert.equal(await server.getVersion(path), built + 1, path);
    }
  });

  await t.test("build output that is revalidated before its first request is not served", async () => {
    const built = origin.getLoadCount("built-unread");
    await first.revalidate({ tag: "built-unread" });
    assert.equal(await second.getVersion("/page/built-unread"), built + 1);
  });

  for (const kind of ["page", "route", "data", "function"]) {
    /** Generates a new path on the first server, and checks that the second has it. */
    async function createSharedPath() {
      const id = createId();
      const path = `/${kind}/${id}`;
      for (const server of [first, second]) assert.equal(await server.getVersion(path), 1);
      return { id, path };
    }

    await t.test(`${kind}: generated on one server, a hit on the other`, async () => {
      const { id, path } = await createSharedPath();
      await first.revalidate({ tag: "unrelated" });
      const { cacheStatus } = await second.send(path);
      if (kind === "page" || kind === "route") assert.equal(cacheStatus, "HIT");
      assert.equal(origin.getLoadCount(id), 1);
    });

    for (const [name, revalidate] of Object.entries(EXPIRING_REVALIDATIONS)) {
      await t.test(`${kind}: ${name} expires it on the other server`, async () => {
        const { id, path } = await createSharedPath();
        await revalidate(first, id, path);
        for (const server of [second, first]) assert.equal(await server.getVersion(path), 2);
      });

      await t.test(`${kind}: a render that began before ${name} is not served after it`, async () => {
        const id = createId();
        const path = `/${kind}/${id}`;
        const { arrival, release } = origin.blockNextLoad(id);
        const earlyResponse = second.getVersion(path);
        await arrival.opened;
        await revalidate(first, id, path);
        release.open();
        await earlyResponse;
        for (const server of [first, second]) assert.equal(await server.getVersion(path), 2);
      });
    }

    for (const profile of ["max", { expire: 3600 }]) {
      await t.test(`${kind}: the profile ${JSON.stringify(profile)} serves it stale during the refresh`, async () => {
        const { id, path } = await createSharedPath();
        await first.revalidate({ tag: id, profile });
        const { arrival, release } = origin.blockNextLoad(id);
        assert.equal(await second.getVersion(path), 1);
        await arrival.opened;
        release.open();
        await waitUntil(async () => (await second.getVersion(path)) > 1);
        assert.ok((await first.getVersion(path)) > 1);
      });
    }
  }

  for (const kind of ["data", "function"]) {
    await t.test(`${kind}: paths share an entry, and revalidatePath applies to a path that only read it`, async () => {
      const path = `/${kind}/${createId()}`;
      assert.equal(await first.getVersion(path), 1);
      assert.equal(await second.getVersion(`${path}/reader`), 1);
      await first.revalidate({ path: `${path}/reader` });
      assert.equal(await second.getVersion(path), 1);
      assert.equal(await second.getVersion(`${path}/reader`), 2);
    });
  }

  await t.test("builds share revalidations but not entries", async (t) => {
    // Stricter than a second `next build`, in which the IDs of the "use cache" functions would differ too.
    const otherDirectory = createEmptyProject(t);
    cpSync(cwd, otherDirectory, { recursive: true });
    writeFileSync(join(otherDirectory, ".next", "BUILD_ID"), "other-build");
    const other = await startServer(t, { cwd: otherDirectory, env: serverEnv });
    await other.getVersion("/data/join");
    for (const kind of ["page", "route", "data", "function"]) {
      const id = createId();
      const path = `/${kind}/${id}`;
      assert.equal(await first.getVersion(path), 1, path);
      assert.equal(await other.getVersion(path), 2, path);
      assert.equal(await second.getVersion(path), 1, path);
      await other.revalidate({ tag: id });
      assert.equal(await second.getVersion(path), 3, path);
    }
  });

  await t.test("a server that replaces a killed one does not serve revalidated build output", async (t) => {
    await first.kill();
    const replacement = await startServer(t, { cwd, env: serverEnv });
    for (const [path, built] of Object.entries(builtVersions)) {
      for (const server of [replacement, second]) assert.ok((await server.getVersion(path)) > built, path);
    }
  });
});

test("next dev caches without a cluster", async (t) => {
  const origin = await startOrigin(t);
  const cwd = createProject(t, "tests/js/adapters/fixtures/next");
  linkPackages(cwd, "next", "react", "react-dom");
  const options = { cwd, env: { ...env, NEXT_TELEMETRY_DISABLED: "1", ORIGIN_URL: origin.url } };
  const server = await startServer(t, options, "dev");
  try {
    for (const kind of ["data", "function"]) {
      const path = `/${kind}/${kind}`;
      assert.equal(await server.getVersion(path), 1, path);
      assert.equal(await server.getVersion(path), 1, path);
      await server.revalidate({ tag: kind });
      assert.equal(await server.getVersion(path), 2, path);
    }
  } finally {
    await server.stop();
  }
});
