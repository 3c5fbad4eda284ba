// Calls a group's getter, converts its result to a stored value, and completes the load in the core.

import { platform } from "#platform";
import { sampleWallClock } from "../bindings/clock.js";
import { GetterCall, Permit } from "../bindings/getter-call.js";
import { callCore, ensureCore, enterCore, leaveCore, notifyCore } from "../bindings/guard.js";
import { createHandle } from "../bindings/handles.js";
import type { RawGroup } from "../bindings/instance.js";
import { pushStrings } from "../bindings/key-buffer.js";
import { LoadDriver, type PendingLoad } from "../bindings/pending-loads.js";
import { getGetterState, runInRootContext, trackGetters } from "../platform/async-context.js";
import { DEFAULT_LOAD_TIMEOUT, MAX_TAGS } from "../shared/constants.js";
import { CacheError, DECLINED_LOAD, labelError } from "../shared/errors.js";
import { retainHiddenClass } from "../shared/hidden-classes.js";
import { runIgnoringErrors, scheduleMicrotask } from "../shared/microtasks.js";
import { getBuiltInTag, getTypeName, isError } from "../shared/type-checks.js";
import type { BatchContext, CacheEvent, EntryOptions, Key, LoadContext } from "../shared/types.js";
import { parseDuration } from "../shared/units.js";
import { checkOption, createOptionError, type Validator } from "../shared/validation.js";
import type { ValueCodec } from "../values/codecs.js";
import { EMPTY_ERROR, PeerFailure, serializeError } from "../values/errors.js";
import { checkString, type KeyCodec, KeyType } from "../values/keys.js";
import type { TypeRegistry } from "../values/registry.js";
import { createSnapshot } from "../values/snapshot.js";

/** One more than the core accepts, so that it rejects a longer list without receiving all of it. */
const MAX_TAGS_PASSED = MAX_TAGS + 1;

/** A value's own `ttl` may be computed from a date that has passed. */
export const ENTRY_TTL: Validator = [
  'a duration, in milliseconds or as text such as "5m"',
  (value) => typeof value === "number" && !Number.isNaN(value),
  parseDuration,
];

export interface LoaderOptions {
  name?: string;
  getter?: (key: Key, ctx: LoadContext) => unknown;
  batchGetter?: (keys: Key[], ctx: BatchContext<Key>) => unknown;
  onEvent?: (event: CacheEvent<Key>) => unknown;
  ttl?: number;
  loadTimeout?: number;
  maxConcurrentLoads?: number;
  pool?: unknown;
}

/** A value that is ready for the core. */
export interface Entry {
  value: unknown;
  weight: number;
  /** NaN for the group's `ttl`. */
  ttl: number;
  tags: readonly string[] | undefined;
}

class GetterContext implements LoadContext {
  ttl: EntryOptions["ttl"] = undefined;
  tags: readonly string[] | undefined = undefined;
  readonly context: unknown;
  readonly #call: GetterCall;

  constructor(call: GetterCall, context: unknown) {
    this.#call = call;
    this.context = context;
  }

  get signal(): AbortSignal {
    return this.#call.signal;
  }
}

retainHiddenClass(new GetterContext(new GetterCall(0), undefined));

export class Loader extends LoadDriver {
  readonly hasTimeout: boolean;
  readonly loadTimeout: number;
  readonly suspendsGetters = true;
  readonly isDeliveryUserCode: boolean;
  readonly #needsClock: boolean;
  readonly #options: LoaderOptions;
  readonly #valueCodec: ValueCodec;
  readonly keyCodec: KeyCodec;
  readonly registry: TypeRegistry;

  constructor(
    options: LoaderOptions,
    { valueCodec, keyCodec, registry }: { valueCodec: ValueCodec; keyCodec: KeyCodec; registry: TypeRegistry },
    createCore: (delegate: number) => RawGroup,
    readonly recoverLoad: (load: PendingLoad) => void,
  ) {
    super(createCore);
    this.loadTimeout = options.loadTimeout ?? platform.loadTimeout ?? DEFAULT_LOAD_TIMEOUT;
    this.hasTimeout = this.loadTimeout !== Infinity;
    this.#needsClock = options.ttl !== Infinity || options.pool !== undefined;
    this.isDeliveryUserCode = valueCodec.runsUserCode;
    this.#options = options;
    this.#valueCodec = valueCodec;
    this.keyCodec = keyCodec;
    this.registry = registry;
    if (options.maxConcurrentLoads !== undefined) trackGetters();
  }

