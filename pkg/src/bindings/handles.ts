// The JavaScript values that Rust references by index.

import { NULL_HANDLE, UNDEFINED_HANDLE } from "../shared/constants.js";

/** A free slot holds the index of the next free slot. */
let slots: unknown[] = [undefined, null];
/** The tables of earlier wasm instances, until their pending loads have been recovered. */
const retiredTables: unknown[][] = [];
let firstFree = UNDEFINED_HANDLE;

/** Returns a handle to `value`. It must be passed to Rust, which releases it. */
export function createHandle(value: unknown): number {
  if (value === undefined) return UNDEFINED_HANDLE;
  if (value === null) return NULL_HANDLE;
  if (firstFree === UNDEFINED_HANDLE) return slots.push(value) - 1;
  const handle = firstFree;
  firstFree = slots[handle] as number;
  slots[handle] = value;
  return handle;
}

export function getHandleValue(handle: number): unknown {
  return slots[handle];
}

export function releaseHandle(handle: number): void {
  slots[handle] = firstFree;
  firstFree = handle;
}

/** Invalidates every handle, for a new wasm instance. */
export function resetHandles(): void {
  retiredTables.push(slots);
  slots = [undefined, null];
  firstFree = UNDEFINED_HANDLE;
}

export function takeRetiredValues(): unknown[] {
  return retiredTables.splice(0).flat();
}
