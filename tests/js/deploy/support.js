import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { request } from "node:http";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import { Group } from "geecache";
import { times } from "../support/arrays.js";

export const secret = "deploy tests";
export const getFixturePath = (name) => fileURLToPath(new URL(`fixtures/${name}`, import.meta.url));

let nextPort = 10_000 + (process.pid % 200) * 100;

/** The first of `size` free ports in a row, below those that the system gives to outgoing connections. */
export async function findFreePortRange(size) {
  for (;;) {
    const first = nextPort;
    nextPort += size;
    const servers = times(size, (index) => createServer().listen(first + index, "127.0.0.1"));
    const results = await Promise.allSettled(servers.map((server) => once(server, "listening")));
    await Promise.all(servers.map((server) => new Promise((resolve) => server.close(resolve))));
    if (results.every(({ status }) => status === "fulfilled")) return first;
  }
}

/** A directory that lasts until the process ends, and so outlives whatever a test runs in it. */
export function createTempDirectory() {
  const directory = mkdtempSync(join(tmpdir(), "geecache-"));
  process.once("exit", () => rmSync(directory, { recursive: true, force: true }));
  return directory;
}

/** One HTTP request, by default on a connection of its own. */
export async function sendRequest(url, { body, ...options } = {}) {
  const [response] = await once(request(url, { agent: false, ...options }).end(body), "response");
  return { status: response.statusCode, headers: response.headers, body: await text(response) };
}

/** A table of values, and the keys that have been read from it. */
export function createOrigin() {
  const [rows, loads] = [new Map(), []];
  const getter = (key) => {
    loads.push(key);
    return rows.get(key) ?? `value of ${key}`;
  };
  return { rows, loads, getter };
}

/** A group on the pool, which closes when the test `t` ends. */
export function createGroup(t, pool, getter) {
  t.after(() => pool.close());
  return new Group({ name: "things", pool, getter });
}

export function findKeyOwnedBy(pool, url) {
  return times(1_000, (index) => `key ${index}`).find((key) => pool.owner(key) === url);
}

/** Collects what goes to `console.warn` during the test `t`. */
export function captureWarnings(t) {
  const lines = [];
  t.mock.method(console, "warn", (line) => lines.push(line));
  return lines;
}
