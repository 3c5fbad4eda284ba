// Prepares the database, and keeps four workers running.

import cluster from "node:cluster";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { fileURLToPath } from "node:url";
import pg from "pg";

const WORKERS = 4;

const db = new pg.Client({ connectionString: process.env.DATABASE_URL });
await db.connect();
await db.query(await readFile(new URL("schema.sql", import.meta.url), "utf8"));
await db.end();

const env = { WORKERS, CACHE_SECRET: process.env.CACHE_SECRET ?? randomUUID() };
let isStopping = false;

/** A worker that dies is replaced, unless it never got as far as listening. */
async function startWorker() {
  const worker = cluster.fork(env);
  const [address] = await once(worker, "listening");
  worker.on("exit", () => isStopping || startWorker());
  return address.port;
}

for (const signal of ["SIGINT", "SIGTERM"]) {
  process.on(signal, () => {
    isStopping = true;
    for (const worker of Object.values(cluster.workers ?? {})) worker?.process.kill();
  });
}

cluster.setupPrimary({ exec: fileURLToPath(new URL("worker.js", import.meta.url)) });
const [port] = await Promise.all(Array.from({ length: WORKERS }, startWorker));
console.log(`${WORKERS} workers are listening on http://127.0.0.1:${port}`);
