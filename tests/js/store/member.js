// One process of a cluster with a Store, which its parent controls.

import { createCache } from "cache-manager";
import { PeerPool, Store } from "geecache";
import { KeyvGeecache } from "geecache/keyv";
import { serve } from "geecache/node";
import { Keyv } from "keyv";
import { serveCommands } from "../support/remote-process.js";

const pool = new PeerPool(JSON.parse(process.argv[2]));
const store = new Store({ name: "s", pool });
const cache = createCache({ stores: [new Keyv({ store: new KeyvGeecache(store) })] });
const controller = new AbortController();
const release = Promise.withResolvers();
let getterCount = 0;
let outcomes;

/** Returns this process's URL after `releaseGetters`, and rejects when its load is aborted. */
function runGetter(_key, ctx) {
  getterCount++;
  const { promise, resolve, reject } = Promise.withResolvers();
  ctx?.signal.addEventListener("abort", () => reject(ctx.signal.reason));
  release.promise.then(() => resolve(pool.self));
  return promise;
}

await serve(pool);
serveCommands({
  callStore: (method, ...args) => store[method](...args),
  isConnected: () => pool.stats().peers.every((peer) => peer.up),
  getOwner: (key) => pool.owner(key),
  getGetterCount: () => getterCount,
  /** Resolves after a round trip to the owner of `key`, which has by then received this process's request. */
  async startLoads(key, callCount) {
    const { signal } = controller;
    const results = Array.from({ length: callCount }, () => store.getOrLoad(key, runGetter, { signal }));
    outcomes = Promise.all(results.map((result) => result.catch(String)));
    await store.delete("barrier");
  },
  getOutcomes: () => outcomes,
  abortLoads: () => controller.abort("aborted"),
  releaseGetters: () => release.resolve(),
  wrapKeys: (keys) => Promise.all(keys.map((key) => cache.wrap(key, runGetter, 60_000))),
  deleteWrapped: (key) => cache.del(key),
  closePool: () => pool.close(),
});
