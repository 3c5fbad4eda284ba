// Starts the processes of member.js, and talks to them.

import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { PeerPool } from "geecache";
import { findFreePorts } from "../support/ports.js";
import { startRemoteProcess } from "../support/remote-process.js";

export const SECRET = "a secret for tests";
export const LOAD_TIME = 20;

/** Runs a test with each HTTP client. Its body is given the context, and whether to use the global `fetch`. */
export function testEachTransport(name, body) {
  test(`${name} (default transport)`, (t) => body(t, false));
  test(`${name} (global fetch)`, (t) => body(t, true));
}

async function startNode(t, settings) {
  const { child, call } = await startRemoteProcess(t, join(import.meta.dirname, "member.js"), settings);
  return { url: settings.self, child, ask: call };
}

export async function startCluster(t, size, usesFetch) {
  const origin = mkdtempSync(join(tmpdir(), "geecache-origin-"));
  writeFileSync(join(origin, "loads"), "");
  const peers = (await findFreePorts(size)).map((port) => `http://127.0.0.1:${port}`);
  const settings = { origin, peers, usesFetch, secret: SECRET, loadTime: LOAD_TIME };
  const ring = new PeerPool({ peers, secret: SECRET });
  const starting = peers.map((self) => startNode(t, { ...settings, self }));
  t.after(() => rmSync(origin, { recursive: true }));
  return {
    members: await Promise.all(starting),
    startClient: () => startNode(t, settings),
    write: (key, value) => writeFileSync(join(origin, key), value),
    loads: () => readFileSync(join(origin, "loads"), "utf8").split("\n").slice(0, -1),
    /** A key that starts with `prefix` and belongs to the member. */
    keyOf({ url }, prefix) {
      for (let index = 0; ; index++) if (ring.owner(`${prefix}:${index}`) === url) return `${prefix}:${index}`;
    },
  };
}

export function askAll(nodes, ...command) {
  return Promise.all(nodes.map(({ ask }) => ask(...command)));
}
