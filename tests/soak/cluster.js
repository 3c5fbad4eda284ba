// The soak's three processes, and their restarts, pauses and peer lists.

import assert from "node:assert/strict";
import { fork } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { Channel } from "./channel.js";

const EXIT_DEADLINE = 10_000;

export class Cluster {
  /** The list that every node has, or is about to get. */
  members;
  /** Goes up as a change of list begins and as it ends, so it is even while the lists agree. */
  epoch = 0;
  #nodes = new Map();
  #secret = randomUUID();
  #methods;

  constructor(urls, methods) {
    this.members = urls;
    this.#methods = methods;
    process.on("exit", () => {
      for (const { child } of this.#nodes.values()) child.kill("SIGKILL");
    });
  }

  /** The nodes that take calls. */
  get running() {
    return [...this.#nodes].filter(([, { isRunning }]) => isRunning).map(([url]) => url);
  }

  /** Whether the node's process has exited, or is paused. */
  isHalted(url) {
    const { child, isPaused } = this.#nodes.get(url);
    return isPaused || child.exitCode !== null || child.signalCode !== null;
  }

  call(url, method, ...args) {
    return this.#nodes.get(url).channel.call(method, ...args);
  }

  async start(url) {
    const child = fork(new URL("node.js", import.meta.url), [url, ...this.members], {
      env: { ...process.env, SOAK_SECRET: this.#secret },
      execArgv: ["--expose-gc", "--unhandled-rejections=strict"],
      serialization: "advanced",
    });
    const channel = new Channel(child, this.#methods);
    const node = { child, channel, isRunning: false, isPaused: false, mayExit: false };
    this.#nodes.set(url, node);
    child.on("exit", (code, signal) => assert.ok(node.mayExit, `${url} ended by itself, with ${code ?? signal}`));
    await once(child, "message");
    node.isRunning = true;
  }

  async stop(url, how) {
    const node = Object.assign(this.#nodes.get(url), { isRunning: false, mayExit: true });
    const exited = once(node.child, "exit", { signal: AbortSignal.timeout(EXIT_DEADLINE) });
    if (how === "kill") node.child.kill("SIGKILL");
    else node.channel.call("close").catch(() => {});
    const [code] = await exited.catch(() => assert.fail(`${url} stayed alive after its pool was closed`));
    assert.ok(how === "kill" || code === 0, `${url} ended with ${code} on closing`);
  }

  pauseNode(url) {
    Object.assign(this.#nodes.get(url), { isRunning: false, isPaused: true }).child.kill("SIGSTOP");
  }

  resumeNode(url) {
    Object.assign(this.#nodes.get(url), { isRunning: true, isPaused: false }).child.kill("SIGCONT");
  }

  /** Gives the nodes a new list one after another, so that they disagree for a while. */
  async list(members, pause) {
    this.members = members;
    this.epoch++;
    for (const url of this.running) {
      await sleep(pause());
      await this.call(url, "setPeers", members);
    }
    this.epoch++;
  }
}
