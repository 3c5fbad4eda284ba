// Everything that is measured.

/**
 * @typedef {object} Row
 * @property {string} name What the command line calls it.
 * @property {string} table The table of docs/performance.md that it goes in.
 * @property {string} title
 * @property {string} [column] Rows with one title share a line, each in its column.
 * @property {string} host What runs it: a key of `HOSTS`.
 * @property {string} work A key of `WORKS`, or of `NETWORK_WORKS`.
 * @property {string[]} contestants
 * @property {Record<string, number>} [targets] The least throughput, as a multiple of a rival's or of the `best`.
 * @property {Record<string, number | "best">} [limits] Upper bounds on geecache's metrics. `best` is the fastest rival's.
 * @property {boolean} [isTimed] False if the row has only metrics, and no throughput.
 * @property {boolean} [hasLatencyPass] Whether single gets are timed, after the timed rounds.
 * @property {number} entries How many entries the cache holds.
 * @property {string} keys A key of `KEYS`.
 * @property {string} values A key of `VALUES`.
 * @property {number} bytes The size of a value.
 * @property {number} ttl For every contestant in one process.
 * @property {boolean} [isMutable] Whether each caller gets its own copy.
 * @property {boolean} [isSync] Whether the getter returns its value without a promise.
 * @property {boolean} [isTraced] Whether the group is instrumented with OpenTelemetry.
 * @property {boolean} [isMemoized] Whether geecache runs as `memoize`.
 * @property {number} [width] Calls or keys in one step.
 * @property {number} [lanes] Gets in progress at once, in each asking process.
 * @property {number} [members] Processes that all ask. Left out, one client asks one owner.
 * @property {number} [zipf] The skew of the keys' popularity. Left out, there is none.
 * @property {string} [trace] A file in the folder of traces.
 * @property {number} roundMs
 * @property {number} [warmUpMs]
 * @property {number} [roundCalls] A fixed number of calls per round, over all processes. It replaces `roundMs`.
 * @property {number} [warmUpCalls] The same for the warm-up.
 * @property {number} [writePercent] The percentage of calls that are deletes.
 * @property {string} [api] A key of `GEECACHE_APIS`. Left out, geecache runs as a `Group`.
 * @property {string} [rowShape] A key of `DATABASE_ROWS`.
 */

/** @typedef {Row & { contestant: string, [setting: string]: any }} Job What one process is told to do. */

const KB = 1_000;
const MB = 1_000_000;
const ALONE = ["geecache"];
const PAIR = ["geecache", "lru-cache"];
const LOCAL = [...PAIR, "async-cache-dedupe", "bentocache", "cache-manager", "layered-loader"];
const NETWORKED = ["geecache", "node-redis", "bentocache-redis", "groupcache"];

/**
 * @param {string} table
 * @param {Partial<Row>} shared
 * @param {[name: string, title: string, own?: Partial<Row>][]} rows
 * @returns {Row[]}
 */
function section(table, shared, rows) {
  const usual = { host: "node", work: "hit", contestants: PAIR, entries: 10_000, ttl: 300_000, roundMs: 200 };
  const data = { keys: "short", values: "string", bytes: 256 };
  return rows.map(([name, title, own]) => ({ name, table, title, ...usual, ...data, ...shared, ...own }));
}

const onObjects = { work: "reusedHit", values: "object", contestants: [...LOCAL, "bentocache-copying"] };
const objectTargets = { "lru-cache": 1, bentocache: 5 };
const onTrace = { work: "trace", entries: 1_000, targets: { best: 2 } };

const local = section("local", { contestants: LOCAL }, [
  ["hit", "Hit, key built per call, no TTL", { ttl: Infinity, targets: { best: 1 } }],
  ["hit-ttl", "Hit, key built per call, TTL", { targets: { best: 1 } }],
  ["hit-reused", "Hit, key reused", { work: "reusedHit", targets: { "lru-cache": 1 } }],
  ["miss", "Miss with eviction", { work: "miss", targets: { best: 2 } }],
  ["trace-web", "Trace of product pages", { ...onTrace, trace: "cache2k-web12.trace.xz" }],
  ["trace-orm", "Trace of database objects", { ...onTrace, trace: "cache2k-orm-busy.trace.xz" }],
  ["object-1k", "Hit on a 1 KB object", { ...onObjects, bytes: KB, entries: 1_000, targets: objectTargets }],
  ["object-100k", "Hit on a 100 KB object", { ...onObjects, bytes: 100 * KB, entries: 50, targets: objectTargets }],
  ["join", "1,000 callers joining one load", { work: "join", width: 1_000, entries: 100, targets: { "lru-cache": 1 } }],
]);

