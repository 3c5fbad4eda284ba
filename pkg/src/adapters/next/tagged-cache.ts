// Next's tag semantics on a Store that may lose any entry, without comparing clocks.
//
// Each tag has two random tokens in the store, and an entry records the tokens of its tags. A revalidation deletes
// tokens, so a lost token has the effect of a revalidation and never undoes one.
//
// Tokens cannot cover a tag that is not known in advance: a render's tags are known only at its end, a reader brings
// its own soft tags, and build output has no tokens. So tags are also hashed into a fixed number of buckets, each with
// a token that every revalidation of one of its tags deletes. An unchanged bucket proves that the tag was not
// revalidated. A hash collision costs one render.

import { hash, randomInt } from "node:crypto";
import { deserialize, serialize } from "node:v8";
import { crc32 } from "node:zlib";
import type { AnyStore } from "./store-source.js";

/** The token of every bucket at one time. */
export type Snapshot = Uint32Array;

/** The second argument of Next's `revalidateTag` and `updateTags`. `expire` is in seconds. */
export interface Durations {
  expire?: number | undefined;
}

interface Entry<T> {
  value: T;
  tags: readonly string[];
  /** Two for each of the writer's tags and soft tags, by store key. */
  tokens: Map<string, number>;
  /** From before the render. Decides for a reader's tag that is not in `tokens`. */
  snapshot: Snapshot;
}

interface WriteOptions {
  /** Taken before the render of the value began. */
  snapshot: Snapshot;
  tags: readonly string[];
  /** Apply only to readers that also have them. */
  softTags?: readonly string[] | undefined;
  /** Keeps an entry that another server has written meanwhile. */
  ifAbsent?: boolean;
}

/** The prefix of the tags that Next derives from paths. */
const PATH_TAG_PREFIX = "_N_T_";

// Paths have their own buckets, so that `revalidateTag` does not affect the entries that several paths share.
const TAG_BUCKETS = { start: 0, count: 128 };
const PATH_BUCKETS = { start: 128, count: 64 };
/** By page key: changed when build output is superseded. No revalidation deletes them. */
const PAGE_BUCKETS = { start: 192, count: 64 };
const BUCKET_COUNT = PAGE_BUCKETS.start + PAGE_BUCKETS.count;

/** The token of a bucket that has not changed since the namespace was first used. */
const INITIAL_TOKEN = 0;

/** The state in which build output was rendered. */
export const INITIAL_SNAPSHOT: Snapshot = new Uint32Array(BUCKET_COUNT).fill(INITIAL_TOKEN);

const createToken = (): number => randomInt(INITIAL_TOKEN + 1, 2 ** 32);

/** Next's tags and keys can exceed the store's length limits. */
const getDigest = (text: string): string => hash("sha256", text, "base64url");

function getTagBucket(tag: string): number {
  const { start, count } = tag.startsWith(PATH_TAG_PREFIX) ? PATH_BUCKETS : TAG_BUCKETS;
  return start + (crc32(tag) % count);
}

const getPageBucket = (key: string): number => PAGE_BUCKETS.start + (crc32(key) % PAGE_BUCKETS.count);

// A token's name is its tag in the store. Names have no namespace, so a revalidation reaches every build.
const getBucketName = (bucket: number): string => `next:bucket:${bucket}`;
/** Deleted when the entries of `tag` must not be served again. */
const getValidName = (tag: string): string => `next:valid:${getDigest(tag)}`;
/** Deleted by every revalidation of `tag`. */
const getFreshName = (tag: string): string => `next:fresh:${getDigest(tag)}`;
/** Exists while the stale entries of `tag` may be served. */
const getStaleWindowKey = (tag: string): string => `next:stale-window:${getDigest(tag)}`;

const BUCKET_NAMES = Array.from({ length: BUCKET_COUNT }, (_, bucket) => getBucketName(bucket));

export class TaggedCache<T> {
  readonly #store: AnyStore;
  readonly #prefix: string;
  readonly #bucketKeys: string[];

  private constructor(store: AnyStore, namespace: string) {
    this.#store = store;
    this.#prefix = `${getDigest(namespace).slice(0, 16)}:`;
    this.#bucketKeys = BUCKET_NAMES.map((name) => this.#prefix + name);
  }

