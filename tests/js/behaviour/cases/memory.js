import { Group } from "geecache";
import { times } from "../../support/arrays.js";
import { gate } from "../../support/gates.js";
import { equal, has, ok, same } from "../support/assert.js";
import { settle } from "../support/clock.js";
import { counter, warmHotCache } from "../support/test-cluster.js";

const kilobytes = (count) => "x".repeat(count * 1_000);

export default {
  async "the least recently used entry makes room, and a peek is no use"() {
    const events = [];
    const group = new Group({ getter: () => kilobytes(10), maxBytes: 35_000, onEvent: (event) => events.push(event) });
    for (const key of [["b"], "a", "c", "a", "c"]) await group.get(key);
    group.peek(["b"]);
    await group.get("d");
    await settle();
    equal(events, [{ type: "evicted", key: ["b"] }]);
    has(group.stats(), { entries: 3, evictions: 1 });
  },

  async "maxBytes of 0 stores nothing and still deduplicates"() {
    const group = new Group({ getter: counter(), maxBytes: 0 });
    equal(await Promise.all([group.get("k"), group.get("k")]), [1, 1]);
    equal(await group.get("k"), 2);
    has(group.stats(), { entries: 0, bytes: 0 });
  },

  async "the default budget is 64 MiB, or 16 on Workers"() {
    const value = "x".repeat(1 << 20);
    const group = new Group({ getter: () => value });
    await group.getMany(times(100, String));
    equal(group.stats().entries, globalThis.navigator?.userAgent === "Cloudflare-Workers" ? 15 : 63);
  },

  async "a load is unaffected by the cache filling meanwhile"() {
    const slow = gate();
    const group = new Group({ getter: (key) => (key === "slow" ? slow.opened : kilobytes(1)), maxBytes: 5_000 });
    const first = group.get("slow");
    await group.getMany(times(100, String));
    const second = group.get("slow");
    slow.open("value");
    equal([await first, await second, group.peek("slow")], ["value", "value", "value"]);
    has(group.stats(), { loads: 101 });
    ok(group.stats().bytes <= 5_000);
  },

  async "overwriting a key 100,000 times takes no more room, and each write has its own expiry"({ clock }) {
    const group = new Group({ getter: counter(), jitter: 0 });
    await group.set("k", 0, { ttl: 10, tags: ["t0"] });
    const { bytes } = group.stats();
    for (let write = 1; write <= 100_000; write++) await group.set("k", write, { ttl: write, tags: [`t${write}`] });
    has(group.stats(), { entries: 1, bytes });
    await clock.jump(99_999);
    same(group.peek("k"), 100_000);
    await clock.jump(1);
    same(group.peek("k"), undefined);
  },

  async "expired entries are evicted before live ones, however recently they were used"({ clock }) {
    const group = new Group({ getter: counter(), maxBytes: 50_000, jitter: 0 });
    for (const [key, ttl] of Object.entries({ a: 1_000, b: 1_000, c: 10, d: 10 })) {
      await group.set(key, kilobytes(10), { ttl });
    }
    await clock.jump(10);
    for (const key of ["e", "f"]) await group.set(key, kilobytes(10));
    equal(
      [..."abef"].filter((key) => group.peek(key) === undefined),
      [],
    );
    has(group.stats(), { entries: 4, evictions: 0 });
  },

  async "expired hot copies give up their share before a live entry is evicted"({ clock, cluster }) {
    const [member, owner] = cluster(2, { getter: () => kilobytes(10), maxBytes: 110_000, hotCopyTtl: 10 });
    await warmHotCache(member.group, owner.key);
    const keys = member.keys(10);
    await member.group.getMany(keys.slice(0, 9));
    has(member.group.stats(), { entries: 10 });
    await clock.jump(10);
    await member.group.get(keys[9]);
    equal(
      keys.filter((key) => member.group.peek(key) === undefined),
      [],
    );
  },

  async "keys, tags and every kind of value count toward the budget, until they are deleted"() {
    const group = new Group({ getter: counter() });
    const big = kilobytes(10);
    const values = [big, { big }, [big], new Map([[big, 1]]), new Set([big]), new Uint8Array(10_000), { [big]: 1 }];
    const entries = [
      [big, 1],
      ["k", 1, { tags: times(100, (n) => `${n}`.padEnd(100)) }],
      ...values.map((v) => ["k", v]),
    ];
    for (const [index, entry] of entries.entries()) {
      await group.set(...entry);
      ok(group.stats().bytes > 10_000, `entry ${index} weighs ${group.stats().bytes}`);
      await group.delete(entry[0]);
      has(group.stats(), { entries: 0, bytes: 0 });
    }
  },

  async "a listener that throws, rejects or uses the group harms nothing"() {
    const listeners = [() => group.missing(), async () => group.missing(), ({ key }) => group.delete(key)];
    const received = counter();
    const onEvent = (event) => listeners[received() % 3](event);
    const group = new Group({ getter: (key) => key, maxBytes: 1_000, onEvent });
    const keys = times(100, String);
    equal(await group.getMany(keys), keys);
    await settle();
    ok(group.stats().evictions > 50);
    equal(received() - 1, group.stats().evictions);
  },
};
