// One call of a getter, for one load or for a batch: its abort signal, and its permit during nested gets.

import type { RawGroup } from "#glue";
import { type CoreObject, notifyCore } from "./guard.js";

export class GetterCall {
  #openLoadCount: number;
  #signal: AbortSignal | undefined;
  #abort: ((reason: unknown) => void) | undefined;

  constructor(loadCount: number) {
    this.#openLoadCount = loadCount;
  }

  /** Created on first use, since most getters never read it and a controller costs more than a load. */
  get signal(): AbortSignal {
    if (this.#signal === undefined) {
      const controller = new AbortController();
      const { promise, resolve } = Promise.withResolvers<[reason: unknown]>();
      // Through a promise, so that listeners run outside wasm and in the getter's request, as Workers require.
      promise.then(([reason]) => controller.abort(reason)).catch(() => {});
      this.#signal = controller.signal;
      this.#abort = (reason) => resolve([reason]);
      if (this.#openLoadCount === 0) controller.abort();
    }
    return this.#signal;
  }

  get isSignalRead(): boolean {
    return this.#signal !== undefined;
  }

  /** Aborts the signal once the result of none of the call's loads is needed. */
  abandonLoad(reason: unknown): void {
    if (--this.#openLoadCount === 0) this.#abort?.(reason);
  }
}

interface PermitHolder {
  readonly index: number;
  isOpen(): boolean;
  /** Called when the load has its permit again, or needs none any longer. */
  onResume: (() => void) | undefined;
}

/** The permit of a call in a group with `maxConcurrentLoads`. A nested get may need it, on this node or another. */
export class Permit {
  #nestedGetCount = 0;
  #resumed: Promise<void> | undefined;

  constructor(
    readonly core: CoreObject<RawGroup>,
    readonly loads: PermitHolder[],
  ) {}

  /** Lends the permit until `result` has settled. A value then waits for it. It calls the core, so `enterCore` first. */
  suspendUntil<T>(result: Promise<T>): Promise<T> {
    if (this.#nestedGetCount++ === 0) this.#suspend();
    const endNestedGet = (): void => {
      if (--this.#nestedGetCount === 0) this.#resumed ??= this.#resume();
    };
    result.then(endNestedGet, endNestedGet);
    return result.then((value) => this.#resumed?.then(() => value) ?? value);
  }

  #findOpenLoad(): PermitHolder | undefined {
    return this.loads.find((load) => load.isOpen());
  }

  #suspend(): void {
    const load = this.#findOpenLoad();
    if (load !== undefined) this.core.get().suspend(load.index);
  }

  async #resume(): Promise<void> {
    await new Promise<void>((resolve) =>
      notifyCore(() => {
        const load = this.#findOpenLoad();
        if (load === undefined) return resolve();
        load.onResume = resolve;
        this.core.get().resume(load.index);
      }),
    );
    this.#resumed = undefined;
    if (this.#nestedGetCount > 0) notifyCore(() => this.#suspend());
  }
}
