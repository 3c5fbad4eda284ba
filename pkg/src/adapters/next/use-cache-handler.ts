// Next's `cacheHandlers`: the results of "use cache" functions and components.

import { initializeLazily, resolveStore, type StoreSource } from "./store-source.js";
import { type Durations, type Snapshot, TaggedCache } from "./tagged-cache.js";

/** Next's `CacheEntry`. `timestamp` is the start of the render in milliseconds, and the durations are in seconds. */
interface UseCacheEntry<Value = ReadableStream<Uint8Array>> {
  value: Value;
  tags: string[];
  timestamp: number;
  stale: number;
  revalidate: number;
  expire: number;
}

/** The methods that Next calls on one of its `cacheHandlers`. */
export interface NextUseCacheHandler {
  get(key: string, softTags: string[]): Promise<UseCacheEntry | undefined>;
  set(key: string, pendingEntry: Promise<UseCacheEntry>): Promise<void>;
  refreshTags(): Promise<void>;
  getExpiration(tags: string[]): Promise<number>;
  updateTags(tags: string[], durations?: Durations): Promise<void>;
}

/** A render during which the buckets change more often than this is not stored. */
const MAX_SNAPSHOT_COUNT = 256;
/** An entry whose soft tags were forgotten is still correct, but hash collisions expire it more often. */
const MAX_PENDING_RENDER_COUNT = 1024;

const getTimestamp = (): number => performance.timeOrigin + performance.now();

/**
 * Returns the default export of a module that `cacheHandlers` names in `next.config.js`.
 *
 * ```ts
 * export default createUseCacheHandler(getStore);
 * ```
 */
export function createUseCacheHandler(store: StoreSource): NextUseCacheHandler {
  // One namespace serves all builds. Next's keys contain the build ID, or a code hash with `durableUseCacheEntries`.
  const openCache = initializeLazily(async () =>
    TaggedCache.open<UseCacheEntry<Uint8Array>>(await resolveStore(store), "use cache"),
  );
  /** Distinct snapshots, oldest first. Their times are compared only with timestamps of this process. */
  const history: { takenAt: number; snapshot: Snapshot }[] = [];
  /** Next passes soft tags to `get` but not to `set`. */
  const softTagsByKey = new Map<string, string[]>();
  const pendingWrites = new Map<string, Promise<unknown>>();

  function rememberSoftTags(key: string, softTags: string[]): void {
    softTagsByKey.set(key, softTags);
    if (softTagsByKey.size > MAX_PENDING_RENDER_COUNT) softTagsByKey.delete(softTagsByKey.keys().next().value ?? "");
  }

  async function writeEntry(key: string, pendingEntry: Promise<UseCacheEntry>): Promise<void> {
    const softTags = softTagsByKey.get(key);
    softTagsByKey.delete(key);
    const entry = await pendingEntry;
    // Next reports the error of a failed render itself.
    const value = await new Response(entry.value).bytes().catch(() => undefined);
    const snapshot = history.findLast(({ takenAt }) => takenAt <= entry.timestamp)?.snapshot;
    // Next never serves an entry with an `expire` of 0.
    if (value === undefined || snapshot === undefined || entry.expire === 0) return;
    await (await openCache()).set(key, { ...entry, value }, { snapshot, tags: entry.tags, softTags });
  }

  return {
    // Next awaits this once per request, before the first `get` or render.
    async refreshTags() {
      const snapshot = await (await openCache()).takeSnapshot();
      if (history.at(-1)?.snapshot.every((token, bucket) => token === snapshot[bucket])) return;
      history.push({ takenAt: getTimestamp(), snapshot });
      if (history.length > MAX_SNAPSHOT_COUNT) history.shift();
    },

    async get(key, softTags) {
      await pendingWrites.get(key);
      const found = await (await openCache()).get(key, softTags);
      if (found === undefined) return void rememberSoftTags(key, softTags);
      const entry = found.value;
      const revalidate = found.isStale ? -1 : entry.revalidate;
      if (getTimestamp() > entry.timestamp + revalidate * 1000 || found.isStale) rememberSoftTags(key, softTags);
      const value = new ReadableStream<Uint8Array>({
        start(controller) {
          // A copy, because a reader may transfer the chunk's buffer, which belongs to the store.
          controller.enqueue(new Uint8Array(entry.value));
          controller.close();
        },
      });
      return { ...entry, revalidate, value };
    },

    async set(key, pendingEntry) {
      const write = writeEntry(key, pendingEntry);
      const settled = Promise.allSettled([write]);
      pendingWrites.set(key, settled);
      await settled;
      if (pendingWrites.get(key) === settled) pendingWrites.delete(key);
      return write;
    },

    // `Infinity` tells Next that `get` checks the soft tags.
    getExpiration: async () => Infinity,

    async updateTags(tags, durations) {
      await (await openCache()).revalidateTags(tags, durations);
    },
  };
}
