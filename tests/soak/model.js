// The origin, and the oldest version of each key that the guarantees let each node return.

import assert from "node:assert/strict";

export const KEYS = Array.from({ length: 2_000 }, (_, index) => `key ${index}`);
/** A node that missed an invalidation has 2 s and the life of a hot copy, from when it is back. */
const CATCH_UP = 2_000 + 10_000;

const numberOf = (key) => Number(key.slice(4));
export const tagOf = (key) => `tag ${numberOf(key) % 100}`;

export function valueAt(key, version) {
  return {
    key,
    version,
    at: new Date(version),
    text: String(version % 10).repeat((numberOf(key) * 37 + version) % 2_000),
  };
}

export class Model {
  #versions = new Map(KEYS.map((key) => [key, 0]));
  #floors;

  constructor(urls) {
    this.#floors = new Map(urls.map((url) => [url, new Map(this.#versions)]));
  }

  read(key) {
    return this.#versions.get(key);
  }

  /** Changes keys at the origin, and gives each with its new version. */
  write(keys) {
    for (const key of keys) this.#versions.set(key, this.read(key) + 1);
    return keys.map((key) => [key, this.read(key)]);
  }

  /** An invalidation has resolved. It holds at once on the nodes that `isBound` accepts, and later on the rest. */
  invalidated(written, isBound) {
    for (const [url, floors] of this.#floors) {
      const raise = () => {
        for (const [key, version] of written) floors.set(key, Math.max(floors.get(key), version));
      };
      if (isBound(url)) raise();
      else setTimeout(raise, CATCH_UP).unref();
    }
  }

  /** Call it as a get starts. It gives the check of that get's value. */
  expect(url, key) {
    const floor = this.#floors.get(url).get(key);
    return (value) => {
      assert.deepEqual(value, valueAt(key, value?.version));
      assert.ok(value.version <= this.read(key), `${url} gave a version of ${key} that was never written`);
      assert.ok(
        value.version >= floor,
        `${url} gave version ${value.version} of ${key}, after ${floor} had replaced it`,
      );
    };
  }
}