const baseJob = {
  host: "replay",
  work: "replay",
  contestants: ["geecache", "node-redis", "node-redis-l1", "bentocache-redis-l1"],
  trace: "cache2k-orm-busy.trace.xz",
  rowShape: "product",
  members: 3,
  lanes: 32,
  writePercent: 1,
  // More than either trace has keys, so that no rival evicts.
  entries: 100_000,
  // V8 takes about 200,000 calls to optimize the code of a process.
  warmUpCalls: 600_000,
  roundCalls: 100_000,
  targets: { best: 2 },
  limits: { loadPercent: "best" },
};
// Slower variants make fewer calls, so that each takes a similar time.
const writeHeavy = { writePercent: 10, warmUpCalls: 300_000, roundCalls: 50_000, targets: { best: 1 } };
const eightProcesses = { members: 8, warmUpCalls: 1_600_000 };

const job = section("job", baseJob, [
  ["job-base", "Whole job"],
  ["job-web", "Whole job, trace of product pages", { trace: "cache2k-web12.trace.xz" }],
  ["job-flat", "Whole job, small flat rows", { rowShape: "flat" }],
  ["job-order", "Whole job, 10 KB orders", { rowShape: "order", warmUpCalls: 100_000, roundCalls: 10_000 }],
  ["job-single", "Whole job, one call at a time", { lanes: 1, roundCalls: 5_000 }],
  ["job-256", "Whole job, 256 calls at once", { lanes: 256 }],
  ["job-writes-0.1", "Whole job, 0.1% writes", { writePercent: 0.1 }],
  ["job-writes-10", "Whole job, 10% writes", writeHeavy],
  ["job-8", "Whole job, 8 processes", eightProcesses],
  ["job-8-writes-10", "Whole job, 8 processes, 10% writes", { ...writeHeavy, members: 8, warmUpCalls: 800_000 }],
]);

// Neither `wrap` nor Redis deduplicates loads across processes, so these rows have no limit on origin loads.
const onKeyv = { contestants: ["geecache", "keyv-redis"], targets: { "keyv-redis": 2 }, limits: undefined };

const store = section("store", baseJob, [
  [
    "store-load",
    "`getOrLoad`, whole job",
    { api: "getOrLoad", contestants: ["geecache", "bentocache-redis-l1"], targets: { "bentocache-redis-l1": 2 } },
  ],
  ["store-wrap", "cache-manager's `wrap`, whole job", { ...onKeyv, api: "wrap" }],
  ["store-wrap-raw", "cache-manager's `wrap` without JSON, whole job", { ...onKeyv, api: "wrapWithoutJson" }],
]);

const memoizers = ["geecache", "p-memoize", "async-cache-dedupe"];

const memoize = section("memoize", { isMemoized: true, contestants: memoizers, targets: { best: 1 } }, [
  ["memoize-hit", "`memoize`, hit"],
  ["memoize-miss", "`memoize`, miss with eviction", { work: "miss" }],
]);

const onPeers = { host: "cluster", work: "remote", lanes: 256 };
const withFetch = [...NETWORKED, "geecache-fetch"];

const peers = section("peers", { ...onPeers, contestants: withFetch, roundMs: 300, warmUpMs: 1_000 }, [
  [
    "peer",
    "From a peer, 256 at once",
    { hasLatencyPass: true, targets: { "bentocache-redis": 2, groupcache: 10, "node-redis": 2 } },
  ],
  ["peer-single", "From a peer, one at a time", { lanes: 1, hasLatencyPass: true, targets: { "node-redis": 1 } }],
  [
    "peer-zipf",
    "Three members, Zipf 0.99",
    {
      members: 3,
      zipf: 0.99,
      entries: 100_000,
      warmUpMs: 3_000,
      contestants: ["geecache", "node-redis"],
      targets: { "node-redis": 2 },
    },
  ],
]);

const duringTransfer = { host: "cluster", work: "delay", contestants: ALONE, isTimed: false, hasLatencyPass: true };

const delay = section("delay", { ...duringTransfer, entries: 100, bytes: 8 * MB, limits: { worstDelay: 10e6 } }, [
  ["delay-string", "Small get beside an 8 MB string", { values: "string" }],
  ["delay-bytes", "Small get beside 8 MB of bytes", { values: "bytes" }],
  ["delay-rows", "Small get beside 8 MB of rows with Dates", { values: "rows" }],
]);

const members = [30, 100].flatMap((count) =>
  section("members", { host: "members", work: "members", members: count, contestants: ALONE, isTimed: false }, [
    [`members-${count}-delete`, `${count} members, one delete`, { width: 1 }],
    [`members-${count}-burst`, `${count} members, 1,000 deletes in one tick`, { width: 1_000 }],
  ]),
);

const crate = section(
  "crate",
  { host: "crate", contestants: ["geecache", "moka", "quick_cache"], targets: { moka: 2 } },
  [
    ["crate-hit-1", "Crate: hit, 1 thread", { lanes: 1 }],
    ["crate-hit-2", "Crate: hit, 2 threads", { lanes: 2 }],
    ["crate-miss-1", "Crate: miss, 1 thread", { work: "miss", lanes: 1 }],
    ["crate-miss-2", "Crate: miss, 2 threads", { work: "miss", lanes: 2 }],
  ],
);

