// A request that is terminated, for exceeding its CPU limit or by an object's `abort`, loses its queued microtasks.
// The core schedules its tick and its queue of futures once, so losing either would stop it permanently.

import { afterMicrotasks } from "../scheduling.js";

const pendingCallbacks = new Set<() => void>();

/** Returns the function to schedule instead of `callback`. It calls `callback` the first time only. */
export function registerRecoverable(callback: () => void): () => void {
  const callOnce = (): void => {
    if (pendingCallbacks.delete(callOnce)) callback();
  };
  pendingCallbacks.add(callOnce);
  return callOnce;
}

/** Schedules every callback that has not run yet again. That is harmless if it was not lost. */
export function reschedulePending(): void {
  for (const callOnce of pendingCallbacks) afterMicrotasks(callOnce);
}
