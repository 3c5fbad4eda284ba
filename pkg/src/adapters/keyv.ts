// A storage adapter for Keyv 5 and 6, and so for cache-manager and NestJS.

import { Store } from "geecache";
import { getTypeName } from "../shared/type-checks.js";
import { createOptionError } from "../shared/validation.js";

// biome-ignore lint/suspicious/noExplicitAny: Keyv 5 and 6 declare incompatible types for the same methods.
type Untyped = any;

/** `expires` is a Unix time in milliseconds. */
interface Entry {
  readonly value: unknown;
  readonly expires: number | undefined;
}

/** The store's TTL only reclaims memory; `expires` decides. This factor keeps it later for a `jitter` of up to 0.5. */
const STORE_TTL_FACTOR = 2;

/**
 * Keeps the entries of one Keyv instance in a `Store`. Several adapters may share a store, which they never close.
 *
 * ```ts
 * const keyv = new Keyv({ store: new KeyvGeecache(new Store({ name: "app", pool })) });
 * ```
 */
export class KeyvGeecache {
  /** Required by Keyv 5, and unused. */
  readonly opts: Record<string, unknown> = {};
  readonly #store: Store<Entry>;
  #namespace: string | undefined;
  #keyPrefix = ":";
  #isKeyv6 = false;

  constructor(store: Store<Untyped, Untyped, Untyped, Untyped>) {
    if (!(store instanceof Store)) throw createOptionError(`store must be a Store, not ${getTypeName(store)}`);
    this.#store = store as Store<Entry>;
  }

  /** Assigned by Keyv. It is the scope of the keys and of `clear`. */
  get namespace(): string | undefined {
    return this.#namespace;
  }

  set namespace(namespace: string | undefined) {
    this.#keyPrefix = `${encodeURIComponent(namespace ?? "")}:`;
    this.#namespace = namespace;
  }

  /** Only Keyv 6 reads this, which identifies it for `deleteMany`. Without capabilities it passes TTLs as Keyv 5 does. */
  get capabilities(): undefined {
    this.#isKeyv6 = true;
    return undefined;
  }

  /** Required by Keyv 5. Nothing is emitted, because each failure rejects the call that caused it. */
  on(_event: string, _listener: (...args: Untyped[]) => void): this {
    return this;
  }

  async get(key: string): Promise<Untyped> {
    return getFreshValue(await this.#store.get(this.#keyPrefix + key));
  }

  async getMany(keys: string[]): Promise<Untyped[]> {
    return (await this.#store.getMany(this.#prefixKeys(keys))).map(getFreshValue);
  }

  async has(key: string): Promise<boolean> {
    return (await this.get(key)) !== undefined;
  }

  async hasMany(keys: string[]): Promise<boolean[]> {
    return (await this.getMany(keys)).map((value) => value !== undefined);
  }

  /** Without `ttl`, in milliseconds, the entry does not expire. The store's own `ttl` never applies. */
  async set(key: string, value: unknown, ttl?: number): Promise<boolean> {
    await this.#store.set(...this.#createWrite(key, value, ttl));
    return true;
  }

  /** Resolves to `true` for each entry. */
  async setMany(entries: { key: string; value: unknown; ttl?: number | undefined }[]): Promise<Untyped> {
    await this.#store.setMany(entries.map(({ key, value, ttl }) => this.#createWrite(key, value, ttl)));
    return entries.map(() => true);
  }

  /** Resolves to whether `key` existed just before. Concurrent deletes of one key may all resolve to `true`. */
  async delete(key: string): Promise<boolean> {
    return (await this.#deleteKeys([key]))[0] === true;
  }

  /** Resolves to whether each key existed on Keyv 6, and to whether all did on Keyv 5. */
  async deleteMany(keys: string[]): Promise<Untyped> {
    const existed = await this.#deleteKeys(keys);
    return this.#isKeyv6 ? existed : existed.every(Boolean);
  }

  /** Removes the entries of this namespace on every member. */
  async clear(): Promise<void> {
    await this.#store.deleteTag(this.#getTag());
  }

  async #deleteKeys(keys: string[]): Promise<boolean[]> {
    const storeKeys = this.#prefixKeys(keys);
    // A failed read must not prevent the invalidation.
    const existed = await this.hasMany(keys).catch(() => keys.map(() => false));
    await this.#store.deleteMany(storeKeys);
    return existed;
  }

  #createWrite(key: string, value: unknown, ttl: number | undefined): [string, Entry, { ttl: number; tags: string[] }] {
    const entry = { value, expires: ttl ? Date.now() + ttl : undefined };
    return [this.#keyPrefix + key, entry, { ttl: ttl ? ttl * STORE_TTL_FACTOR : Infinity, tags: [this.#getTag()] }];
  }

  #prefixKeys(keys: string[]): string[] {
    return keys.map((key) => this.#keyPrefix + key);
  }

  #getTag(): string {
    return `keyv:${this.#namespace ?? ""}`;
  }
}

function getFreshValue(entry: Entry | undefined): unknown {
  return entry?.expires !== undefined && Date.now() > entry.expires ? undefined : entry?.value;
}
