// Scores in D1, behind a cache that all isolates share: GET /Tom reads one, and PUT /Tom writes it.

import { env } from "cloudflare:workers";
import { Group } from "geecache";
import { CacheOwner, clientPool } from "geecache/workers";

/** @param {string} name */
async function findScore(name) {
  const row = await env.DB.prepare("SELECT score FROM scores WHERE name = ?").bind(name).first();
  return row === null ? undefined : { name, score: row.score, readAt: new Date() };
}

/** @param {import("geecache").PeerPool} pool */
function scoresIn(pool) {
  return new Group({ name: "scores", getter: findScore, ttl: 60_000, pool });
}

export class Cache extends CacheOwner {
  scores = scoresIn(this.pool);
}

const scores = scoresIn(clientPool(env.CACHE));

/**
 * @param {string} name
 * @param {string} text
 */
async function write(name, text) {
  if (!/^\d{1,9}$/.test(text.trim())) return new Response("a score is a whole number\n", { status: 400 });
  await env.DB.prepare("INSERT OR REPLACE INTO scores VALUES (?, ?)").bind(name, Number(text)).run();
  await scores.delete(name);
  return new Response(null, { status: 204 });
}

export default {
  /** @param {Request} request */
  async fetch(request) {
    const name = /^\/(\w+)$/.exec(new URL(request.url).pathname)?.[1];
    if (name === undefined) return new Response("ask for a name, such as /Tom\n", { status: 404 });
    if (request.method === "PUT") return write(name, await request.text());
    const found = await scores.get(name);
    return found === undefined ? new Response("no such name\n", { status: 404 }) : Response.json(found);
  },
};
