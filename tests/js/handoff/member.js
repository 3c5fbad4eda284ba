// A process of deployment.js, which is its origin and sends it traffic. SIGINT shuts it down gracefully.

import { connect } from "node:net";
import { Group, PeerPool } from "geecache";
import { joinDns, joinLocal, serve } from "geecache/node";
import { connectRpc } from "./rpc.js";

const { controlPort, discovery, usesFetch, poolOptions, groupOptions } = JSON.parse(process.env.MEMBER_SETTINGS);

const socket = connect(controlPort, "127.0.0.1").on("close", () => process.exit());
const callTest = connectRpc(socket, {
  getVersions: (keys) => Promise.all(keys.map(async (key) => (await group.get(key)).version)),
  findHeldKeys: (keys) => keys.filter((key) => group.peek(key) !== undefined),
  deleteKey: (key) => group.delete(key),
  setPeers: (urls) => pool.setPeers(urls),
  getPoolStats: () => pool.stats(),
});

const options = { ...poolOptions, fetch: usesFetch ? fetch : undefined };
const pool = discovery === undefined ? new PeerPool(options) : await { joinDns, joinLocal }[discovery](options);
const group = new Group({
  name: "rows",
  pool,
  ...groupOptions,
  getter: async (key) => ({ key, version: await callTest("loadVersion", key), updatedAt: new Date(0) }),
});
if (discovery === undefined) await serve(pool);

process.once("SIGINT", async () => {
  await callTest("stopTraffic");
  await pool.close();
  process.exit();
});
await callTest("startTraffic", process.pid);
// For PM2's `wait_ready`.
process.send?.("ready");
