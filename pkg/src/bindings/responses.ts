// The core's responses to peers, which may outlive their wasm instance.

import type { RawResponse } from "#glue";
import { CacheError } from "../shared/errors.js";
import type { ServiceResponse } from "../transport/types.js";
import { callCore, instance, settleOnRestart } from "./guard.js";

export function throwRestarted(): never {
  throw new CacheError("CLOSED", "the cache was restarted during the response");
}

/** After a restart, reading it throws. The peer then asks the next owner. */
export class GuardedResponse implements ServiceResponse {
  readonly #generation = instance.generation;
  readonly #response: RawResponse;

  constructor(response: RawResponse) {
    this.#response = response;
  }

  #call<T>(operation: (response: RawResponse) => T): T {
    return callCore(() => (this.#generation === instance.generation ? operation(this.#response) : throwRestarted()));
  }

  get status(): number {
    return this.#call((response) => response.status);
  }

  get contentType(): string {
    return this.#call((response) => response.contentType);
  }

  get isDone(): boolean {
    return this.#call((response) => response.isDone);
  }

  read(): Uint8Array<ArrayBuffer> | Promise<Uint8Array<ArrayBuffer>> {
    return this.#call((response) => settleOnRestart(response.read(), throwRestarted));
  }

  free(): void {
    callCore(() => this.#generation === instance.generation && this.#response.free());
  }
}
