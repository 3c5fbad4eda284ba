// Calls in both directions over a socket, as lines of JSON. A PM2 worker has no IPC channel to the test.

import { createInterface } from "node:readline";

/** Serves `methods` on `socket`, and returns `call(method, ...args)` for those of the other side. */
export function connectRpc(socket, methods) {
  const pendingCalls = new Map();
  let nextId = 0;
  const sendMessage = (message) => socket.writable && socket.write(`${JSON.stringify(message)}\n`);
  const handleLine = async (line) => {
    const { id, method, args, result, error } = JSON.parse(line);
    if (method === undefined) {
      const { resolve, reject } = pendingCalls.get(id);
      pendingCalls.delete(id);
      return error === undefined ? resolve(result) : reject(new Error(error));
    }
    try {
      sendMessage({ id, result: await methods[method](...args) });
    } catch (error) {
      sendMessage({ id, error: error.stack });
    }
  };
  // An error is followed by `close`.
  createInterface({ input: socket.setNoDelay() })
    .on("line", handleLine)
    .on("error", () => {});
  socket.on("error", () => {});
  socket.on("close", () => {
    for (const { reject } of pendingCalls.values()) reject(new Error("the RPC socket closed during a call"));
  });
  return (method, ...args) => {
    if (socket.destroyed) return Promise.reject(new Error(`the RPC socket closed before the call of ${method}`));
    const call = Promise.withResolvers();
    pendingCalls.set(nextId, call);
    sendMessage({ id: nextId++, method, args });
    return call.promise;
  };
}
