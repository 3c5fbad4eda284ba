import { type Duration, type Numeric, PeerPool, type PoolOptions } from "geecache";
import { MAX_PEERS } from "../shared/constants.js";
import { getTypeName } from "../shared/type-checks.js";
import {
  ANYTHING,
  checkOptions,
  createOptionError,
  createRangeValidator,
  STRING,
  type Validator,
} from "../shared/validation.js";

/** The methods of a Durable Object namespace binding that `clientPool` uses. */
export interface OwnerNamespace {
  idFromName(name: string): unknown;
  get(id: never, options?: never): unknown;
}

export interface ClientPoolOptions extends Pick<PoolOptions, "onEvent"> {
  /** How many objects share the keys. Every Worker that uses the namespace must give the same number. Default 8. */
  shards?: Numeric | undefined;
  /** Where the objects are first created, such as `"weur"`. By default, near their first caller. */
  locationHint?: string | undefined;
  /** How long an object may send no data before a request fails. Default 5 s, to allow for a distant cold start. */
  peerTimeout?: Duration | undefined;
}

const CLIENT_OPTIONS: Record<keyof ClientPoolOptions, Validator> = {
  shards: createRangeValidator(1, MAX_PEERS),
  locationHint: STRING,
  peerTimeout: ANYTHING,
  onEvent: ANYTHING,
};

/**
 * A pool whose members are the Durable Objects of a namespace, whose class extends `CacheOwner`.
 *
 * ```ts
 * const users = new Group({ name: "users", pool: clientPool(env.CACHE) });
 * ```
 */
export function clientPool(namespace: OwnerNamespace, options: ClientPoolOptions = {}): PeerPool {
  if (typeof namespace?.idFromName !== "function") {
    throw createOptionError(`clientPool needs a Durable Object namespace binding, not ${getTypeName(namespace)}`);
  }
  const {
    shards = 8,
    locationHint,
    peerTimeout = 5_000,
    onEvent,
  } = checkOptions("clientPool", options, CLIENT_OPTIONS);
  return new PeerPool({
    peers: Array.from({ length: shards }, (_, shard) => `http://geecache-${shard}`),
    protocol: "sharded" as never,
    secret: false,
    peerTimeout,
    onEvent,
    // A stub is valid only in the request that created it, so it is not cached.
    fetch(url, init) {
      const id = namespace.idFromName(new URL(url).hostname);
      const stub = namespace.get(id as never, { locationHint } as never) as Pick<typeof globalThis, "fetch">;
      return stub.fetch(url, init);
    },
  });
}
