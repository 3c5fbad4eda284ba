// Three processes share one cache over a slow database. Each of them is node.js.

import { fork } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { request } from "node:http";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";
import { startDatabase } from "./database.js";
import { readTrace } from "./trace.js";

const USAGE = `usage: npm run demo [-- OPTIONS]
  --serve        stay up afterwards, until Ctrl-C
  --trace FILE   replay a trace of big-endian 32-bit keys, instead of the stampede
  --port PORT    the first of the three ports (8001); a busy one is replaced`;

const SCORES = new Map(Object.entries({ Tom: 630, Jack: 589, Sam: 567 }));
const QUERY_TIME = 200;
const STAMPEDE = 1_000;
/** A trace is replayed by several callers at once, each sending a run of keys at a time. */
const CALLERS = 6;
const RUN = 50;

const count = (/** @type {number} */ number) => number.toLocaleString("en");
const times = (/** @type {number} */ number) => (number === 1 ? "once" : `${count(number)} times`);

/** The database has a row for every key of a trace. */
const scoreOfRow = (/** @type {number} */ id) => Math.imul(id, 2_654_435_761) >>> 0;

/** @param {string} key */
async function find(key) {
  if (/^\d+$/.test(key)) return scoreOfRow(Number(key));
  console.log(`  database: looking up ${JSON.stringify(key)}, which takes ${QUERY_TIME} ms`);
  return sleep(QUERY_TIME, SCORES.get(key));
}

/**
 * @param {string} database
 * @param {number} port
 * @returns {Promise<{ urls: string[], stop: () => Promise<unknown> }>}
 */
async function startNodes(database, port) {
  const env = { ...process.env, CACHE_SECRET: randomUUID() };
  const script = new URL("node.js", import.meta.url);
  const nodes = [0, 1, 2].map((index) => fork(script, [database, String(port + index)], { env }));
  const died = () => fail("one of the three processes has died");
  for (const node of nodes) node.on("exit", died);
  const hearAll = () => Promise.all(nodes.map(async (node) => String((await once(node, "message"))[0])));
  const urls = await hearAll();
  for (const node of nodes) node.send(urls);
  await hearAll();
  for (const [index, node] of nodes.entries()) console.log(`  process ${node.pid} at ${urls[index]}`);
  return { urls, stop: () => Promise.all(nodes.map((node) => node.off("exit", died).kill() && once(node, "exit"))) };
}

/**
 * A request that is not yet sent.
 * @param {string | undefined} node
 * @param {(string | number)[]} keys
 */
function prepare(node, keys) {
  return request(`${node}/api?key=${keys.join("&key=")}`);
}

/**
 * @param {import("node:http").ClientRequest} prepared
 * @returns {Promise<number[]>}
 */
async function send(prepared) {
  const [response] = await once(prepared.end(), "response");
  const body = (await text(response)).trim();
  if (response.statusCode !== 200) throw new Error(`a process answered ${response.statusCode}: ${body}`);
  return body.split("\n").map(Number);
}

/** @param {string[]} urls */
async function stampede(urls) {
  console.log(`Sending ${count(STAMPEDE)} concurrent requests for Tom, across all three`);
  // Connected one by one, as some systems queue only 128 new connections, and then sent all at once.
  const requests = [];
  for (let index = 0; index < STAMPEDE; index++) {
    const prepared = prepare(urls[index % 3], ["Tom"]);
    const [socket] = await once(prepared, "socket");
    if (socket.connecting) await once(socket, "connect");
    requests.push(prepared);
  }
  const answers = await Promise.all(requests.map(send));
  const right = answers.filter(([score]) => score === SCORES.get("Tom")).length;
  return { requests: STAMPEDE, keys: 1, right };
}

/**
 * @param {string[]} urls
 * @param {Uint32Array} trace
 */
async function replay(urls, trace) {
  console.log(`Replaying ${count(trace.length)} requests, across all three`);
  let [sent, answered, right, shownTenths] = [0, 0, 0, 0];
  const caller = async () => {
    while (sent < trace.length) {
      const node = urls[(sent / RUN) % 3];
      const keys = [...trace.subarray(sent, sent + RUN)];
      sent += RUN;
      const scores = await send(prepare(node, keys));
      right += keys.filter((key, index) => scores[index] === scoreOfRow(key)).length;
      answered += keys.length;
      const tenths = Math.floor((10 * answered) / trace.length);
      if (tenths > shownTenths) console.log(`  ${tenths * 10}%: ${count(answered)} requests`);
      shownTenths = tenths;
    }
  };
  await Promise.all(Array.from({ length: CALLERS }, caller));
  return { requests: trace.length, keys: new Set(trace).size, right };
}

function readOptions() {
  try {
    const { values } = parseArgs({
      options: {
        serve: { type: "boolean" },
        trace: { type: "string" },
        port: { type: "string", default: "8001" },
        help: { type: "boolean", short: "h" },
      },
    });
    const port = Number(values.port);
    if (!Number.isInteger(port) || port < 1 || port > 65_533) throw new Error("--port must be from 1 to 65533");
    return { ...values, port };
  } catch (error) {
    return fail(`${/** @type {Error} */ (error).message}\n${USAGE}`);
  }
}

/**
 * @param {string} message
 * @returns {never}
 */
function fail(message) {
  console.error(`demo: ${message}`);
  process.exit(1);
}

async function main() {
  const options = readOptions();
  if (options.help) return console.log(USAGE);
  const trace = options.trace === undefined ? undefined : readTrace(options.trace);
  const database = await startDatabase(find);
  console.log("Starting three processes that share one cache");
  const { urls, stop } = await startNodes(database.url, options.port);

  const start = performance.now();
  const { requests, keys, right } = await (trace === undefined ? stampede(urls) : replay(urls, trace));
  console.log(
    `${count(right)} of ${count(requests)} answers were right, in ${count(Math.round(performance.now() - start))} ms.`,
  );
  console.log(
    `The database was asked ${times(database.queries)}, for ${count(keys)} ${keys === 1 ? "key" : "distinct keys"}.`,
  );
  if (right !== requests) process.exitCode = 1;

  if (options.serve) {
    const stopped = new Promise((resolve) => process.on("SIGINT", resolve).on("SIGTERM", resolve));
    console.log("\nAsk any of them. Ctrl-C stops all three.");
    for (const [index, key] of [...SCORES.keys()].entries()) console.log(`  curl '${urls[index]}/api?key=${key}'`);
    await stopped;
  }
  await stop();
}

await main().catch((error) => fail(error.message));
