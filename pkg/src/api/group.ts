/// <reference lib="esnext.disposable" preserve="true" />

import { platform } from "#platform";
import { callCore, ensureCore, enterCore, leaveCore } from "../bindings/guard.js";
import { getHandleValue } from "../bindings/handles.js";
import { LookupKind, RawGroup, takeLookupError } from "../bindings/instance.js";
import { copyShortArray, writeArrayKey, writeAsciiKey, writeIntegerKey, writeKey } from "../bindings/key-buffer.js";
import type { PendingLoad } from "../bindings/pending-loads.js";
import { releaseTimer, retainTimer } from "../bindings/timer.js";
import { Scope } from "../shared/constants.js";
import { CacheError, labelError } from "../shared/errors.js";
import type { ObservedLoader } from "../shared/observer.js";
import type { GroupStats, HotKeyReport, Inspection } from "../shared/reports.js";
import { getTypeName } from "../shared/type-checks.js";
import type {
  Codec,
  Delivered,
  EntryOptions,
  Frozen,
  GetOptions,
  Invalidated,
  Key,
  KeyAlias,
  Loaded,
  StoredKey,
  WaitOptions,
} from "../shared/types.js";
import { ANYTHING, checkOptions, checkSignal, createOptionError, SIGNAL } from "../shared/validation.js";
import { NATIVE_ENCODING } from "../values/codecs.js";
import { checkTags, encodeKeys, KeyType } from "../values/keys.js";
import { TypeRegistry } from "../values/registry.js";
import { Closure, callClosure } from "./closure.js";
import { GROUP_OPTIONS, type GroupOptions } from "./group-options.js";
import { type GroupPool, replaceGroup } from "./group-pool.js";
import { getHotKeys, inspectKey } from "./inspection.js";
import { deleteEntries, type InvalidationResult, setEntry } from "./invalidation.js";
import { Loader, type LoaderOptions } from "./loader.js";

/** The hits of one `getMany` share a reading of the clock, as long as no user code has run since. */
const KEYS_PER_CLOCK_READING = 64;

let processMaxBytes: number | undefined;

const GET_OPTIONS = { signal: SIGNAL, context: ANYTHING };
const GET_MANY_OPTIONS = { signal: SIGNAL };
const SET_OPTIONS = { ttl: ANYTHING, tags: ANYTHING };

/**
 * A cache that loads what it lacks, once, however many callers in however many processes ask.
 *
 * ```ts
 * const users = new Group({ getter: (id) => db.findUser(id), ttl: 60_000 });
 * await users.get("42");
 * await users.delete("42");
 * ```
 */
export class Group<
  V = unknown,
  K extends Key = string,
  const C = undefined,
  Context = unknown,
  const M = false,
  B = unknown,
