// One of the demo's three processes: an HTTP API over a cache that they share.

import { once } from "node:events";
import { createServer } from "node:http";
import { Group, PeerPool } from "geecache";
import { middleware } from "geecache/node";

const [database, wantedPort] = process.argv.slice(2);

// The demo ends this process, on Ctrl-C too.
process.on("SIGINT", () => {}).on("disconnect", () => process.exit());

const server = createServer();
const listen = (/** @type {number} */ port) => once(server.listen(port, "127.0.0.1"), "listening");
await listen(Number(wantedPort)).catch(() => listen(0));
const self = `http://127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (server.address()).port}`;
process.send?.(self);
const [peers] = await once(process, "message");

// A long peerTimeout keeps the counts exact on a machine that is busy with something else.
const pool = new PeerPool({ self, peers, secret: String(process.env.CACHE_SECRET), peerTimeout: 10_000 });
const scores = new Group({
  name: "scores",
  ttl: Infinity,
  pool,
  async getter(key) {
    const response = await fetch(`${database}/?${new URLSearchParams({ key })}`);
    const score = await response.text();
    return response.ok ? score : undefined;
  },
});

/**
 * `/api?key=Tom` gives one score, and `/api?key=Tom&key=Sam` one on each line.
 * @param {string} target
 * @returns {Promise<[status: number, text: string]>}
 */
async function api(target) {
  const url = new URL(target, self);
  const keys = url.searchParams.getAll("key");
  if (url.pathname !== "/api" || keys.length === 0) return [404, "try /api?key=Tom"];
  const found = await scores.getMany(keys);
  return found.includes(undefined) ? [404, "no such key"] : [200, found.join("\n")];
}

const answerPeers = middleware(pool);
server.on("request", (request, response) =>
  answerPeers(request, response, async () => {
    const [status, text] = await api(request.url ?? "").catch((error) => [
      error.code === "INVALID_KEY" ? 400 : 500,
      error.message,
    ]);
    response.writeHead(status, { "content-type": "text/plain; charset=utf-8" }).end(`${text}\n`);
  }),
);
process.send?.("ready");
