import { CacheError, Group, PeerPool } from "geecache";
import { times } from "../../support/arrays.js";
import { equal, has, ok, rejection, rejects, throws } from "../support/assert.js";
import { counter } from "../support/test-cluster.js";

const getter = (key) => key;
const NOT_DURATIONS = [-1, Number.NaN, "", " ", "5 mo", "1h30m", "-1s", "0x10", null, 5n];
const NOT_COUNTS = [0, -1, 1.5, "1.5", "two", ""];

const BAD_FOR_GROUP = {
  name: [1, "\ud800", "x".repeat(1_025)],
  getter: ["get", undefined],
  batchGetter: [{}, getter],
  maxBatchSize: NOT_COUNTS,
  maxConcurrentLoads: NOT_COUNTS,
  maxBytes: [-1, Number.NaN, "64 apples", "1,000", "5ib", "4GiB", Infinity],
  jitter: [-0.1, 1.1, Number.NaN, "10%"],
  ttl: NOT_DURATIONS,
  notFoundTtl: NOT_DURATIONS,
  staleWhileRevalidate: [true, ...NOT_DURATIONS],
  staleIfError: NOT_DURATIONS,
  hotCopyTtl: NOT_DURATIONS,
  loadTimeout: [0, ...NOT_DURATIONS],
  version: [{}, Number.NaN, "x".repeat(1_025)],
  codec: ["yaml", JSON, { encode: String }, null],
  pool: [{}, Promise.resolve()],
  onEvent: [console],
  types: [[], "User"],
  mutable: ["true"],
  replace: [1, true],
  maxAge: [1],
};

const BAD_FOR_POOL = {
  secret: [undefined, null, true, "", " \n", [], [undefined], ["good", ""], 12_345, "x".repeat(1_025)],
  peers: ["http://a.test,http://b.test", times(1_001, (port) => `http://a.test:${port + 1}`)],
  fetch: [{}],
  peerTimeout: [0, ...NOT_DURATIONS],
  protocol: ["grpc"],
  onEvent: [1],
  timeout: [1],
};

const BAD_URLS = ["", "a.test:8001", "ftp://a.test", "http://", "http://a.test?x", "http://u:p@a.test", 8_001];

function refusesEach(table, make) {
  for (const [name, values] of Object.entries(table)) {
    for (const value of values) throws(() => make({ [name]: value }), "INVALID_OPTION", new RegExp(name));
  }
}

