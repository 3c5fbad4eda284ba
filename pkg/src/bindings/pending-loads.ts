// The JavaScript half of the core's flights: the promises and the getter call of each, by index.

import type { RawGroup } from "#glue";
import { platform } from "#platform";
import { getGetterState } from "../platform/async-context.js";
import type { LoadGuard, RequestHooks } from "../platform/types.js";
import { addAbortHandler } from "../shared/abort.js";
import { retainHiddenClass } from "../shared/hidden-classes.js";
import { scheduleMicrotask } from "../shared/microtasks.js";
import type { FlightTrace, LoadObserver } from "../shared/observer.js";
import { type GetterCall, Permit } from "./getter-call.js";
import { CoreObject, instance, notifyCore, type Restartable } from "./guard.js";
import { createHandle } from "./handles.js";
import { releaseTimer, retainTimer } from "./timer.js";

export class PendingLoad implements Restartable {
  readonly generation = instance.generation;
  readonly index: number;
  readonly guard: LoadGuard | undefined;
  /** The arguments of the get that started the load. A load for a peer has none. */
  encodedKey: string | undefined;
  keyType = 0;
  context: unknown;
  /** Set while the getter runs, until its result is not needed. */
  call: GetterCall | undefined;
  onResume: (() => void) | undefined;
  trace: FlightTrace | undefined;
  onClose: ((error: unknown) => void) | undefined;
  /** How many callers have joined in all. */
  callerCount = 0;
  /** Whether it replaces a load that was lost with its wasm instance. */
  isRecovery = false;
  readonly #driver: LoadDriver;
  #isClosed = false;
  #waiterCount = 0;
  #isTimerRetained = false;
  #abortReason: unknown;
  /** The first caller's promise is settled directly, which saves a microtask. */
  #first: PromiseWithResolvers<unknown> | undefined;
  #deliverFirst: ((stored: unknown) => unknown) | undefined;
  /** The promises of other callers derive from this one, since each may need its own copy of the value. */
  #shared: PromiseWithResolvers<unknown> | undefined;
  /** Removes the abort handlers of the present waiters. */
  #cleanups: (() => void)[] | undefined;

