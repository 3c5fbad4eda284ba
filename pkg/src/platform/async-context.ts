// Runs getters outside every `AsyncLocalStorage` context of the app, on runtimes that have them.

import type { AsyncLocalStorage, AsyncResource } from "node:async_hooks";

type AsyncHooks = typeof import("node:async_hooks");

let rootScope: AsyncResource | undefined;
let getterStorage: AsyncLocalStorage<unknown> | undefined;
let hasGetterState = false;

/** Called when the package is loaded, which is normally outside any request. */
export function initRootContext(asyncHooks: AsyncHooks | undefined): void {
  if (asyncHooks === undefined) return;
  rootScope = new asyncHooks.AsyncResource("geecache");
  getterStorage = new asyncHooks.AsyncLocalStorage();
  // The package may be loaded lazily, inside a request. Node has no API for an empty context, but keeps the
  // captured one in a symbol-keyed field, beside numeric ids.
  for (const symbol of Object.getOwnPropertySymbols(rootScope)) {
    if (typeof Reflect.get(rootScope, symbol) !== "number") Reflect.set(rootScope, symbol, undefined);
  }
  // On Workers the module may arrive after the first groups.
  if (hasGetterState) markRootContext();
}

/** From now on, `getGetterState` returns `true` in a getter that has no state of its own. Until then it costs nothing. */
export function trackGetters(): void {
  if (!hasGetterState) markRootContext();
  hasGetterState = true;
}

function markRootContext(): void {
  if (rootScope === undefined) return;
  const Scope = rootScope.constructor as typeof AsyncResource;
  rootScope.runInAsyncScope(runWithState, undefined, true, () => {
    rootScope = new Scope("geecache");
  });
}

/** Calls `method`. Within it, and whatever it starts, `getGetterState` returns `state`. */
export function runInRootContext<This, T>(
  method: (this: This, argument: T) => unknown,
  self: This,
  argument: T,
  state: unknown,
): void {
  if (rootScope === undefined) {
    method.call(self, argument);
  } else if (state === undefined) {
    rootScope.runInAsyncScope(method, self, argument);
  } else {
    rootScope.runInAsyncScope(runWithState, undefined, state, method.bind(self, argument));
  }
}

function runWithState(state: unknown, callback: () => unknown): void {
  getterStorage?.run(state, callback);
}

export function getGetterState(): unknown {
  return hasGetterState ? getterStorage?.getStore() : undefined;
}

initRootContext(globalThis.process?.getBuiltinModule?.("node:async_hooks"));
