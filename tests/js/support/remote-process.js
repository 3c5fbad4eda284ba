// Calls functions in a child process over its IPC channel.

import { startProcess, waitForOutput } from "./processes.js";

/**
 * Runs `script` with `settings` as its JSON argument, until the test `t` ends. The script must call `serveCommands`.
 * Returns the `child`, and `call(command, ...args)`, which resolves to the command's result.
 */
export async function startRemoteProcess(t, script, settings) {
  const options = { stdio: ["ignore", "pipe", "pipe", "ipc"], serialization: "advanced" };
  const child = startProcess(t, process.execPath, [script, JSON.stringify(settings)], options);
  const calls = [];
  child.on("message", ({ id, result, error }) =>
    error ? calls[id].reject(new Error(error)) : calls[id].resolve(result),
  );
  child.on("exit", () => {
    for (const { reject } of calls) reject(new Error(`process ${child.pid} exited:\n${child.output}`));
  });
  await waitForOutput(child, /^ready$/m);
  const call = (command, ...args) => {
    const id = calls.push(Promise.withResolvers()) - 1;
    child.send({ id, command, args });
    return calls[id].promise;
  };
  return { child, call };
}

/** In the child process: runs the functions of `commands` on request, and exits when the parent does. */
export function serveCommands(commands) {
  process.on("disconnect", () => process.exit());
  process.on("message", async ({ id, command, args }) => {
    try {
      process.send({ id, result: await commands[command](...args) });
    } catch (error) {
      process.send({ id, error: error.stack });
    }
  });
  console.log("ready");
}
