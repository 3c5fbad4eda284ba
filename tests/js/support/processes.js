// Child processes that end with the test that started them.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";

/**
 * Starts a program, which is killed when the test `t` ends. `output` gathers what it prints,
 * and `exited` resolves to its exit code or signal.
 */
export function startProcess(t, program, args, options = {}) {
  const child = spawn(program, args, { stdio: ["ignore", "pipe", "pipe"], ...options });
  child.output = "";
  for (const stream of [child.stdout, child.stderr]) {
    stream?.setEncoding("utf8").on("data", (text) => {
      child.output += text;
    });
  }
  child.exited = once(child, "close").then(([code, signal]) => code ?? signal);
  t.after(() => stopProcess(child));
  return child;
}

/** Ends a process, even a stopped one, and waits until it has gone. */
export async function stopProcess(child) {
  if (child.pid === undefined || child.exitCode !== null || child.signalCode !== null) return;
  child.kill("SIGKILL");
  await once(child, "exit");
}

/** The first match of `pattern` in a process's output. Fails if the process ends without printing one. */
export function waitForOutput(child, pattern, timeout = 60_000) {
  const findMatch = () => {
    const match = child.output.match(pattern);
    if (match === null && child.stdout.closed && child.stderr.closed) {
      throw new Error(`the process ended without printing ${pattern}:\n${child.output}`);
    }
    return match;
  };
  return waitUntil(findMatch, `output that matches ${pattern}`, timeout);
}

/** Runs a program to its end, and gives what it printed. Fails unless it succeeds. */
export async function runToEnd(t, program, args, options) {
  const child = startProcess(t, program, args, options);
  const status = await child.exited;
  if (status !== 0) throw new Error(`${[program, ...args].join(" ")} ended with ${status}:\n${child.output}`);
  return child.output;
}

/** Polls `check` until it returns a truthy value, and returns that value. For state that another process changes. */
export async function waitUntil(check, description = String(check), timeout = 30_000) {
  const deadline = performance.now() + timeout;
  for (;;) {
    const result = await check();
    if (result) return result;
    if (performance.now() > deadline) throw new Error(`timed out after ${timeout} ms waiting for ${description}`);
    await sleep(10);
  }
}
