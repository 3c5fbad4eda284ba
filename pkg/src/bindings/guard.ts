// Detects a call into the core that never returned: a trap, a stack overflow, or a terminated request on Workers.
// Such a call may leave a lock held or a table half updated, so the next call replaces the wasm instance.

import { MAX_MESSAGE_BYTES } from "../shared/constants.js";
import { CacheError } from "../shared/errors.js";

export const instance = {
  /** Counts the wasm instances so far. An object or an index of an earlier one must not reach the core. */
  generation: 0,
  /** True during a call, after an interrupted one, and before the first instance exists. */
  isBusy: true,
  /** The core's limit on a request or a frame, which depends on the platform. */
  maxMessageBytes: MAX_MESSAGE_BYTES,
  /** Creates the next instance. `instance.ts` supplies it. */
  restart: (): void => {},
};

/** Work that is lost with its instance. */
export interface Restartable {
  readonly generation: number;
  /** Called in a microtask after that instance has been replaced. */
  onRestart(): void;
}

export const pendingPromises = new Set<Restartable>();

/** Makes sure that there is an intact instance. It must not be called between `enterCore` and `leaveCore`. */
export function ensureCore(): void {
  if (!instance.isBusy) return;
  instance.restart();
  instance.isBusy = false;
}

/** Starts a sequence of calls and bookkeeping that must complete as a whole. It runs no user code. */
export function enterCore(): void {
  ensureCore();
  instance.isBusy = true;
}

export function leaveCore(): void {
  instance.isBusy = false;
}

/** Runs `operation` between `enterCore` and `leaveCore`. */
export function callCore<T>(operation: () => T): T {
  enterCore();
  try {
    const result = operation();
    leaveCore();
    return result;
  } catch (error) {
    // The core throws these after it has returned.
    if (error instanceof CacheError) leaveCore();
    throw error;
  }
}

/** `callCore` for callbacks of the event loop, which have no caller to throw to. */
export function notifyCore(operation: () => unknown): void {
  try {
    callCore(operation);
  } catch {
    ensureCore();
  }
}

/** Returns the core's `result`. If that is a promise whose instance is replaced, the result of `fallback` settles it. */
export function settleOnRestart<T>(result: T | Promise<T>, fallback: () => T | Promise<T>): T | Promise<T> {
  if (!(result instanceof Promise)) return result;
  const { promise, resolve, reject } = Promise.withResolvers<T>();
  const pending: Restartable = { generation: instance.generation, onRestart: () => resolve(Promise.try(fallback)) };
  pendingPromises.add(pending);
  result.then(resolve, reject).then(() => pendingPromises.delete(pending));
  return promise;
}

/** An object of the core that is created again, on first use, in each new instance. */
export class CoreObject<T> {
  #generation = 0;
  #value: T | undefined;

  constructor(
    readonly create: () => T,
    /** Runs after each creation, and may call `get`. */
    readonly initialize?: (value: T) => void,
  ) {}

  /** Must be called between `enterCore` and `leaveCore`. */
  get(): T {
    if (this.#generation !== instance.generation) this.#replace();
    return this.#value as T;
  }

  /** Creates the object if need be. That uses the key buffer, so this must precede writing a key outside `enterCore`. */
  prepare(): void {
    if (instance.isBusy || this.#generation !== instance.generation) callCore(() => this.get());
  }

  /** `enterCore` and `get`, after a `prepare` with no user code since. */
  enterPrepared(): T {
    instance.isBusy = true;
    return this.#value as T;
  }

  #replace(): void {
    this.#generation = instance.generation;
    this.#value = this.create();
    this.initialize?.(this.#value);
  }
}
