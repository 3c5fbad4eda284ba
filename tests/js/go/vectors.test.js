// Holds the Go protocols to what the Go programs were recorded doing.

import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer, get } from "node:http";
import { buffer } from "node:stream/consumers";
import { describe, test } from "node:test";
import { listen } from "../support/ports.js";
import { goGetter, goNode, PROTOCOLS, servedGoNode } from "./nodes.js";

const vectors = JSON.parse(readFileSync(new URL("vectors.json", import.meta.url), "utf8"));

/** Sends the path as it is, which `fetch` would not. */
async function rawGet(url, path) {
  const [response] = await once(get(url, { path, agent: false }), "response");
  const body = (await buffer(response)).toString("hex");
  return { status: response.statusCode, contentType: response.headers["content-type"], body };
}

/** What a node answers: the same as Go, except where Go goes wrong or has keys that JavaScript has not. */
function expectedAnswer(protocol, { key, path, status, contentType, body }) {
  const tail = path.slice(path.indexOf("/", 1));
  const tom = vectors.exchanges[protocol][0];
  const valueAnswer = (key) => {
    const value = Buffer.from(goGetter(key));
    const prefix = protocol === "go-geecache-raw" ? [] : [0x0a, value.length];
    return { status: 200, contentType: tom.contentType, body: Buffer.from([...prefix, ...value]).toString("hex") };
  };
  const error = (status, line) => {
    return { status, contentType: "text/plain; charset=utf-8", body: Buffer.from(`${line}\n`).toString("hex") };
  };
  if (key === "a b" || status === 301) return valueAnswer(key ?? "..");
  if (tail === "/scores/") return error(500, "key is 0 bytes in UTF-8; expected 1 byte to 64 KiB");
  if (tail === "/scores/%FF%FE%80" || tail === "/scores/%zz") return error(400, "bad request");
  return { status, contentType, body };
}

for (const protocol of PROTOCOLS) {
  const exchanges = vectors.exchanges[protocol];

  describe(protocol, () => {
    test("the ring gives each key the owner that Go does", (t) => {
      const { pool } = goNode(t, { protocol, peers: [] });
      for (const { peers, owners } of vectors.rings) {
        pool.setPeers(peers);
        for (const [index, key] of vectors.keys.entries()) {
          if (key === "") assert.throws(() => pool.owner(key), { code: "INVALID_KEY" });
          else assert.equal(pool.owner(key), peers[owners[index]], key);
        }
      }
      for (const { key, peers, owner } of vectors.collisions) {
        pool.setPeers(peers);
        assert.equal(pool.owner(key), owner);
      }
    });

    test("as a server it answers Go's requests byte for byte, but never with another key's value", async (t) => {
      const { url } = await servedGoNode(t, protocol);
      for (const exchange of exchanges) {
        assert.deepEqual(await rawGet(url, exchange.path), expectedAnswer(protocol, exchange), exchange.path);
      }
    });

    test("a path that a Request has normalised gets its key's value or none", async (t) => {
      const { pool } = await servedGoNode(t, protocol);
      for (const exchange of exchanges) {
        const response = await pool.handle(new Request(pool.self + exchange.path));
        const body = Buffer.from(await response.arrayBuffer()).toString("hex");
        if (exchange.key === "." || exchange.key === "..") assert.notEqual(response.status, 200);
        else assert.equal(body, expectedAnswer(protocol, exchange).body, exchange.path);
      }
    });

    for (const [transport, fetch] of Object.entries({ "node:http": undefined, fetch: globalThis.fetch })) {
      test(`as a client over ${transport} it sends Go's paths and reads Go's answers`, async (t) => {
        const asked = [];
        const replay = createServer((request, response) => {
          asked.push(`${request.method} ${request.url}`);
          const { status, contentType, location, body } = exchanges.find(({ path }) => path === request.url);
          response.writeHead(status, { "content-type": contentType, ...(location && { location }) }).end(body, "hex");
        });
        const { group, loads, events } = goNode(t, { protocol, peers: [await listen(t, replay)], fetch });

        for (const { key, path, status } of exchanges.filter(({ key }) => key)) {
          if (status === 500) await assert.rejects(group.get(key), { message: `getter failed: ${key}` });
          else assert.equal(await group.get(key), goGetter(key));
          const isUnsafe = [".", "..", "a b"].includes(key);
          assert.deepEqual(asked.splice(0), isUnsafe ? [] : [`GET ${path}`]);
          assert.deepEqual(loads.splice(0), isUnsafe || status === 301 ? [key] : []);
        }
        assert.deepEqual(events, []);
      });
    }
  });
}
