// A process that runs members for fault-cluster.js. `callMember` calls a method of `Member`.

import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Group, PeerPool } from "geecache";
import { serve } from "geecache/node";
import { serveCommands } from "../support/remote-process.js";

const { originDirectory } = JSON.parse(process.argv[2]);
const members = new Map();

/** Blocks the event loop without using the processor. */
function sleepSync(duration) {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, duration);
}

class Member {
  /** The number of getter calls for each key. */
  #loadCounts = new Map();
  /** With `usesFetch`, the number of requests to each peer. */
  #requestCounts = new Map();
  #blackHoledUrls = [];
  #isGetterFailing = false;
  #isStalling = false;
  #gate = Promise.withResolvers();

  constructor(self, { usesFetch, ...options }) {
    this.pool = new PeerPool({ self, ...options, fetch: usesFetch ? this.#sendRequest : undefined });
    this.group = new Group({ name: "g", getter: this.#loadValue, pool: this.pool });
  }

  /** The value of `row:*` is the text of its file. That of another key is the key; `gated:*` waits for `openGate`. */
  #loadValue = async (key) => {
    this.#loadCounts.set(key, (this.#loadCounts.get(key) ?? 0) + 1);
    if (this.#isGetterFailing) throw new Error("the database is unreachable");
    if (key.startsWith("gated:")) await this.#gate.promise;
    return key.startsWith("row:") ? readFileSync(join(originDirectory, key), "utf8") : key;
  };

  #sendRequest = (url, init) => {
    const { origin } = new URL(url);
    this.#requestCounts.set(origin, (this.#requestCounts.get(origin) ?? 0) + 1);
    if (!this.#blackHoledUrls.includes(origin)) return fetch(url, init);
    return new Promise((_, reject) => init.signal.addEventListener("abort", () => reject(init.signal.reason)));
  };

  callGroup(method, ...args) {
    return this.group[method](...args);
  }

  /** As instrumentation does. */
  wrapClock() {
    const [{ setTimeout }, { now }] = [globalThis, Date];
    globalThis.setTimeout = (...args) => setTimeout(...args);
    Date.now = () => now();
  }

  callPool(method, ...args) {
    return this.pool[method](...args);
  }

  /** Returns those of `keys` that are in memory. */
  filterCachedKeys(keys) {
    return keys.filter((key) => this.group.peek(key) !== undefined);
  }

  async countFailedGets(keys) {
    const results = await Promise.allSettled(keys.map((key) => this.group.get(key)));
    return results.filter(({ status }) => status === "rejected").length;
  }

  /** Returns the counts since the previous call, for the keys that start with `prefix`. */
  takeLoadCounts(prefix = "") {
    const counts = [...this.#loadCounts].filter(([key]) => key.startsWith(prefix)).map(([, count]) => count);
    this.#loadCounts.clear();
    return counts;
  }

  /** Returns the counts since the previous call. */
  takeRequestCounts() {
    const counts = [...this.#requestCounts.values()];
    this.#requestCounts.clear();
    return counts;
  }

  /** From now on, requests to `urls` are neither sent nor answered. Needs `usesFetch`. */
  setBlackHoledUrls(urls) {
    this.#blackHoledUrls = urls;
  }

  setGetterFailing(isFailing) {
    this.#isGetterFailing = isFailing;
  }

  openGate() {
    this.#gate.resolve();
  }

  /** Creates the file `path`, and blocks the event loop until it has been removed, or for 60 s. */
  blockWhileFileExists(path) {
    writeFileSync(path, "");
    const deadline = performance.now() + 60_000;
    while (existsSync(path) && performance.now() < deadline) sleepSync(10);
  }

  /** Blocks every turn of the event loop for `duration`, until `stopStalling`. */
  startStalling(duration) {
    const stallTurn = () => {
      if (!this.#isStalling) return;
      sleepSync(duration);
      setImmediate(stallTurn);
    };
    this.#isStalling = true;
    setImmediate(stallTurn);
  }

  stopStalling() {
    this.#isStalling = false;
  }
}

serveCommands({
  async startMember(url, options) {
    members.set(url, new Member(url, options));
    await serve(members.get(url).pool);
  },
  callMember: (url, method, ...args) => members.get(url)[method](...args),
});
