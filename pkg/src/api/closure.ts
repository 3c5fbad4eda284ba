// The getter that one caller of a store brings along.

import { platform } from "#platform";
import { readMonotonicClock } from "../bindings/clock.js";
import { addAbortHandler } from "../shared/abort.js";
import { CacheError, DECLINED_LOAD, formatMessage, labelError } from "../shared/errors.js";
import { retainHiddenClass } from "../shared/hidden-classes.js";
import type { EntryOptions, LoadContext, WaitOptions } from "../shared/types.js";

type Getter = (key: never, ctx: LoadContext) => unknown;
type StartClosure = (key: unknown, ctx: LoadContext) => Promise<unknown>;

/** It serves as the options of a get. */
export class Closure {
  signal: AbortSignal | undefined;
  readonly #getter: Getter;
  readonly #options: EntryOptions | undefined;
  /** The time of its first miss. */
  #startTime: number | undefined;
  #hasTimer = false;

  constructor(getter: Getter, options?: EntryOptions & WaitOptions) {
    this.signal = options?.signal;
    this.#getter = getter;
    this.#options = options;
  }

  /** Read on a miss. The promise binds the getter to the caller's async context. */
  get context(): StartClosure {
    this.#startTime ??= readMonotonicClock();
    const { promise, resolve } = Promise.withResolvers<[unknown, LoadContext]>();
    const result = promise.then(([key, ctx]) => this.#callGetter(key as never, ctx));
    return (key, ctx) => {
      resolve([key, ctx]);
      return result;
    };
  }

  /** The getter may use resources that end with its caller, so an abort abandons it. */
  #callGetter(key: never, ctx: LoadContext): unknown {
    const { signal } = this;
    if (signal?.aborted) throw DECLINED_LOAD;
    Object.assign(ctx, { ttl: this.#options?.ttl, tags: this.#options?.tags, context: undefined });
    if (signal === undefined) return this.#getter(key, ctx);
    return new Promise((resolve, reject) => {
      const removeHandler = addAbortHandler(signal, () => reject(DECLINED_LOAD));
      Promise.try(this.#getter, key, ctx).then(resolve, reject).finally(removeHandler);
    });
  }

  /** Takes over from a closure that is abandoned, within the rest of `loadTimeout`. Rethrows any other `error`. */
  retryIfDeclined<T>(
    error: unknown,
    loadTimeout: number,
    groupName: string | undefined,
    repeatGet: () => Promise<T>,
  ): Promise<T> {
    if (!(error instanceof CacheError && (error.code as string) === "DECLINED")) throw error;
    const delay = (this.#startTime ?? 0) + loadTimeout - readMonotonicClock();
    if (!this.#hasTimer && delay < 2 ** 31) {
      const controller = new AbortController();
      const timeoutError = labelError(new CacheError("LOAD_TIMEOUT", formatMessage("LOAD_TIMEOUT", "", [])), groupName);
      platform.setTimer(() => controller.abort(timeoutError), Math.max(delay, 0), false);
      this.signal = this.signal === undefined ? controller.signal : AbortSignal.any([this.signal, controller.signal]);
      this.#hasTimer = true;
    }
    return repeatGet();
  }
}

retainHiddenClass(new Closure(callClosure));

/** The getter of a store's group. */
export function callClosure(key: unknown, ctx: LoadContext): Promise<unknown> {
  if (ctx.context === undefined) throw DECLINED_LOAD;
  return (ctx.context as StartClosure)(key, ctx);
}