  /** The `wallTime` for a call into the core. Without a TTL or a pool most calls need none. */
  sampleClock(): number {
    return this.#needsClock ? sampleWallClock() : Number.NaN;
  }

  /** The `hints` for a lookup. The low bit says that a getter makes it, which matters only under `maxConcurrentLoads`. */
  getHints(keyType: number, isReadOnly: boolean): number {
    const isNested = this.#options.maxConcurrentLoads !== undefined && getGetterState() !== undefined;
    return (keyType << 2) | (isReadOnly ? 2 : 0) | (isNested ? 1 : 0);
  }

  /** Whether flight `index` asks a peer. */
  isFetch(index: number): boolean {
    return callCore(() => this.core.get().isFetch(index));
  }

  override resolveError(error: unknown): unknown {
    try {
      return labelError(error instanceof PeerFailure ? error.toError(this.registry) : error, this.#options.name);
    } catch {
      // A getter may throw anything, such as a revoked proxy.
      return error;
    }
  }

  /** A load serves every caller, so its getter must not see the transaction or tenant of one of them. */
  protected callGetter(load: PendingLoad, batch: PendingLoad[] | undefined): void {
    const { batchGetter, maxConcurrentLoads } = this.#options;
    if (batch !== undefined) this.#readArguments(batch);
    const permit = maxConcurrentLoads === undefined ? undefined : new Permit(this.core, batch ?? [load]);
    if (batchGetter === undefined) runInRootContext(this.#loadOne, this, load, permit);
    else runInRootContext(this.#loadBatch, this, batch ?? [load], permit);
  }

  #loadOne(load: PendingLoad): void {
    load.call = new GetterCall(1);
    const ctx = new GetterContext(load.call, load.context);
    try {
      const getter = this.observer?.wrapGetter(this.#options.getter, [load]) ?? this.#options.getter;
      const result = getter?.(this.keyCodec.decodeKey(load.encodedKey as string, load.keyType), ctx);
      if (typeof (result as PromiseLike<unknown> | undefined)?.then === "function") {
        Promise.resolve(result).then(
          (value) => this.#completeWithValue(load, value, ctx),
          (error: unknown) => this.#fail([load], error),
        );
      } else {
        // Copied now, in case the getter reuses the object. Completed later, so that this tick's callers share it.
        const entry = this.createEntry(result, ctx);
        scheduleMicrotask(() => this.#complete(load, entry));
      }
    } catch (error) {
      // A local caller, who has a key of a known type, must not join a load that is declined.
      if (error === DECLINED_LOAD) this.#fail([load], error);
      else scheduleMicrotask(() => this.#fail([load], error));
    }
  }

  async #loadBatch(loads: PendingLoad[]): Promise<void> {
    const { keyCodec } = this;
    const keys = new Map<PendingLoad, Key>();
    for (const load of loads) {
      try {
        keys.set(load, keyCodec.decodeKey(load.encodedKey as string, load.keyType));
      } catch (error) {
        this.#fail([load], error);
      }
    }
    if (keys.size === 0) return;
    const call = new GetterCall(keys.size);
    const entries = new Map<string, EntryOptions>();
    const ctx: BatchContext<Key> = {
      get signal(): AbortSignal {
        return call.signal;
      },
      entry(key): EntryOptions {
        const encodedKey = keyCodec.encodeKey(key);
        if (!entries.has(encodedKey)) entries.set(encodedKey, {});
        return entries.get(encodedKey) as EntryOptions;
      },
    };
    for (const load of keys.keys()) load.call = call;
    try {
      const batchGetter =
        this.observer?.wrapGetter(this.#options.batchGetter, [...keys.keys()]) ?? this.#options.batchGetter;
      // A key that was invalidated while it waited for the batch has two loads.
      const uniqueKeys = new Map(keys.entries().map(([load, key]) => [load.encodedKey, key]));
      const values = this.#indexByEncodedKey(await batchGetter?.([...uniqueKeys.values()], ctx));
      if ("ttl" in ctx || "tags" in ctx)
        throw createOptionError("batchGetter must set ttl and tags on ctx.entry(key), not on ctx");
      for (const load of keys.keys()) {
        const encodedKey = load.encodedKey as string;
        const value = values.get(encodedKey);
        if (isError(value)) this.#fail([load], value);
        else this.#completeWithValue(load, value, entries.get(encodedKey) ?? {});
      }
    } catch (error) {
      // Not at once, so that the callers of this tick share a synchronous error too.
      scheduleMicrotask(() => this.#fail(loads, error));
    }
  }

  /** Only the core has the key of a load that no local caller has joined. */
  #readArguments(loads: PendingLoad[]): void {
    notifyCore(() => {
      const core = this.core.get();
      for (const load of loads.filter((load) => load.encodedKey === undefined && load.isOpen())) {
        load.setArguments(core.getKey(load.index), core.getKeyType(load.index), undefined);
      }
    });
  }

  #indexByEncodedKey(result: unknown): Map<string, unknown> {
    if (getBuiltInTag(result) !== "Map") {
      throw new CacheError(
        "INVALID_VALUE",
        `batchGetter must return a Map from key to value, not ${getTypeName(result)}`,
      );
    }
    const values = new Map<string, unknown>();
    for (const [key, value] of result as Map<unknown, unknown>) values.set(this.#encodeResultKey(key), value);
    return values;
  }

  #encodeResultKey(key: unknown): string {
    try {
      return this.keyCodec.encodeKey(key);
    } catch (cause) {
      throw new CacheError(
        "INVALID_VALUE",
        `the Map from batchGetter must use the keys it was given, not ${getTypeName(key)}`,
        { cause },
      );
    }
  }

  #completeWithValue(load: PendingLoad, value: unknown, options: EntryOptions): void {
    try {
      if (load.isOpen()) this.#complete(load, this.createEntry(value, options));
    } catch (error) {
      this.#fail([load], error);
    }
  }

  #complete(load: PendingLoad, { value, weight, ttl, tags }: Entry): void {
    try {
      enterCore();
      if (load.isOpen()) {
        load.call = undefined;
        if (tags !== undefined) pushStrings(tags);
        const wallTime = this.sampleClock();
        if (this.core.get().complete(load.index, createHandle(value), weight, ttl, wallTime)) load.resolve(value);
      }
      leaveCore();
    } catch {
      ensureCore();
    }
  }

  #fail(loads: PendingLoad[], error: unknown): void {
    const serialized =
      this.#options.pool === undefined ? EMPTY_ERROR : serializeError(this.resolveError(error), this.registry);
    notifyCore(() => {
      for (const load of loads.filter((load) => load.isOpen())) {
        // Under `staleIfError` the flight ends without `error`.
        load.onClose?.(error);
        if (error !== DECLINED_LOAD) load.call = undefined;
        if (error === DECLINED_LOAD) this.core.get().decline(load.index);
        else this.core.get().fail(load.index, createHandle(error), ...serialized);
      }
    });
  }

  /** Validates `options`, and copies `value` into its stored form. */
  createEntry(value: unknown, options: EntryOptions): Entry {
    const { ttl, tags } = options;
    // Ignoring the typo would store a value that no `deleteTag` finds.
    if ("tag" in options) throw createOptionError("there is no ctx.tag: set ctx.tags to an array");
    if (tags !== undefined && !Array.isArray(tags)) {
      throw createOptionError(`tags must be an array of strings, not ${getTypeName(tags)}`);
    }
    const snapshot = createSnapshot(
      value === undefined || value === null ? value : this.#valueCodec.encodeValue(value),
      this.registry,
    );
    return {
      value: snapshot.value,
      weight: snapshot.weight,
      ttl: ttl === undefined ? Number.NaN : (checkOption("ttl", ttl, ENTRY_TTL) as number),
      tags: tags && Array.from(tags.slice(0, MAX_TAGS_PASSED), (tag) => checkString(tag, "a tag")),
    };
  }

  handleEvent(type: string, encodedKey: string, error: unknown): void {
    runIgnoringErrors(() => {
      const key = this.keyCodec.decodeKey(encodedKey, KeyType.string) as string;
      this.emit(type === "evicted" ? { type, key } : { type: "refreshFailed", key, error: this.resolveError(error) });
    });
  }

  emit(event: CacheEvent<Key>): void {
    const { onEvent } = this.#options;
    if (onEvent !== undefined) runIgnoringErrors(() => onEvent(event));
  }
}
