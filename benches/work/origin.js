import { KEYS, VALUES } from "./data.js";

/** @type {(what: string, actual: unknown, expected: unknown) => void} */
export function expect(what, actual, expected) {
  if (actual !== expected) throw new Error(`${what}: expected ${expected}, got ${actual}`);
}

/** @param {unknown} value */
const spell = (value) => (value instanceof Uint8Array ? new TextDecoder().decode(value) : JSON.stringify(value));

/**
 * The database behind a cache. It answers at once, counts its loads and knows each key's right value.
 * @param {import("../rows.js").Job} job
 */
export function createOrigin(job) {
  const { keyOf, idOf } = KEYS[job.keys];
  const { make, stampOf } = VALUES[job.values];
  // Made beforehand, so that a miss times the cache alone.
  const values = Array.from({ length: Math.min(job.entries + 1, 10_007) }, (_, id) => make(id, job.bytes));
  const stamps = Int32Array.from(values, stampOf);
  let loads = 0;

  /** @param {unknown} key */
  function read(key) {
    loads++;
    return values[idOf(key) % values.length];
  }

  return {
    keyOf,
    read,
    load: job.isSync ? read : async (/** @type {unknown} */ key) => read(key),
    /** @param {number} id */
    valueFor: (id) => values[id % values.length],
    /** @type {(id: number, value: unknown) => void} */
    check(id, value) {
      if (stampOf(value) !== stamps[id % stamps.length]) throw new Error(`${keyOf(id)} has another key's value`);
    },
    /** @type {(id: number, value: unknown) => void} */
    checkWhole(id, value) {
      if (spell(value) !== spell(values[id % values.length])) throw new Error(`${keyOf(id)} has a wrong value`);
    },
    /**
     * Checks the number of loads since the last check.
     * @param {number} expected
     */
    expectLoads(expected) {
      expect("loads", loads, expected);
      loads = 0;
    },
  };
}

/** @typedef {ReturnType<typeof createOrigin>} Origin */
