// A group that stores nothing, and whose getter is the function of each key's first caller.

import { platform } from "#platform";
import { GetterCall } from "../bindings/getter-call.js";
import { callCore, enterCore, leaveCore, notifyCore } from "../bindings/guard.js";
import { LookupKind, RawGroup, takeLookupError } from "../bindings/instance.js";
import { pushStrings, writeKey } from "../bindings/key-buffer.js";
import { LoadDriver, type PendingLoad } from "../bindings/pending-loads.js";
import { Scope, UNDEFINED_HANDLE } from "../shared/constants.js";
import { retainHiddenClass } from "../shared/hidden-classes.js";
import { scheduleMicrotask } from "../shared/microtasks.js";
import { getTypeName } from "../shared/type-checks.js";
import type { Key, WaitOptions } from "../shared/types.js";
import { checkOptions, checkSignal, createOptionError, SIGNAL } from "../shared/validation.js";
import { KeyType, NativeKeyCodec } from "../values/keys.js";
import { TypeRegistry } from "../values/registry.js";

/** The result of `SingleFlight.do`. */
export interface FlightResult<T> {
  /** What the function returned, unchanged. */
  value: T;
  /** Whether there was more than one caller. It is the same for all of them, the first included. */
  shared: boolean;
}

export type FlightFunction<T> = (ctx: { readonly signal: AbortSignal }) => T | PromiseLike<T>;

const DO_OPTIONS = { signal: SIGNAL };

class FlightContext {
  readonly #call: GetterCall;

  constructor(call: GetterCall) {
    this.#call = call;
  }

  get signal(): AbortSignal {
    return this.#call.signal;
  }
}

retainHiddenClass(new FlightContext(new GetterCall(0)));

class FlightDriver extends LoadDriver {
  readonly hasTimeout = false;
  readonly suspendsGetters = false;
  readonly isDeliveryUserCode = false;

  constructor() {
    super((delegate) => new RawGroup(delegate, { getterKind: "single", loadTimeout: Infinity }));
  }

  /** A function that is running still answers its callers, and must not run twice. */
  recoverLoad(load: PendingLoad): void {
    if (load.call === undefined) scheduleMicrotask(() => this.callGetter(load));
  }

  override isAbortable(): boolean {
    return true;
  }

  protected callGetter(load: PendingLoad): void {
    load.call = new GetterCall(1);
    let result: unknown;
    try {
      const fn = load.context as FlightFunction<unknown>;
      result = fn(new FlightContext(load.call));
    } catch (error) {
      result = Promise.reject(error);
    }
    Promise.resolve(result).then(
      (value) => this.#complete(load).resolve({ value, shared: load.callerCount > 1 }),
      (error: unknown) => this.#complete(load).reject(error),
    );
  }

  /** The result stays in JavaScript: the core is told "not found", which it does not store. */
  #complete(load: PendingLoad): PendingLoad {
    load.call = undefined;
    notifyCore(() => load.isOpen() && this.core.get().complete(load.index, UNDEFINED_HANDLE, 0, 0, Number.NaN));
    return load;
  }
}

function copyResult<T>(result: unknown): FlightResult<T> {
  return { ...(result as FlightResult<T>) };
}

/** Runs one function per key at a time, and gives its result to everyone who asked meanwhile. Nothing is cached. */
export class SingleFlight {
  /** @internal Survives minification. */
  static readonly name = "SingleFlight";
  readonly #driver = new FlightDriver();
  readonly #keyCodec = new NativeKeyCodec(TypeRegistry.create());

  /** Calls `fn`, unless a call for `key` is in progress. Its `ctx.signal` aborts once every caller has. */
  do<T>(key: Key, fn: FlightFunction<T>, options?: WaitOptions): Promise<FlightResult<T>> {
    try {
      if (typeof fn !== "function") throw createOptionError(`fn must be a function, not ${getTypeName(fn)}`);
      const signal = options === undefined ? undefined : checkOptions("do", options, DO_OPTIONS).signal;
      checkSignal(signal);
      const encodedKey = this.#keyCodec.encodeKey(key);
      enterCore();
      const code = ~this.#driver.core.get().lookup(writeKey(encodedKey), Number.NaN, 0);
      if ((code & 3) === LookupKind.Error) throw takeLookupError(code >> 2);
      const load = this.#driver.getLoad(code >> 2);
      load.setArguments(encodedKey, KeyType.string, fn);
      const result = load.wait(copyResult<T>, signal, true);
      leaveCore();
      if ((code & 3) === LookupKind.Lead) this.#driver.leadLoad(load);
      return platform.requests?.retryOnTermination(result, () => this.do(key, fn, options)) ?? result;
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** Makes the next call for `key` start a new flight. A call in progress still answers its callers. */
  forget(key: Key): void {
    const encodedKey = this.#keyCodec.encodeKey(key);
    callCore(() => {
      const core = this.#driver.core.get();
      pushStrings([encodedKey]);
      core.delete(Scope.key);
    });
  }
}
