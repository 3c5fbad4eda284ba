// The geecache twin of main.go: the same group, getter and routes.

import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { Group, PeerPool } from "geecache";
import { middleware } from "geecache/node";
import { goGetter } from "../nodes.js";

const server = createServer();
await once(server.listen(0, "127.0.0.1"), "listening");
const self = `http://127.0.0.1:${server.address().port}`;
const pool = new PeerPool({ protocol: "go-groupcache", self, peers: [self], secret: false });
const loads = [];

async function getter(key) {
  loads.push(key);
  await sleep(20);
  return goGetter(key);
}

const scores = new Group({ name: "scores", codec: "text", getter, pool });
const routes = {
  "/peers": async (request) => pool.setPeers(await json(request)),
  "/get": (_, url) => scores.get(url.searchParams.get("key")),
  "/loads": () => JSON.stringify(loads),
};

const answerPeers = middleware(pool);
server.on("request", (request, response) => {
  answerPeers(request, response, async () => {
    const url = new URL(request.url, self);
    try {
      response.end(await routes[url.pathname](request, url));
    } catch (error) {
      response.writeHead(500).end(`${error.message}\n`);
    }
  });
});
console.log(self);
process.stdin.resume().on("end", () => process.exit());
