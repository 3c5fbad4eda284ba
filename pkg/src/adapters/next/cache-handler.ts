// Next's `cacheHandler`: ISR pages, route handlers and the data cache.

import { type CachedItem, type CachedValue, type RouteContext, readBuildId, readBuildOutput } from "./build-output.js";
import { initializeLazily, isLocalPhase, resolveStore, type StoreSource } from "./store-source.js";
import { type Durations, INITIAL_SNAPSHOT, type Snapshot, TaggedCache } from "./tagged-cache.js";

interface GetContext extends RouteContext {
  tags?: string[] | undefined;
  softTags?: string[] | undefined;
}

interface SetContext extends RouteContext, Pick<CachedItem, "cacheControl"> {
  tags?: string[] | undefined;
}

/** The methods that Next calls on an instance of a `cacheHandler`. */
export interface NextCacheHandler {
  get(key: string, context: GetContext): Promise<CachedItem | null>;
  set(key: string, value: CachedValue | null, context: SetContext): Promise<void>;
  revalidateTag(tags: string | string[], durations?: Durations): Promise<void>;
  resetRequestCache(): void;
}

/** The clock with which Next compares `lastModified`. */
const getTimestamp = (): number => Math.floor(performance.timeOrigin + performance.now());

function getPageTags(value: CachedValue | null): string[] {
  const header = value?.headers?.["x-next-cache-tags"];
  return typeof header === "string" ? header.split(",") : [];
}

/** Next has no flag for a stale item, so this makes it older than its `revalidate` time. */
function markStale(item: CachedItem): CachedItem {
  if (item.value?.kind === "FETCH") return { ...item, lastModified: Number.MIN_SAFE_INTEGER };
  return {
    value: item.value,
    lastModified: Math.min(item.lastModified, getTimestamp() - 2000),
    cacheControl: { revalidate: 1, expire: item.cacheControl?.expire },
  };
}

/**
 * Returns the class for the default export of the module that `cacheHandler` names in `next.config.js`.
 *
 * ```ts
 * export default createCacheHandler(getStore);
 * ```
 */
export function createCacheHandler(store: StoreSource): new (context: { serverDistDir?: string }) => NextCacheHandler {
  const openCache = initializeLazily(async (serverDirectory: string) => {
    const buildId = isLocalPhase() ? "" : await readBuildId(serverDirectory);
    return TaggedCache.open<CachedItem>(await resolveStore(store), `build ${buildId}`);
  });

  // Next creates an instance for each request, and calls `get` before it renders.
  return class CacheHandler implements NextCacheHandler {
    readonly #serverDirectory: string;
    /** Taken by the first `get`, and so before every render of this request. */
    #snapshot: Promise<Snapshot> | undefined;
    /** Next passes soft tags to `get` but not to `set`. */
    readonly #softTagsByKey = new Map<string, string[]>();

    constructor({ serverDistDir = "" }) {
      this.#serverDirectory = serverDistDir;
    }

    async get(key: string, context: GetContext): Promise<CachedItem | null> {
      const { tags = [], softTags = [] } = context;
      const cache = await openCache(this.#serverDirectory);
      this.#snapshot ??= cache.takeSnapshot();
      this.#softTagsByKey.set(key, softTags);
      const snapshot = await this.#snapshot;
      const found = await cache.get(key, [...tags, ...softTags]);
      if (found !== undefined) return found.isStale ? markStale(found.value) : found.value;

      if (isLocalPhase() || !cache.isBuildOutputCurrent(key, snapshot)) return null;
      const item = await readBuildOutput(this.#serverDirectory, key, context);
      if (item === undefined) return null;
      const options = { snapshot: INITIAL_SNAPSHOT, tags: getPageTags(item.value), ifAbsent: true };
      return (await cache.set(key, item, options)) ? item : null;
    }

    async set(key: string, value: CachedValue | null, context: SetContext): Promise<void> {
      // Without a snapshot, nothing shows that the value is newer than the last revalidation.
      if (this.#snapshot === undefined) return;
      const item = { value, lastModified: getTimestamp(), cacheControl: context.cacheControl };
      const cache = await openCache(this.#serverDirectory);
      const snapshot = await this.#snapshot;
      if (cache.isBuildOutputCurrent(key, snapshot) && (await readBuildOutput(this.#serverDirectory, key, context))) {
        await cache.supersedeBuildOutput(key);
      }
      const tags = context.tags ?? getPageTags(value);
      await cache.set(key, item, { snapshot, tags, softTags: this.#softTagsByKey.get(key) });
    }

    async revalidateTag(tags: string | string[], durations?: Durations): Promise<void> {
      await (await openCache(this.#serverDirectory)).revalidateTags([tags].flat(), durations);
    }

    resetRequestCache(): void {}
  };
}