> {
  /** @internal Survives minification. */
  static readonly name = "Group";
  /** It does not exist. Its mapped type makes TypeScript compare groups by their methods, so a `Group<User>` is a `Group`. */
  declare readonly "~variance"?: Partial<{ [Name in keyof NonNullable<V>]-?: never }>;
  /** The name that identifies the group between peers. */
  readonly name: string | undefined;
  readonly #loader: Loader;
  readonly #deliver: (stored: unknown) => Delivered<Loaded<V, B>, C, M>;
  readonly #pool: GroupPool | undefined;
  readonly #takesContext: boolean;
  readonly #isStore: boolean;
  #isClosed = false;
  /** Joins come in bursts and need no time, so after one the core reads the clock itself if it must. */
  #hasJoined = false;

  constructor(rawOptions: GroupOptions<V, K, C, Context, M, B>) {
    try {
      const options = checkOptions("Group", rawOptions as GroupOptions<unknown>, GROUP_OPTIONS);
      const { name, getter, batchGetter, codec, pool } = options;
      if (getter !== undefined && batchGetter !== undefined)
        throw createOptionError("getter and batchGetter are both set; expected one of them");
      if (options.replace && !name)
        throw createOptionError("replace needs a name, by which it finds the earlier group");
      const [encoding, registry] = [pool?.encoding ?? NATIVE_ENCODING, TypeRegistry.create(options.types)];
      const keyCodec = encoding.createKeyCodec(registry);
      const valueCodec = encoding.createValueCodec(
        codec as Codec<unknown> | undefined,
        registry,
        Boolean(options.mutable),
      );
      // First, because it reports a build that is in the wrong runtime.
      ensureCore();
      processMaxBytes ??= platform.getProcessMaxBytes();

      this.name = name;
      this.#deliver = valueCodec.decodeValue as (stored: unknown) => Delivered<Loaded<V, B>, C, M>;
      this.#pool = pool;
      this.#isStore = getter === callClosure;
      this.#takesContext = pool === undefined && batchGetter === undefined;

      const coreOptions = {
        ...options,
        maxBytes: options.maxBytes ?? platform.maxBytes,
        processMaxBytes,
        loadTimeout: options.loadTimeout ?? platform.loadTimeout,
        // Nodes with different codecs must exchange no values.
        version: `${options.version ?? ""}${codec ? `+${typeof codec === "string" ? codec : "codec"}` : ""}${this.#isStore ? "+store" : ""}`,
        getterKind: this.#isStore ? "closure" : getter ? "single" : batchGetter && "batch",
        listenerCount: options.onEvent && 1,
        goFormat: valueCodec.goFormat,
      };
      const createCore = (delegate: number): RawGroup => {
        if (this.#isClosed) return createClosedCore(delegate);
        return pool ? RawGroup.withPool(delegate, coreOptions, pool.core.get()) : new RawGroup(delegate, coreOptions);
      };
      this.#loader = new Loader(options as LoaderOptions, { valueCodec, keyCodec, registry }, createCore, (load) =>
        this.#recoverLoad(load),
      );
      if (options.replace) replaceGroup(this, pool);
      callCore(() => this.#loader.core.get());
      pool?.add(this, this.#loader);
    } catch (error) {
      throw labelError(error, typeof rawOptions?.name === "string" ? rawOptions.name : undefined);
    }
  }

  /** The key's value: from this node's cache, from a load in progress, from the key's owner or from the getter. */
  get(key: K, options?: GetOptions<Context>): Promise<Delivered<Loaded<V, B>, C, M>> {
    try {
      const checked = options === undefined ? options : this.#checkGetOptions(options);
      this.#loader.core.prepare();
      // Other keys have a method of their own, because V8 limits how much code it inlines.
      const length = typeof key === "string" ? writeAsciiKey(key) : -1;
      if (length < 0) return this.#encodeKeyAndGet(key, checked);
      const code = this.#lookup(length, KeyType.string, this.#sampleClock(), checked);
      if (code >= 0) return Promise.resolve(this.#deliver(getHandleValue(code)));
      return this.#handleMiss(~code, key as string, KeyType.string, this.#deliver, checked);
    } catch (error) {
      return Promise.reject(labelError(error, this.name));
    }
  }

  /** A small integer or a short array goes straight into the key buffer, and is encoded only after a miss. */
  #encodeKeyAndGet(key: K, options: GetOptions | undefined): Promise<Delivered<Loaded<V, B>, C, M>> {
    const { keyCodec } = this.#loader;
    const parts = typeof key === "object" && keyCodec.acceptsNumbers ? copyShortArray(key) : undefined;
    // Again, since an accessor of `key` may have interrupted a call into the core.
    this.#loader.core.prepare();
    const length = parts === undefined ? this.#writeIntegerKey(key) : writeArrayKey(parts);
    let encodedKey = length >= 0 ? "" : keyCodec.encodeKey(key);
    const keyType = typeof key === "string" || parts !== undefined ? KeyType.string : keyCodec.getKeyType(key);
    const code = this.#lookup(length >= 0 ? length : this.#writeKey(encodedKey), keyType, this.#sampleClock(), options);
    if (code >= 0) return Promise.resolve(this.#deliver(getHandleValue(code)));
    if (length >= 0) encodedKey = parts === undefined ? `${key}` : keyCodec.encodeKey(parts);
    return this.#handleMiss(~code, encodedKey, keyType, this.#deliver, options);
  }

  #sampleClock(): number {
    return this.#hasJoined ? Number.NaN : this.#loader.sampleClock();
  }

  #writeKey(encodedKey: string): number {
    this.#loader.core.prepare();
    return writeKey(encodedKey);
  }

  /** Returns the length of `key` in the key buffer, or -1 unless it is a small integer. */
  #writeIntegerKey(key: unknown): number {
    return typeof key === "number" && this.#loader.keyCodec.acceptsNumbers ? writeIntegerKey(key) : -1;
  }

  /**
   * Looks up the first `length` bytes of the key buffer. Returns the handle of a hit, or a negative code, which must be
   * passed to `#handleMiss` inverted.
   */
  #lookup(length: number, keyType: number, wallTime: number, options: GetOptions | undefined): number {
    const hints = this.#loader.getHints(keyType, this.#isStore && options === undefined);
    const code = this.#loader.core.enterPrepared().lookup(length, wallTime, hints);
    this.#hasJoined = false;
    if (code >= 0) leaveCore();
    return code;
  }

  /** Joins the flight that `code` names. Its leader calls the getter, and the loader then calls `complete`. */
  #handleMiss<T>(
    code: number,
    encodedKey: string,
    keyType: number,
    deliver: (stored: unknown) => T,
    options?: GetOptions,
  ): Promise<T> {
    const kind = code & 3;
    if (kind === LookupKind.Error) throw takeLookupError(code >> 2);
    const load = this.#loader.getLoad(code >> 2);
    this.#hasJoined = load.callerCount > 0;
    load.setArguments(encodedKey, keyType, options?.context);
    load.isRecovery ||= deliver === getStoredValue;
    if (kind === LookupKind.Stale) return Promise.resolve(deliver(this.#takeStaleValue(encodedKey, load)));
    let result = load.wait(deliver, options?.signal, kind === LookupKind.Lead);
    leaveCore();
    this.#loader.observer?.onMiss(load);
    if (options instanceof Closure) result = this.#retryIfDeclined(result, encodedKey, keyType, deliver, options);
    if (kind === LookupKind.Lead) this.#loader.leadLoad(load);
    return platform.requests === undefined
      ? result
      : this.#retryOnTermination(result, encodedKey, keyType, deliver, options);
  }

  #takeStaleValue(encodedKey: string, refresh: PendingLoad): unknown {
    const stored = getHandleValue(this.#loader.core.get().getStaleValue(writeKey(encodedKey)));
    // Nobody waits for a refresh, so under fake timers nothing else would time it out.
    retainTimer();
    releaseTimer();
    leaveCore();
    this.#loader.observer?.onMiss(refresh);
    return stored;
  }

  /** Gets the key again, for a caller whose flight has been lost. */
  async #repeatGet<T>(
    encodedKey: string,
    keyType: number,
    deliver: (stored: unknown) => T,
    options?: GetOptions,
  ): Promise<T> {
    checkSignal(options?.signal);
    const code = this.#lookup(this.#writeKey(encodedKey), keyType, Number.NaN, options);
    return code >= 0 ? deliver(getHandleValue(code)) : this.#handleMiss(~code, encodedKey, keyType, deliver, options);
  }

  /** Repeats the lookup for the waiters of `load`, but only once, in case the load itself causes the failure. */
  #recoverLoad(load: PendingLoad): void {
    const options = load.context === undefined ? undefined : { context: load.context };
    const result = load.isRecovery
      ? Promise.reject(new CacheError("CLOSED", "the cache was restarted twice during the load"))
      : this.#repeatGet(load.encodedKey as string, load.keyType, getStoredValue, options);
    load.abort();
    result.then(
      (stored) => load.resolve(stored),
      (error: unknown) => load.reject(error),
    );
  }

  #retryIfDeclined<T>(
    result: Promise<T>,
    encodedKey: string,
    keyType: number,
    deliver: (stored: unknown) => T,
    closure: Closure,
  ): Promise<T> {
    const repeatGet = (): Promise<T> => this.#repeatGet(encodedKey, keyType, deliver, closure);
    return result.catch((error: unknown) =>
      closure.retryIfDeclined(error, this.#loader.loadTimeout, this.name, repeatGet),
    );
  }

  #retryOnTermination<T>(
    result: Promise<T>,
    encodedKey: string,
    keyType: number,
    deliver: (stored: unknown) => T,
    options?: GetOptions,
  ): Promise<T> {
    return (
      platform.requests?.retryOnTermination(result, () => this.#repeatGet(encodedKey, keyType, deliver, options)) ??
      result
    );
  }

  #checkGetOptions(rawOptions: GetOptions<Context>): GetOptions<Context> {
    if (rawOptions instanceof Closure) return rawOptions as GetOptions<Context>;
    const options = checkOptions("get", rawOptions, GET_OPTIONS);
    if (options.context !== undefined && !this.#takesContext) {
      throw createOptionError(
        "context cannot be used with pool or batchGetter, where the getter serves other callers too",
      );
    }
    checkSignal(options.signal);
    return options;
  }

  /** The values of `keys` in order. Each key is deduplicated against all other calls. */
  async getMany(keys: readonly K[], rawOptions?: WaitOptions): Promise<Delivered<Loaded<V, B>, C, M>[]> {
    const values: unknown[] = [];
    const pending: Promise<void>[] = [];
    let wallTime = Number.NaN;
    try {
      const options = rawOptions === undefined ? rawOptions : checkOptions("getMany", rawOptions, GET_MANY_OPTIONS);
      const encodedKeys = encodeKeys(keys, this.#loader.keyCodec);
      const keyTypes = keys.map((key) => this.#loader.keyCodec.getKeyType(key));
      checkSignal(options?.signal);
      for (const encodedKey of encodedKeys) {
        const keyType = keyTypes[values.length] as number;
        // The previous key's getter or codec may have aborted the signal.
        checkSignal(options?.signal);
        if (values.length % KEYS_PER_CLOCK_READING === 0 || pending.length > 0 || this.#loader.isDeliveryUserCode) {
          wallTime = this.#loader.sampleClock();
        }
        const code = this.#lookup(this.#writeKey(encodedKey), keyType, wallTime, options);
        const index = values.push(code >= 0 ? this.#deliver(getHandleValue(code)) : undefined) - 1;
        if (code >= 0) continue;
        const storeValue = (stored: unknown): void => {
          values[index] = this.#deliver(stored);
        };
        pending.push(this.#handleMiss(~code, encodedKey, keyType, storeValue, options));
      }
    } catch (error) {
      pending.push(Promise.reject(labelError(error, this.name)));
    }
    if (pending.length > 0) await Promise.all(pending);
    return values as Delivered<Loaded<V, B>, C, M>[];
  }

  /** The key's value if this node holds it fresh. Loads nothing, and does not count as a use. */
  peek(key: KeyAlias<K>): Delivered<Loaded<V, B>, C, M> | undefined {
    try {
      this.#loader.core.prepare();
      const length = typeof key === "string" ? writeAsciiKey(key) : this.#writeIntegerKey(key);
      const encodedKey = length >= 0 ? "" : this.#loader.keyCodec.encodeKey(key);
      enterCore();
      const core = this.#loader.core.get();
      const handle = core.peek(length >= 0 ? length : writeKey(encodedKey), this.#loader.sampleClock());
      if (handle < 0) throw takeLookupError(~handle);
      leaveCore();
      return this.#deliver(getHandleValue(handle));
    } catch (error) {
      throw labelError(error, this.name);
    }
  }

  /** A `delete` that leaves the value with the key's owner. Write the origin first. */
  set(key: KeyAlias<K>, value: V | Frozen<V>, options?: EntryOptions): Promise<Invalidated> {
    return this.#write(() => {
      const encodedKey = this.#loader.keyCodec.encodeKey(key);
      const entryOptions = options === undefined ? {} : checkOptions("set", options, SET_OPTIONS);
      return setEntry(this.#loader, encodedKey, this.#loader.createEntry(value, entryOptions));
    });
  }

  /** Removes the key on every member. No get that starts after this has resolved returns an older value. */
  delete(key: KeyAlias<K>): Promise<Invalidated> {
    return this.#write(() => deleteEntries(this.#loader, Scope.key, [this.#loader.keyCodec.encodeKey(key)]));
  }

  /** Removes several keys on every member. If one is invalid, none is removed. */
  deleteMany(keys: readonly KeyAlias<K>[]): Promise<Invalidated> {
    return this.#write(() => deleteEntries(this.#loader, Scope.key, encodeKeys(keys, this.#loader.keyCodec)));
  }

  /** Removes every value that has the tag, or one of the tags, on every member. */
  deleteTag(tags: string | readonly string[]): Promise<Invalidated> {
    return this.#write(() => deleteEntries(this.#loader, Scope.tag, checkTags(tags)));
  }

  /** Removes everything in the group, on every member. */
  clear(): Promise<Invalidated>;
  clear(...args: unknown[]): Promise<Invalidated> {
    return this.#write(() => {
      if (args.length === 0) return deleteEntries(this.#loader, Scope.all, [""]);
      throw createOptionError(
        `clear takes no arguments, but got ${getTypeName(args[0])}; to remove one key, use delete`,
      );
    });
  }

  #write(start: () => InvalidationResult): Promise<Invalidated> {
    try {
      const result = Promise.resolve(start());
      return (this.#pool && this.#loader.observer?.wrapInvalidation(result)) ?? result;
    } catch (error) {
      return Promise.reject(labelError(error, this.name));
    }
  }

  /** This node's counters. */
  stats(): GroupStats {
    return callCore(() => this.#loader.core.get().stats());
  }

  /** The nodes that hold the key, in the whole cluster. Loads nothing, and does not count as a use. */
  inspect(key: KeyAlias<K>): Promise<Inspection> {
    return inspectKey(this.#loader, key).catch(this.#loader.throwError);
  }

  /** The `count` most requested keys of the last minute, in the whole cluster. */
  getHotKeys(count = 10): Promise<HotKeyReport<StoredKey<K>>> {
    return getHotKeys<StoredKey<K>>(this.#loader, count).catch(this.#loader.throwError);
  }

  /** @internal For `geecache/otel`. */
  getLoader(): ObservedLoader {
    return this.#loader;
  }

  /** Frees the memory and leaves the pool. Loads that callers wait for still answer, the rest are aborted; later calls reject. */
  close(): void {
    this.#isClosed = true;
    callCore(() => this.#loader.core.get().close());
    this.#pool?.remove(this);
  }

  /** The same as `close`, for `using`. */
  [Symbol.dispose](): void {
    this.close();
  }
}

/** The `deliver` of a recovered load, whose waiters each apply their own. */
function getStoredValue(stored: unknown): unknown {
  return stored;
}

/** Stands for a closed group in a new wasm instance. It has no pool, where another group may have its name by now. */
function createClosedCore(delegate: number): RawGroup {
  const core = new RawGroup(delegate, { getterKind: "single" });
  core.close();
  return core;
}
