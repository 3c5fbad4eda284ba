import { MAX_BYTES } from "../platform/memory.js";
import { isPlainObject } from "../shared/type-checks.js";
import type {
  Batch,
  BatchContext,
  CacheEvent,
  Class,
  CustomCodec,
  Duration,
  LoadContext,
  Numeric,
  Size,
  TypeOptions,
} from "../shared/types.js";
import { createSizeValidator, DURATION } from "../shared/units.js";
import { BOOLEAN, COUNT, FUNCTION, parseNumber, STRING, type Validator } from "../shared/validation.js";
import { GroupPool } from "./group-pool.js";

/** A `Codec`, from which `C` is inferred: its name, or the names of its methods, which are known before their types. */
type CodecOption<V, C> =
  "text" | (C & ("bytes" | "json")) | (CustomCodec<NonNullable<V>> & Record<C & string, unknown>);

/** The options of a `Group`. */
export interface GroupOptions<V, K = string, C = undefined, Context = unknown, M = false, B = unknown> {
  /** Identifies the group between peers. Required with `pool`. */
  name?: string | undefined;
  /** Loads one value; `undefined` means not found. The key alone must determine it, as any member may run this. */
  getter?: ((key: K, ctx: LoadContext<Context>) => V | PromiseLike<V>) | undefined;
  /** Instead of `getter`: loads this node's misses of one tick. A key left out is not found. */
  batchGetter?:
    | ((keys: K[], ctx: BatchContext<K>) => Batch<NoInfer<K>, V, B> | PromiseLike<Batch<NoInfer<K>, V, B>>)
    | undefined;
  /** The most keys that `batchGetter` is given at once. Default: 1,000. */
  maxBatchSize?: Numeric | undefined;
  /** This node's budget for keys, values, hot copies and bookkeeping. Default: 64 MiB, or 16 MiB on Workers. */
  maxBytes?: Size | undefined;
  /** How long a value is fresh, from the getter's return. May be `Infinity`. Default: 5 minutes. */
  ttl?: Duration | undefined;
  /** Shortens each TTL by up to this share. Default: 0.1. */
  jitter?: Numeric | undefined;
  /** How long `undefined` and `null` are kept. Unset, `undefined` is not kept and `null` is an ordinary value. */
  notFoundTtl?: Duration | undefined;
  /** How long after expiry the old value is given at once while one refresh runs. Default: 0. */
  staleWhileRevalidate?: Duration | undefined;
  /** How long after expiry the old value is the fallback for a failed load. Default: 0. */
  staleIfError?: Duration | undefined;
  /** How long a get waits, queueing and peers included. Default: 30 s, or 25 s on Workers. */
  loadTimeout?: Duration | undefined;
  /** Getter calls that may run at once on this node. The rest queue. Default: no limit. */
  maxConcurrentLoads?: Numeric | undefined;
  /** The longest life of a local copy of another node's key. Default: that of the value on members, 0 on clients. */
  hotCopyTtl?: Duration | undefined;
  /** Values pass only between equal versions. Invalidations reach all. */
  version?: string | number | undefined;
  /** The classes of keys, values and errors, by a name that is the same on every node. */
  types?: Readonly<Record<string, Class | TypeOptions>> | undefined;
  /** Gives each caller its own copy of a value, instead of a shared, read-only one. */
  mutable?: (M & boolean) | undefined;
  /** Closes the group of this `name` that an earlier evaluation of the module has left in this process. */
  replace?: boolean | undefined;
  /** For values that other languages read, or that have a serialization of their own. */
  codec?: CodecOption<NoInfer<V>, C> | undefined;
  /** The `PeerPool` to share the cache with. */
  pool?: GroupPool | undefined;
  /** Receives evictions, and failures that no caller sees. What it throws is ignored. */
  onEvent?: ((event: CacheEvent<NoInfer<K>>) => unknown) | undefined;
}

function isCodec(value: unknown): boolean {
  const { encode, decode } = Object(value);
  return (
    ["bytes", "text", "json"].includes(value as string) ||
    (typeof encode === "function" && typeof decode === "function")
  );
}

/** @internal */
export const GROUP_OPTIONS: Record<keyof GroupOptions<unknown>, Validator> = {
  name: STRING,
  getter: FUNCTION,
  batchGetter: FUNCTION,
  maxBatchSize: COUNT,
  maxBytes: createSizeValidator(MAX_BYTES / 2 ** 30),
  ttl: DURATION,
  jitter: ["a number from 0 to 1", (value) => typeof value === "number", parseNumber],
  notFoundTtl: DURATION,
  staleWhileRevalidate: DURATION,
  staleIfError: DURATION,
  loadTimeout: DURATION,
  maxConcurrentLoads: COUNT,
  hotCopyTtl: DURATION,
  version: ["a string or a number", (value) => STRING[1](value) || Number.isFinite(value)],
  types: ["an object of classes by name", isPlainObject],
  mutable: BOOLEAN,
  replace: BOOLEAN,
  codec: ['"bytes", "text", "json" or { encode, decode }', isCodec],
  pool: ["a PeerPool", (value) => value instanceof GroupPool],
  onEvent: FUNCTION,
};
