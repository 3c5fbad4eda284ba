// The JavaScript objects that Rust calls back for a group, a pool or a SingleFlight.

import type { Transport } from "../transport/types.js";
import type { TypeRegistry } from "../values/registry.js";
import { getHandleValue } from "./handles.js";

export interface Delegate {
  handleEvent?(type: string, subject: string, detail: unknown): void;
  transport?: Transport;
  registry?: TypeRegistry;
}

/**
 * Returns `undefined` for a group that has been garbage collected. The handle of a pool is strong, since a pool retries
 * invalidations after the app has dropped it.
 */
export function getDelegate<T extends object = Delegate>(handle: number): T | undefined {
  const value = getHandleValue(handle) as T | WeakRef<T>;
  return value instanceof WeakRef ? value.deref() : value;
}
