// What a case runs in: a fake clock, and nodes that reach one another through `pool.handle`.

import { Group, PeerPool } from "geecache";
import { times } from "../../support/arrays.js";
import { isStatusRequest } from "../../support/status-requests.js";
import { Clock } from "./clock.js";

export const SECRET = "correct horse battery staple";
const TEST_TIMEOUT = 60_000;

/** A getter that gives 1, then 2, and so on. */
export function counter() {
  let count = 0;
  return () => ++count;
}

export function loadsOf(nodes) {
  return nodes.flatMap((node) => node.loads);
}

/** Gets `key` until it is admitted to the hot cache, and returns its value. */
export async function warmHotCache(group, key) {
  for (let round = 0; round < 3; round++) await group.get(key);
  return group.get(key);
}

/** A pool with a group named "g", and a record of what they did. */
class Node {
  /** The keys that its getter was given, or the lists that its batch getter was. */
  loads = [];
  events = [];
  /** Stands between the network and the node: `(request, pass) => Response`, where `pass()` is the node's answer. */
  intercept;

  constructor(url, poolOptions, groupOptions) {
    this.url = url;
    this.pool = new PeerPool({
      self: url,
      secret: SECRET,
      onEvent: (event) => this.events.push(event),
      ...poolOptions,
    });
    if (groupOptions === null) return;
    const recorded = (load) =>
      load &&
      ((key, ctx) => {
        this.loads.push(key);
        return load(key, ctx, this);
      });
    const { getter, batchGetter } = groupOptions;
    const loaders = { getter: recorded(getter), batchGetter: recorded(batchGetter) };
    this.group = new Group({ name: "g", pool: this.pool, ...groupOptions, ...loaders });
  }

  /** Keys that this node owns. */
  keys(count) {
    const keys = [];
    for (let index = 0; keys.length < count; index++) {
      if (this.pool.owner(`k${index}`) === this.url) keys.push(`k${index}`);
    }
    return keys;
  }

  get key() {
    return this.keys(1)[0];
  }

  /** Refuses connections from now on. */
  kill() {
    this.intercept = () => Promise.reject(new TypeError("connection refused"));
  }

  /** Takes requests from now on, and never answers them. */
  freeze() {
    this.intercept = () => new Promise(() => {});
  }

  revive() {
    this.intercept = undefined;
  }
}

class TestCluster {
  clock = new Clock();
  /** Every request so far that is not a status exchange, as `{ from, to }`. */
  requests = [];
  /** The status exchanges, in the same form. A probe of a peer that is down is one too. */
  statusRequests = [];
  #nodes = [];

  /** A node at `url`. With `null` for its group's options, it has no group. */
  node = (url, poolOptions, groupOptions) => {
    const fetch = (target, init) => this.#deliver(url, target, init);
    const node = new Node(url, { fetch, ...poolOptions }, groupOptions);
    this.#nodes.push(node);
    return node;
  };

  /** Members that list one another. The options may be a function of the node's index. Getters get the node too. */
  cluster = (size, groupOptions, poolOptions) => {
    const peers = times(size, (index) => `http://node${index}.test`);
    const of = (options, index) => (typeof options === "function" ? options(index) : options);
    return peers.map((url, index) => this.node(url, { peers, ...of(poolOptions, index) }, of(groupOptions, index)));
  };

  /** A node that lists the members and is not one of them. */
  client = (members, groupOptions = {}, poolOptions = {}) =>
    this.node(undefined, { peers: members.map((member) => member.url), ...poolOptions }, groupOptions);

  async #deliver(from, target, { method, headers, body }) {
    const to = new URL(target).origin;
    (isStatusRequest(body) ? this.statusRequests : this.requests).push({ from, to });
    const node = this.#nodes.findLast(({ url }) => url === to);
    if (node === undefined) throw new TypeError("connection refused");
    const request = new Request(target, { method, headers, body });
    const pass = () => node.pool.handle(request);
    return node.intercept === undefined ? pass() : node.intercept(request, pass, from);
  }

  async end() {
    try {
      for (const node of this.#nodes) node.revive();
      const closing = Promise.all(this.#nodes.map((node) => node.pool.close()));
      if (this.#nodes.length > 0) await this.clock.until(closing, 1_000);
    } finally {
      this.clock.restore();
    }
  }
}

/** Runs a case in its own test cluster. Cases must not overlap, since the clock is global. */
export async function runInCluster(body) {
  let timer;
  const hung = new Promise((_, reject) => {
    timer = setTimeout(() => reject(new Error(`the case hung for ${TEST_TIMEOUT} ms`)), TEST_TIMEOUT);
  });
  const testCluster = new TestCluster();
  try {
    await Promise.race([body(testCluster), hung]);
  } finally {
    await testCluster.end().finally(() => clearTimeout(timer));
  }
}
