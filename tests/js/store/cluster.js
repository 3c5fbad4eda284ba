import { join } from "node:path";
import { findFreePorts } from "../support/ports.js";
import { waitUntil } from "../support/processes.js";
import { startRemoteProcess } from "../support/remote-process.js";

/** Starts three members that run `script`, and waits until they are connected. Each is `{ url, child, call }`. */
export async function startMembers(t, script = join(import.meta.dirname, "member.js")) {
  const peers = (await findFreePorts(3)).map((port) => `http://127.0.0.1:${port}`);
  const members = await Promise.all(
    peers.map(async (self) => ({
      url: self,
      ...(await startRemoteProcess(t, script, { self, peers, secret: "a secret for tests" })),
    })),
  );
  await waitUntil(async () => (await callAll(members, "isConnected")).every(Boolean));
  return members;
}

export function callAll(members, ...command) {
  return Promise.all(members.map(({ call }) => call(...command)));
}

export async function countGetterCalls(members) {
  return (await callAll(members, "getGetterCount")).reduce((sum, count) => sum + count);
}
