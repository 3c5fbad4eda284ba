// When the request that runs a flight is terminated, a live request cancels the flight. That frees its key and
// its permit, and each of its callers repeats its lookup.

import type { LoadGuard } from "../types.js";
import { type PendingWork, RequestScope } from "./request-scope.js";

/** The rejection of a cancelled flight's callers. */
const TERMINATED = Symbol("terminated");

interface Waiter extends PromiseWithResolvers<unknown>, PendingWork {
  scope: RequestScope;
}

export class ScopedLoad implements LoadGuard, PendingWork {
  readonly #waiters: Waiter[] = [];
  #scope = RequestScope.getCurrent();

  constructor(readonly onScopeTerminated: () => void) {
    this.#scope.addWork(this);
  }

  static runInScope(guards: LoadGuard[], callback: () => void): void {
    const scope = (guards[0] as ScopedLoad).#scope;
    for (const guard of guards as ScopedLoad[]) {
      if (guard.#scope === scope) continue;
      scope.addWork(guard);
      guard.#scope.removeWork(guard);
      guard.#scope = scope;
    }
    scope.enqueue(callback);
  }

  wait(): Promise<unknown> {
    const waiter: Waiter = { ...Promise.withResolvers(), scope: RequestScope.getCurrent() };
    waiter.scope.hasCaller = true;
    waiter.scope.addWork(waiter);
    this.#waiters.push(waiter);
    return waiter.promise;
  }

  resolve(value: unknown): void {
    this.#settleWaiters((waiter) => waiter.resolve(value));
  }

  reject(error: unknown): void {
    this.#settleWaiters((waiter) => waiter.reject(error));
  }

  #settleWaiters(settle: (waiter: Waiter) => void): void {
    for (const waiter of this.#waiters.splice(0)) {
      settle(waiter);
      waiter.scope.removeWork(waiter);
    }
  }

  close(): void {
    this.reject(TERMINATED);
    this.#scope.removeWork(this);
  }

  checkLiveness(): void {
    RequestScope.scheduleLivenessCheck();
  }
}

export function retryOnTermination<T>(result: Promise<T>, retry: () => Promise<T>): Promise<T> {
  // A flight whose request was terminated long ago has used up its timeout before this caller arrived.
  const { hadOverdueScopes } = RequestScope.getCurrent();
  return result.catch((error: unknown) => {
    const isTimeout = (error as { code?: unknown } | undefined)?.code === "LOAD_TIMEOUT";
    if (error === TERMINATED || (isTimeout && hadOverdueScopes)) return retry();
    throw error;
  });
}

export function keepAliveUntil<T>(promise: Promise<T>): Promise<T> {
  const [scope, work] = [RequestScope.getCurrent(), {}];
  scope.hasCaller = true;
  scope.addWork(work);
  return promise.finally(() => scope.removeWork(work));
}