export default {
  async "a bad or unknown option of a group is refused by name"({ node }) {
    refusesEach(BAD_FOR_GROUP, (option) => new Group({ getter, ...option }));
    for (const options of [undefined, null, "users", getter, []]) throws(() => new Group(options), "INVALID_OPTION");
    throws(() => new Group({ getter, pool: node(undefined, {}, null).pool }), "INVALID_OPTION", /name/);
  },

  async "a bad or unknown option of a pool is refused by name"() {
    refusesEach(BAD_FOR_POOL, (option) => new PeerPool({ secret: "s", ...option }));
    throws(() => new PeerPool({ secret: "s", protocol: "go-geecache" }), "INVALID_OPTION", /secret: false/);
  },

  async "text from the environment means what its number does"({ clock }) {
    for (const ttl of ["90000", " 90000\n", "90s", "1.5m", "1.5 minutes", "0.025 h"]) {
      const group = new Group({
        getter: counter(),
        ttl,
        jitter: "0",
        maxConcurrentLoads: "2",
        loadTimeout: "Infinity",
      });
      await Promise.all([group.get("loaded"), group.set("set", 1, { ttl })]);
      await clock.jump(89_999);
      has(group.stats(), { entries: 2 });
      await clock.jump(1);
      has(group.stats(), { entries: 0 });
    }
    for (const [maxBytes, expected] of Object.entries({ 1000000: 0, "1MB": 0, "1 mb": 0, "1 MiB": 1, "1024KiB": 1 })) {
      const group = new Group({ getter, maxBytes });
      await group.set("k", "x".repeat(1_020_000));
      has(group.stats(), { entries: expected }, maxBytes);
    }
    throws(() => new Group({ getter, ttl: "soon" }), "INVALID_OPTION", /^ttl must be .*"5m", not "soon"$/);
  },

  async "clear refuses a key, and clears nothing"() {
    const group = new Group({ getter });
    await group.get("k");
    for (const key of ["k", undefined]) await rejects(group.clear(key), "INVALID_OPTION", /use delete/);
    equal(group.peek("k"), "k");
  },

  async "replace closes the earlier group of that name, and without it the error names the option"({ cluster }) {
    const members = cluster(2, { getter: () => "old" });
    throws(() => new Group({ name: "g", pool: members[0].pool, getter }), "INVALID_OPTION", /replace: true/);
    const [first, second] = members.map(
      ({ pool }) => new Group({ name: "g", pool, getter: () => "new", replace: true }),
    );
    equal([await first.get(members[1].key), await second.get(members[0].key)], ["new", "new"]);
    const [earlier, later] = times(2, () => new Group({ name: "alone", getter, replace: true }));
    for (const group of [members[0].group, earlier]) await rejects(group.get("k"), "CLOSED");
    equal(await later.get("k"), "k");
  },

  async "disposing closes a group and a pool"({ cluster }) {
    const [{ group, pool }] = cluster(1, { getter });
    group[Symbol.dispose]();
    await rejects(group.get("k"), "CLOSED");
    await pool[Symbol.asyncDispose]();
    ok(pool.adapter.isClosed());
  },

  async "a bad URL is refused, and leaves the list as it was"({ cluster }) {
    const [{ pool }, other] = cluster(2, null);
    for (const url of BAD_URLS) {
      throws(() => new PeerPool({ secret: "s", self: url }), "INVALID_OPTION", /URL/);
      throws(() => pool.setPeers(["http://new.test", url]), "INVALID_OPTION", /URL/);
    }
    equal(
      pool.stats().peers.map(({ url }) => url),
      [other.url],
    );
  },

  async "a method's bad options reject, and never throw"() {
    const group = new Group({ getter });
    const { signal } = new AbortController();
    for (const options of [null, 5, { unknown: 1 }, { signal: new AbortController() }, { signal: true }, signal]) {
      await rejects(group.get("k", options), "INVALID_OPTION");
      await rejects(group.getMany(["k"], options), "INVALID_OPTION");
      await rejects(group.set("k", 1, options), "INVALID_OPTION");
    }
    for (const options of [{ ttl: Number.NaN }, { ttl: "soon" }, { tags: "one" }]) {
      await rejects(group.set("k", 1, options), "INVALID_OPTION");
    }
  },

  async "context is refused where the getter serves other callers"({ cluster }) {
    for (const group of [cluster(1, { getter })[0].group, new Group({ batchGetter: () => new Map() })]) {
      await rejects(group.get("k", { context: {} }), "INVALID_OPTION", /context/);
    }
  },

  async "an option that is undefined is left out, and one that is inherited counts"() {
    const unset = Object.fromEntries(
      Object.keys(BAD_FOR_GROUP)
        .slice(0, -1)
        .map((name) => [name, undefined]),
    );
    equal(await new Group({ ...unset, getter }).get("k", { signal: undefined }), "k");
    const group = new Group(Object.assign(Object.create({ ttl: 0 }), { getter: counter() }));
    equal([await group.get("k"), await group.get("k")], [1, 2]);
  },

  async "a message names the JavaScript option and its value, but no secret"() {
    throws(() => new Group({ getter, loadTimeout: 0 }), "INVALID_OPTION", /^loadTimeout is 0; expected at least 1$/);
    throws(() => new PeerPool({ secret: ["hunter2", " "] }), "INVALID_OPTION", /^secret at index 1 is empty$/);
    throws(() => new Group({ getter, name: "é".repeat(600) }), "INVALID_OPTION", /: name is 1,200 bytes .* 1 KiB$/);
    await rejects(new Group({ getter }).get("é".repeat(40_000)), "INVALID_KEY", /^key is at least 65,5.* 64 KiB$/);
    for (const self of ["ftp://user:hunter2/@a.test", "a.test?token=hunter2", "http://user:hunter2@a.test"]) {
      throws(() => new PeerPool({ secret: "s", self }), "INVALID_OPTION", /^(?!.*hunter2).*URL/);
    }
  },

  async "a CacheError is an Error with a name and a code"() {
    const error = await rejection(new Group({ getter }).get(""));
    ok(error instanceof Error && error instanceof CacheError);
    equal([error.name, error.code], ["CacheError", "INVALID_KEY"]);
  },
};