  /** Entries are shared only within `namespace`. */
  static async open<T>(store: AnyStore, namespace: string): Promise<TaggedCache<T>> {
    const cache = new TaggedCache<T>(store, namespace);
    // `getOrLoad` keeps other servers from revalidating before the initial tokens are written.
    await store.getOrLoad(`${cache.#prefix}next:initialized`, () => cache.#initializeBuckets(), { ttl: Infinity });
    return cache;
  }

  /** The buckets are spread over all members, so the namespace is new only if none of them exists. */
  async #initializeBuckets(): Promise<true> {
    const tokens = await this.#store.getMany(this.#bucketKeys);
    if (tokens.every((token) => token === undefined)) {
      await Promise.all(BUCKET_NAMES.map((name) => this.#loadToken(name, () => INITIAL_TOKEN, Infinity)));
    }
    return true;
  }

  async takeSnapshot(): Promise<Snapshot> {
    return Uint32Array.from(await this.#getOrCreateTokens(BUCKET_NAMES, Infinity, this.#bucketKeys));
  }

  /** Returns a copy of the value, unless one of its own tags or of `readerTags` has expired it. */
  async get(key: string, readerTags: readonly string[] = []): Promise<{ value: T; isStale: boolean } | undefined> {
    const bytes: Uint8Array | undefined = await this.#store.get(this.#getEntryKey(key));
    if (bytes === undefined) return undefined;
    const entry: Entry<T> = deserialize(bytes);
    const checks = [...new Set([...entry.tags, ...readerTags])].flatMap((tag) => this.#listChecks(entry, tag));
    const tokens = await this.#store.getMany(checks.map((check) => check.key));
    const failed = checks.filter((check, index) => tokens[index] !== check.expected);
    if (failed.length === 0) return { value: entry.value, isStale: false };
    if (failed.some((check) => check.staleTag === undefined)) return undefined;
    const windows = await this.#store.getMany(failed.map((check) => getStaleWindowKey(check.staleTag as string)));
    return windows.includes(undefined) ? undefined : { value: entry.value, isStale: true };
  }

  /** The tokens that `entry` depends on for `tag`. A change in one with a `staleTag` only makes the entry stale. */
  #listChecks(entry: Entry<T>, tag: string): { key: string; expected: number | undefined; staleTag?: string }[] {
    const validName = getValidName(tag);
    if (!entry.tokens.has(validName)) {
      const bucket = getTagBucket(tag);
      return [{ key: this.#prefix + getBucketName(bucket), expected: entry.snapshot[bucket] }];
    }
    const freshName = getFreshName(tag);
    return [
      { key: this.#prefix + validName, expected: entry.tokens.get(validName) },
      { key: this.#prefix + freshName, expected: entry.tokens.get(freshName), staleTag: tag },
    ];
  }

  /** Stores `value` and returns true, unless one of its tags may have been revalidated since `snapshot`. */
  async set(key: string, value: T, { snapshot, tags, softTags = [], ifAbsent }: WriteOptions): Promise<boolean> {
    const allTags = [...new Set([...tags, ...softTags])];
    const names = allTags.flatMap((tag) => [getValidName(tag), getFreshName(tag)]);
    // Tokens are read before buckets and deleted after them, so a concurrent revalidation shows in one of the two.
    const tokens = await this.#getOrCreateTokens(names);
    const buckets = allTags.map(getTagBucket);
    const current = await this.#store.getMany(buckets.map((bucket) => this.#prefix + getBucketName(bucket)));
    if (buckets.some((bucket, index) => current[index] !== snapshot[bucket])) return false;
    const tokensByName = new Map(names.map((name, index) => [name, tokens[index] as number]));
    const entry: Entry<T> = { value, tags, tokens: tokensByName, snapshot };
    // Serialized, because Next modifies what it reads, whatever the store's `mutable` option.
    const bytes = serialize(entry);
    const entryKey = this.#getEntryKey(key);
    await (ifAbsent ? this.#store.getOrLoad(entryKey, () => bytes) : this.#store.set(entryKey, bytes));
    return true;
  }

  /** Without `durations`, or with an `expire` of 0, entries expire at once. Otherwise they are stale until then. */
  async revalidateTags(tags: readonly string[], durations?: Durations): Promise<void> {
    if (tags.length === 0) return;
    const staleSeconds = durations === undefined ? 0 : (durations.expire ?? Infinity);
    const names = tags.map(getFreshName);
    if (staleSeconds > 0) {
      const ttl = staleSeconds * 1000;
      await Promise.all(tags.map((tag) => this.#store.set(getStaleWindowKey(tag), true, { ttl })));
    } else {
      names.push(...tags.map(getValidName));
    }
    const bucketNames = tags.map((tag) => getBucketName(getTagBucket(tag)));
    // A render that begins between the two deletions can still read old data. The second round invalidates it.
    for (let round = 0; round < 2; round++) {
      await this.#store.deleteTag(bucketNames);
      await this.#store.deleteTag(names);
    }
  }

  /** Whether, as of `snapshot`, no server can have replaced the build output of `key`. */
  isBuildOutputCurrent(key: string, snapshot: Snapshot): boolean {
    return snapshot[getPageBucket(key)] === INITIAL_TOKEN;
  }

  /** Keeps the build output of `key` from being served again when its replacement is evicted. */
  async supersedeBuildOutput(key: string): Promise<void> {
    await this.#store.set(this.#prefix + getBucketName(getPageBucket(key)), createToken(), { ttl: Infinity });
  }

  #getEntryKey(key: string): string {
    return `${this.#prefix}next:entry:${getDigest(key)}`;
  }

  async #getOrCreateTokens(
    names: string[],
    ttl?: number,
    keys = names.map((name) => this.#prefix + name),
  ): Promise<number[]> {
    const tokens = await this.#store.getMany(keys);
    if (!tokens.includes(undefined)) return tokens;
    return Promise.all(names.map((name, index) => tokens[index] ?? this.#loadToken(name, createToken, ttl)));
  }

  #loadToken(name: string, create: () => number, ttl: number | undefined): Promise<number> {
    return this.#store.getOrLoad(this.#prefix + name, create, { tags: [name], ttl });
  }
}
