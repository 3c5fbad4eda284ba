// Seeded keys, values and orders of access.

/** Every id has seven digits, so that all entries of a row weigh the same. */
const FIRST_ID = 1_000_000;
const LONG_PREFIX = "/api/v2/products?".padEnd(193, "field=name&");

/** @param {string} key */
function lastDigits(key) {
  let id = 0;
  for (let at = key.length - 7; at < key.length; at++) id = id * 10 + key.charCodeAt(at) - 48;
  return id - FIRST_ID;
}

/** @type {Record<string, { keyOf(id: number): any, idOf(key: any): number }>} */
export const KEYS = {
  short: { keyOf: (id) => `user:${FIRST_ID + id}`, idOf: lastDigits },
  long: { keyOf: (id) => `${LONG_PREFIX}${FIRST_ID + id}`, idOf: lastDigits },
  unicode: { keyOf: (id) => `用户é:${FIRST_ID + id}`, idOf: lastDigits },
  number: { keyOf: (id) => FIRST_ID + id, idOf: (key) => key - FIRST_ID },
  array: { keyOf: (id) => ["user", FIRST_ID + id], idOf: (key) => key[1] - FIRST_ID },
};

/** @type {(id: number, bytes: number) => Uint8Array} */
function bytesOf(id, bytes) {
  const value = new Uint8Array(bytes).fill(120);
  value.set([48 + (id & 63), 48 + ((id >> 6) & 63), 48 + ((id >> 12) & 63)]);
  return value;
}

/**
 * Records of about 100 bytes of JSON each.
 * @type {(id: number, bytes: number, time: (ms: number) => unknown) => object}
 */
function recordsOf(id, bytes, time) {
  const record = (/** @type {unknown} */ _, /** @type {number} */ at) => ({
    sku: FIRST_ID + at,
    name: `Product ${FIRST_ID + id} of the range`,
    price: 19.5,
    inStock: true,
    at: time(1.7e12 + at),
  });
  return { id: FIRST_ID + id, items: Array.from({ length: Math.ceil(bytes / 100) }, record) };
}

const decoder = new TextDecoder();

/**
 * `stampOf` tells values apart in constant time, so that timed loops can check every one.
 * @type {Record<string, { make(id: number, bytes: number): any, stampOf(value: any): number }>}
 */
export const VALUES = {
  string: {
    make: (id, bytes) => decoder.decode(bytesOf(id, bytes)),
    stampOf: (value) => value.charCodeAt(0) | (value.charCodeAt(1) << 8) | (value.charCodeAt(2) << 16),
  },
  bytes: { make: bytesOf, stampOf: (value) => value[0] | (value[1] << 8) | (value[2] << 16) },
  object: { make: (id, bytes) => recordsOf(id, bytes, (ms) => ms), stampOf: (value) => value.id },
  rows: { make: (id, bytes) => recordsOf(id, bytes, (ms) => new Date(ms)), stampOf: (value) => value.id },
};

/**
 * Numbers from 0 to 1, from a linear congruential generator.
 * @param {number} seed
 */
export function random(seed) {
  let state = seed;
  return () => {
    state = (Math.imul(state, 1_664_525) + 1_013_904_223) >>> 0;
    return state / 2 ** 32;
  };
}

/**
 * Every id below `count`, once.
 * @param {number} count
 */
export function shuffled(count) {
  const next = random(1);
  const ids = new Int32Array(count);
  for (let id = 0; id < count; id++) {
    const other = Math.floor(next() * (id + 1));
    ids[id] = ids[other];
    ids[other] = id;
  }
  return ids;
}

/**
 * Two million draws of the ids below `count`, the nth of which has a weight of 1 / n ** skew.
 * @type {(count: number, skew: number, seed: number) => Int32Array}
 */
export function zipf(count, skew, seed) {
  const next = random(seed);
  let total = 0;
  const upTo = Float64Array.from({ length: count }, (_, id) => (total += (id + 1) ** -skew));
  return new Int32Array(2_000_000).map(() => {
    const drawn = next() * total;
    let low = 0;
    for (let high = count - 1; low < high;) {
      const middle = (low + high) >> 1;
      if (upTo[middle] < drawn) low = middle + 1;
      else high = middle;
    }
    return low;
  });
}

/**
 * Gives the ids in order, over and over.
 * @param {Int32Array} ids
 */
export function cycle(ids) {
  let at = 0;
  return () => {
    if (at === ids.length) at = 0;
    return ids[at++];
  };
}
