// Keyv's compliance suite, for Vitest. `keyvIteratorTests` is left out: the optional iterator needs a list of keys.

import runKeyvSuite from "@keyv/test-suite";
import { PeerPool, Store } from "geecache";
import { KeyvGeecache } from "geecache/keyv";
import { serve } from "geecache/node";
import { Keyv as Keyv5 } from "keyv";
import { Keyv as Keyv6 } from "keyv6";
import * as vitest from "vitest";
import { findFreePorts } from "../support/ports.js";

/** The suite is written for Keyv 5, whose `deleteMany` resolves to one boolean. That of Keyv 6 resolves to an array. */
const KEYV_5_CASE = ".deleteMany([keys]) with nonexistent keys resolves to false";

const peers = (await findFreePorts(2)).map((port) => `http://127.0.0.1:${port}`);
const pools = [...peers, undefined].map((self) => new PeerPool({ self, peers, secret: "a secret for tests" }));
const [member, , client] = pools.map((pool) => new Store({ name: "s", pool }));
await Promise.all(pools.slice(0, 2).map((pool) => serve(pool)));
vitest.afterAll(() => Promise.all(pools.map((pool) => pool.close())));

for (const [topology, store] of Object.entries({ alone: new Store({}), member, client })) {
  const createAdapter = () => new KeyvGeecache(store);
  vitest.describe(`Keyv 5, ${topology}`, () => runKeyvSuite(vitest, Keyv5, createAdapter));
  vitest.describe(`Keyv 6, ${topology}`, () => {
    const it = (name, body) => vitest.it.skipIf(name === KEYV_5_CASE)(name, body);
    runKeyvSuite({ ...vitest, it }, Keyv6, createAdapter);
  });
}
