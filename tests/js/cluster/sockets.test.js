// Strangers at either end of a real connection.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { connect } from "node:net";
import { test } from "node:test";
import { Group, PeerPool } from "geecache";
import { middleware } from "geecache/node";
import { listen } from "../support/ports.js";
import { SECRET, startCluster, testEachTransport } from "./cluster.js";

function startClient(t, peer, poolOptions) {
  const pool = new PeerPool({ peers: [peer], secret: SECRET, ...poolOptions });
  t.after(() => pool.close());
  return { pool, group: new Group({ name: "g", getter: () => "local", pool }) };
}

/** A real request for the key, and the real answer to it. */
async function recordExchange(t, peer, key) {
  const recorded = {};
  const record = async (url, { method, headers, body }) => {
    const response = await fetch(url, { method, headers, body });
    Object.assign(recorded, { url, headers, body, answer: Buffer.from(await response.clone().arrayBuffer()) });
    return response;
  };
  await startClient(t, peer, { fetch: record }).group.get(key);
  return recorded;
}

async function startOwner(t, getter) {
  const pool = new PeerPool({ secret: SECRET });
  const group = new Group({ name: "g", getter, pool });
  return { group, url: await listen(t, createServer(middleware(pool))) };
}

/** Sends a request's head and none of its body, and gives the response's first line. */
async function answerToHead(url, headers) {
  const { port, pathname } = new URL(url);
  const socket = connect(port, "127.0.0.1");
  socket.write([`POST ${pathname} HTTP/1.1`, "host: test", ...headers, "", ""].join("\r\n"));
  const [reply] = await once(socket, "data");
  socket.destroy();
  return String(reply).split("\r\n")[0];
}

testEachTransport(
  "a request without the right secret gets 401, reads nothing and runs no getter",
  async (t, usesFetch) => {
    const {
      members: [member],
      loads,
    } = await startCluster(t, 1, usesFetch);
    const { url, headers, body, answer } = await recordExchange(t, member.url, "private");
    assert.ok(answer.includes("private"));
    for (const wrong of [{}, { authorization: "Bearer wrong" }, { authorization: `${headers.authorization}x` }]) {
      const response = await fetch(url, { method: "POST", headers: wrong, body });
      assert.deepEqual([response.status, await response.text()], [401, "wrong or missing secret\n"]);
    }
    assert.match(await answerToHead(url, ["content-length: 1000"]), / 401 /);
    const stranger = startClient(t, member.url, {
      secret: "wrong",
      fetch: usesFetch ? fetch : undefined,
      onEvent() {},
    });
    assert.deepEqual(await stranger.group.getMany(["private", "cold"]), ["local", "local"]);
    await assert.rejects(stranger.group.clear(), { code: "UNREACHED" });
    assert.deepEqual([loads(), await member.ask("peek", "private")], [["private"], "private"]);
  },
);

test("a request over 72 MiB is refused, whether or not it declares its size", async (t) => {
  const owner = await startOwner(t, String);
  const { url, headers } = await recordExchange(t, owner.url, "k");
  assert.match(
    await answerToHead(url, [`authorization: ${headers.authorization}`, `content-length: ${2 ** 30}`]),
    / 413 /,
  );
  let mebibytes = 0;
  const pull = (stream) => (++mebibytes > 200 ? stream.close() : stream.enqueue(new Uint8Array(1 << 20)));
  const request = new Request(url, { method: "POST", headers, body: new ReadableStream({ pull }), duplex: "half" });
  assert.equal((await new PeerPool({ secret: SECRET }).handle(request)).status, 413);
  assert.ok(mebibytes < 80, `read ${mebibytes} MiB`);
});

testEachTransport("a value of 8 MiB travels, and one over 64 MiB is loaded by whoever asks", async (t, usesFetch) => {
  const owner = await startOwner(t, (size) => "x".repeat(size));
  const { group, pool } = startClient(t, owner.url, { fetch: usesFetch ? fetch : undefined, peerTimeout: 30_000 });
  assert.equal((await group.get(String(8 << 20))).length, 8 << 20);
  assert.equal(await group.get(String((64 << 20) + 1)), "local");
  assert.equal(pool.stats().peers[0].up, true);
});

testEachTransport("whatever else answers at a peer's address is a failure, never a value", async (t, usesFetch) => {
  const owner = await startOwner(t, () => "the owner's value");
  const { url, answer } = await recordExchange(t, owner.url, "k");
  const half = answer.subarray(0, answer.indexOf("value"));
  const impostors = {
    "a page": (response) => response.setHeader("content-type", "text/html").end("<h1>It works</h1>"),
    "a redirect to the real owner": (response) => response.writeHead(307, { location: url }).end(),
    "an error with a real body": (response) => response.writeHead(502).end(answer),
    "no content": (response) => response.writeHead(204).end(),
    "half a frame, then the end": (response) => response.end(half),
    "half a frame, then a reset": (response) => response.write(half, () => response.destroy()),
    "half a frame, then silence": (response) => response.write(half),
    "a frame of 4 GiB": (response) =>
      response.write(Buffer.concat([answer.subarray(0, 4), Buffer.from("ffffffff0f", "hex")])),
    "no HTTP": (response) => response.socket.end("-ERR unknown command\r\n"),
  };
  const ask = async (respond) => {
    const peer = await listen(
      t,
      createServer((request, response) => request.resume().on("end", () => respond(response))),
    );
    const { group, pool } = startClient(t, peer, { fetch: usesFetch ? fetch : undefined });
    return [await group.get("k"), pool.stats().peers[0].up];
  };
  assert.deepEqual(await ask((response) => response.end(answer)), ["the owner's value", true]);
  for (const [what, respond] of Object.entries(impostors)) assert.deepEqual(await ask(respond), ["local", false], what);
  assert.equal(owner.group.stats().loads, 1);
});