const besideGo = { contestants: ["geecache", "groupcache"], targets: { groupcache: 2 }, roundMs: 300, warmUpMs: 1_000 };

const cratePeers = section("crate", { host: "cratePeers", work: "remote", ...besideGo }, [
  ["crate-peer-1", "Crate: from a peer, one at a time", { lanes: 1 }],
  ["crate-peer-16", "Crate: from a peer, 16 at once", { lanes: 16 }],
  ["crate-peer-256", "Crate: from a peer, 256 at once", { lanes: 256 }],
]);

const runtimes = ["Bun", "Deno", "workerd", "Chromium"].flatMap((column) => {
  const host = column.toLowerCase();
  return section("runtimes", { host, column }, [
    [`${host}-hit`, "Hit, key built per call"],
    [`${host}-miss`, "Miss with eviction", { work: "miss" }],
  ]);
});

const calls = Object.entries({ "1k": 1_000, "1m": 1_000_000 }).flatMap(([size, entries]) =>
  section("calls", { entries, column: `${entries.toLocaleString("en")} entries`, bytes: 16, roundMs: 50 }, [
    [`get-${size}`, "`get`, hit"],
    [`load-${size}`, "`get`, miss", { work: "miss" }],
    [`sync-load-${size}`, "`get`, miss, sync getter", { work: "miss", isSync: true }],
    [`long-key-${size}`, "`get`, hit, key of 200 characters", { keys: "long" }],
    [`unicode-key-${size}`, "`get`, hit, non-ASCII key", { keys: "unicode" }],
    [`number-key-${size}`, "`get`, hit, numeric key", { keys: "number" }],
    [`array-key-${size}`, "`get`, hit, array key", { keys: "array", contestants: ALONE }],
    [`peek-${size}`, "`peek`", { work: "peek" }],
    [`get-many-${size}`, "`getMany` of 100 hits, per key", { work: "getMany", width: 100, contestants: ALONE }],
    [`batch-${size}`, "`batchGetter` of 100 misses, per key", { work: "batch", width: 100, contestants: ALONE }],
    [`set-${size}`, "`set`", { work: "set" }],
    [`delete-${size}`, "`delete`", { work: "delete", width: 100 }],
    [`delete-many-${size}`, "`deleteMany` of 100, per key", { work: "deleteMany", width: 100, contestants: ALONE }],
    [`delete-tag-${size}`, "`deleteTag` of one entry", { work: "deleteTag", width: 100, contestants: ALONE }],
    [`traced-get-${size}`, "`get`, hit, with OpenTelemetry", { isTraced: true, contestants: ALONE }],
    [`traced-load-${size}`, "`get`, miss, with its span", { work: "miss", isTraced: true, contestants: ALONE }],
    [`inspect-${size}`, "`inspect`", { work: "inspect", contestants: ALONE }],
    [`hot-keys-${size}`, "`getHotKeys(10)`", { work: "hotKeys", contestants: ALONE }],
    [`flight-${size}`, "`SingleFlight.do`", { work: "flight", contestants: ALONE }],
  ]),
);

const sizes = Object.entries({ "16 B": 16, "1 KB": KB, "100 KB": 100 * KB, "8 MB": 8 * MB }).flatMap(
  ([column, bytes]) => {
    const size = column.replace(" ", "").toLowerCase();
    const entries = Math.min(1_000, Math.ceil((10 * MB) / bytes));
    const kinds = { string: "String", bytes: "Bytes", object: "Object", rows: "Rows with Dates" };
    const fromPeer = { ...onPeers, lanes: 1, contestants: ["geecache", "node-redis"], warmUpMs: 300 };
    return Object.entries(kinds).flatMap(([values, kind]) => {
      const targets = bytes >= KB && values !== "object" ? { "node-redis": 1 } : undefined;
      return section("sizes", { column, values, bytes, entries, roundMs: 30 }, [
        [`${values}-hit-${size}`, `${kind}: hit`],
        [`${values}-miss-${size}`, `${kind}: miss`, { work: "miss" }],
        [`${values}-set-${size}`, `${kind}: \`set\``, { work: "set" }],
        [`${values}-peer-${size}`, `${kind}: from a peer`, { ...fromPeer, targets, roundMs: 100 }],
      ]);
    });
  },
);

const mutable = Object.entries({ "1 KB": KB, "100 KB": 100 * KB }).flatMap(([size, bytes]) =>
  section(
    "mutable",
    { values: "rows", bytes, entries: 100, isMutable: true, contestants: ["geecache", "json-parse"] },
    [[`mutable-${bytes / KB}kb`, `Hit on ${size} of rows with Dates, \`mutable\``, { targets: { "json-parse": 1 } }]],
  ),
);

/** @type {Row[]} */
export const ROWS = [
  ...job,
  ...local,
  ...store,
  ...memoize,
  ...peers,
  ...delay,
  ...members,
  ...crate,
  ...cratePeers,
  ...runtimes,
  ...calls,
  ...sizes,
  ...mutable,
];
