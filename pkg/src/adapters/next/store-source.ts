import { Store } from "geecache";
import { getTypeName } from "../../shared/type-checks.js";
import { createOptionError } from "../../shared/validation.js";

// biome-ignore lint/suspicious/noExplicitAny: the handlers store values of several types.
export type AnyStore = Store<any>;

/** A `Store`, or a function that returns one. The function is not called in `next build` or `next dev`. */
export type StoreSource = AnyStore | PromiseLike<AnyStore> | (() => AnyStore | PromiseLike<AnyStore>);

let localStore: AnyStore | undefined;

/** Whether this process is `next build` or `next dev`, which have no cluster and no finished build. */
export function isLocalPhase(): boolean {
  return process.env.NEXT_PHASE === "phase-production-build" || process.env.NODE_ENV === "development";
}

export async function resolveStore(source: StoreSource): Promise<AnyStore> {
  if (isLocalPhase()) {
    localStore ??= new Store({});
    return localStore;
  }
  const store = await (typeof source === "function" ? source() : source);
  // Not `instanceof`: each of Next's bundles may have its own `Store` class.
  if (typeof store?.getOrLoad !== "function") {
    throw createOptionError(`store must be a Store or a function that returns one, not ${getTypeName(store)}`);
  }
  return store;
}

/** Returns a function that shares the first result of `initialize`, and calls it again after a rejection. */
export function initializeLazily<Args extends unknown[], T>(
  initialize: (...args: Args) => Promise<T>,
): (...args: Args) => Promise<T> {
  let result: Promise<T> | undefined;
  return (...args) => {
    result ??= initialize(...args).catch((error: unknown) => {
      result = undefined;
      throw error;
    });
    return result;
  };
}