  constructor(driver: LoadDriver, index: number, requests?: RequestHooks) {
    this.index = index;
    this.#driver = driver;
    this.guard = requests?.createGuard(this.#callCore.bind(this, "cancel"));
  }

  /** Whether `index` still names this load in the core. */
  isOpen(): boolean {
    return !this.#isClosed && this.generation === instance.generation;
  }

  #callCore(method: "cancel" | "release"): void {
    notifyCore(() => this.isOpen() && this.#driver.core.get()[method](this.index));
  }

  /** Supplies the getter's arguments, unless an earlier caller has. */
  setArguments(encodedKey: string | undefined, keyType: number, context: unknown): void {
    if (this.encodedKey !== undefined) return;
    this.encodedKey = encodedKey;
    this.keyType = keyType;
    this.context = context;
  }

  /** Adds a caller, who gets the stored value through `deliver`. It calls the core, so `enterCore` first. */
  wait<T>(deliver: (stored: unknown) => T, signal: AbortSignal | undefined, isStarted: boolean): Promise<T> {
    this.callerCount++;
    // A load that has not started may be paced, which takes a timer even without a timeout.
    if (this.#waiterCount++ === 0 && (this.#driver.hasTimeout || !isStarted)) {
      this.#isTimerRetained = true;
      retainTimer();
    }
    let result: Promise<T>;
    if (this.guard !== undefined) {
      result = this.guard.wait().then(deliver, this.#driver.throwError);
    } else if (this.#first === undefined && !this.#driver.isDeliveryUserCode) {
      this.#first = Promise.withResolvers();
      this.#deliverFirst = deliver;
      result = this.#first.promise as Promise<T>;
    } else {
      this.#shared ??= Promise.withResolvers();
      result = this.#shared.promise.then(deliver, this.#driver.throwError);
    }
    const permit = this.#driver.suspendsGetters && getGetterState();
    if (permit instanceof Permit) result = permit.suspendUntil(result);
    return signal === undefined ? result : this.#rejectOnAbort(result, signal);
  }

  #rejectOnAbort<T>(result: Promise<T>, signal: AbortSignal): Promise<T> {
    const { promise, resolve, reject } = Promise.withResolvers<T>();
    const removeHandler = addAbortHandler(signal, () => {
      reject(signal.reason);
      if (--this.#waiterCount > 0) return;
      // A load that outlives many rounds of callers must not retain them all.
      this.reject(signal.reason, false);
      this.#callCore("release");
    });
    this.#cleanups ??= [];
    this.#cleanups.push(removeHandler);
    result.then(resolve, reject);
    return promise;
  }

  /** Gives `stored` to the present waiters. Unless the flight `hasEnded`, it takes new ones. */
  resolve(stored: unknown, hasEnded = true): void {
    try {
      this.#first?.resolve(this.#deliverFirst?.(stored));
    } catch (error) {
      this.#first?.reject(error);
    }
    this.#shared?.resolve(stored);
    this.guard?.resolve(stored);
    // `close` would pass the reason of an earlier caller's abort.
    if (hasEnded) this.onClose?.(undefined);
    this.#removeWaiters();
    if (hasEnded) this.close();
  }

  reject(error: unknown, hasEnded = true): void {
    // Only the first caller has no `then`, and only if resolving an error runs no user code.
    this.#first?.reject(this.#driver.resolveError(error));
    this.#shared?.reject(error);
    this.guard?.reject(error);
    this.#abortReason = error;
    this.#removeWaiters();
    if (hasEnded) this.close();
  }

  #removeWaiters(): void {
    if (this.#isTimerRetained) releaseTimer();
    this.#isTimerRetained = false;
    if (this.#cleanups !== undefined) for (const cleanup of this.#cleanups) cleanup();
    this.#waiterCount = 0;
    this.#first = this.#shared = this.#cleanups = undefined;
  }

  /** Aborts the getter's signal, if it is still running. */
  abort(): void {
    this.call?.abandonLoad(this.#abortReason);
    this.call = undefined;
  }

  close(): void {
    if (this.isOpen()) this.#driver.loads[this.index] = undefined;
    this.#isClosed = true;
    if (this.#waiterCount > 0) this.#removeWaiters();
    this.abort();
    this.onResume?.();
    this.onClose?.(this.#abortReason);
    this.guard?.close();
  }

  onRestart(): void {
    if (this.#waiterCount === 0) this.close();
    else this.#driver.recoverLoad(this);
  }
}

retainHiddenClass(new PendingLoad({} as LoadDriver, 0));

/**
 * What the core holds of a driver. It is weak, because a getter often refers to its own group, which could then never
 * be collected. Open `loads` keep the driver reachable, or their timeouts could be collected with it.
 */
export type DriverReference = WeakRef<LoadDriver> & Pick<LoadDriver, "loads">;

let isInGetter = false;

/** Runs the loads of one `RawGroup`. The core calls it through `host`. */
export abstract class LoadDriver {
  /** Whether the core times its flights out. */
  abstract readonly hasTimeout: boolean;
  /** Whether a getter that waits for one of its loads may need to lend its permit. */
  abstract readonly suspendsGetters: boolean;
  /** Whether turning a stored value into a caller's runs user code, which then needs that caller's async context. */
  abstract readonly isDeliveryUserCode: boolean;
  readonly core: CoreObject<RawGroup>;
  loads: (PendingLoad | undefined)[] = [];
  observer: LoadObserver | undefined;

  /** `createCore` takes a handle to this object. */
  constructor(createCore: (delegate: number) => RawGroup) {
    this.core = new CoreObject(() => {
      this.loads = [];
      const reference: DriverReference = Object.assign(new WeakRef(this), { loads: this.loads });
      return createCore(createHandle(reference));
    });
  }

  /** Calls user code for `load` or for all of `batch`, and passes its result to the core. */
  protected abstract callGetter(load: PendingLoad, batch: PendingLoad[] | undefined): void;

  /** Settles `load`, which has waiters, and whose flight was lost with its wasm instance. */
  abstract recoverLoad(load: PendingLoad): void;

  /** Turns what the core has rejected a load with into the error for its callers. */
  resolveError(error: unknown): unknown {
    return error;
  }

  readonly throwError = (error: unknown): never => {
    throw this.resolveError(error);
  };

  isAbortable(index: number): boolean {
    return this.loads[index]?.call?.isSignalRead ?? true;
  }

  getLoad(index: number): PendingLoad {
    this.loads[index]?.guard?.checkLiveness();
    this.loads[index] ??= new PendingLoad(this, index, platform.requests);
    return this.loads[index];
  }

  /** Calls the getter now, unless another is on the stack: a deep chain of gets would overflow it. */
  leadLoad(load: PendingLoad): void {
    try {
      if (isInGetter) this.startLoads([load]);
      else this.#enterGetter(load, undefined);
    } catch (error) {
      // Only a stack overflow gets here. It may have left the flight without a getter.
      instance.isBusy = true;
      throw error;
    }
  }

  /** Calls the getter in a microtask, for those of `loads` that are still open. */
  startLoads(loads: PendingLoad[]): void {
    const start = (): void => {
      const batch = loads.filter((load) => load.isOpen());
      if (batch[0] !== undefined) this.#enterGetter(batch[0], batch);
    };
    if (platform.requests === undefined) scheduleMicrotask(start);
    else
      platform.requests.runInScope(
        loads.map((load) => load.guard as LoadGuard),
        start,
      );
  }

  #enterGetter(load: PendingLoad, batch: PendingLoad[] | undefined): void {
    isInGetter = true;
    try {
      this.callGetter(load, batch);
    } finally {
      isInGetter = false;
    }
  }
}
