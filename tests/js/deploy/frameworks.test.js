import assert from "node:assert/strict";
import { Agent, createServer } from "node:http";
import { test } from "node:test";
import { getRequestListener } from "@hono/node-server";
import express from "express";
import Fastify from "fastify";
import { PeerPool } from "geecache";
import { middleware } from "geecache/node";
import { Hono } from "hono";
import { gatedGetter } from "../support/gates.js";
import { listen } from "../support/ports.js";
import { waitUntil } from "../support/processes.js";
import { captureWarnings, createGroup, createOrigin, secret, sendRequest } from "./support.js";

const ANY = { type: "*/*" };

function inExpress(arrange) {
  return (pool) => {
    const app = express();
    arrange(app, middleware(pool));
    return app.post("/echo", express.json(), (request, response) => response.send(request.body));
  };
}

function inFastify(arrange) {
  return async (pool) => {
    const app = Fastify().post("/echo", async (request) => request.body);
    arrange(app, middleware(pool));
    await app.ready();
    return app.routing;
  };
}

function inHono(route) {
  return (pool) => {
    const app = new Hono().all(route, (c) => pool.handle(c.req.raw));
    app.post("/echo", async (c) => c.json(await c.req.json()));
    return getRequestListener(app.fetch, { overrideGlobalObjects: false });
  };
}

const APPS = [
  [
    "Express, after its usual parsers",
    "",
    inExpress((app, peers) => app.use(express.json(), express.urlencoded(), express.text(), express.raw(), peers)),
  ],
  ["Express, before a catch-all parser", "", inExpress((app, peers) => app.use(peers, express.json(ANY)))],
  ["Express, after a catch-all raw parser", "", inExpress((app, peers) => app.use(express.raw(ANY), peers))],
  ["Express, mounted at the peers' path", "", inExpress((app, peers) => app.use("/_geecache", peers))],
  [
    "Express, in a router under a prefix",
    "/a/b",
    inExpress((app, peers) => app.use("/a", express.Router().use("/b", peers))),
  ],
  ["Fastify", "", inFastify((app, peers) => app.addHook("onRequest", peers))],
  [
    "Fastify, with a catch-all parser and a catch-all route",
    "",
    inFastify((app, peers) => {
      app.addContentTypeParser("*", { parseAs: "string" }, async (_, body) => body);
      app.addHook("onRequest", peers).all("/*", async () => "the app's page");
    }),
  ],
  [
    "Fastify, in a plugin under a prefix",
    "/internal",
    inFastify((app, peers) =>
      app.register(async (plugin) => plugin.post("/_geecache/*", { onRequest: peers }, () => {}), {
        prefix: "/internal",
      }),
    ),
  ],
  ["Hono", "", inHono("/_geecache/*")],
  ["Hono, under a prefix", "/internal", inHono("/internal/_geecache/*")],
];

/** A member inside the app, and a client that has no getter to fall back on. */
async function deploy(t, makeApp, prefix, getter, clientOptions) {
  const server = createServer();
  const url = await listen(t, server);
  const peers = [url + prefix];
  const pool = new PeerPool({ self: peers[0], peers, secret });
  server.on("request", await makeApp(pool));
  const member = createGroup(t, pool, getter);
  return { url, server, member, client: createGroup(t, new PeerPool({ peers, secret, ...clientOptions })) };
}

for (const [name, prefix, makeApp] of APPS) {
  test(`${name}: peers get, set and delete, and the app keeps its own requests`, async (t) => {
    const { loads, getter } = createOrigin();
    const { url, member, client } = await deploy(t, makeApp, prefix, getter, { peerTimeout: 10_000 });
    assert.deepEqual(await client.getMany(["a", "极客"]), ["value of a", "value of 极客"]);
    const bytes = Uint8Array.from({ length: 50_000 }, (_, index) => index);
    assert.deepEqual(await client.set("b", bytes), { unreached: [] });
    assert.deepEqual(member.peek("b"), bytes);
    await client.delete("a");
    assert.equal(member.peek("a"), undefined);
    assert.deepEqual(loads, ["a", "极客"]);

    const json = { method: "POST", headers: { "content-type": "application/json" }, body: '{"a":1}' };
    assert.equal((await sendRequest(`${url}/echo?next=/_geecache/v1`, json)).body, '{"a":1}');
    assert.equal((await sendRequest(`${url}${prefix}/_geecache/v1`, json)).status, 401);
  });

  test(`${name}: a slow key delays no other of its batch`, async (t) => {
    const getter = gatedGetter();
    const { client } = await deploy(t, makeApp, prefix, getter, { peerTimeout: 10_000 });
    const [slow, quick] = [client.get("slow"), client.get("quick")];
    await waitUntil(() => getter.calls.length === 2);
    getter.calls[1].open("second");
    assert.equal(await quick, "second");
    getter.calls[0].open("first");
    assert.equal(await slow, "first");
  });
}

test("a peer's connection does not hold up a closing server", async (t) => {
  const getter = gatedGetter();
  const makeApp = inExpress((app, peers) => app.use(peers));
  const { url, server, client } = await deploy(t, makeApp, "", getter, { peerTimeout: 10_000 });
  const agent = new Agent({ keepAlive: true });
  t.after(() => agent.destroy());
  const get = client.get("slow");
  await waitUntil(() => getter.calls.length === 1);
  server.prependListener("request", () => server.close());
  assert.equal((await sendRequest(`${url}/_geecache/v1`, { agent })).headers.connection, "close");
  getter.calls[0].open("value");
  assert.equal(await get, "value");
});

test("a parser that spoils peers' requests is named once, and nothing hangs", async (t) => {
  const lines = captureWarnings(t);
  const makeApp = inExpress((app, peers) => app.use(express.text(ANY), peers));
  const { url, client } = await deploy(t, makeApp, "", createOrigin().getter);
  await assert.rejects(client.delete("a"), { code: "UNREACHED" });
  const headers = { authorization: `Bearer ${encodeURIComponent(secret)}`, "content-type": "a/b" };
  assert.equal((await sendRequest(`${url}/_geecache/v1`, { method: "POST", headers, body: "x" })).status, 400);
  assert.equal(lines.length, 1);
  assert.match(lines[0], /add middleware\(pool\) before the parsers/);
});
