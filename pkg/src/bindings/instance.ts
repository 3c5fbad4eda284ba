// Creates the wasm instance on first use, so that importing the package costs nothing, and again after a failure.

import { __wbg_reset_state, initSync, install, scaleLimits } from "#glue";
import { platform } from "#platform";
import { sockets } from "#sockets";
import { scheduleMicrotask } from "../shared/microtasks.js";
import { instance, leaveCore, pendingPromises } from "./guard.js";
import { getHandleValue, releaseHandle, resetHandles, takeRetiredValues } from "./handles.js";
import { host } from "./host.js";
import { initKeyBuffer } from "./key-buffer.js";
import type { DriverReference } from "./pending-loads.js";
import { abortAllRequests } from "./requests.js";
import { fireTimers } from "./timer.js";

export { LookupKind, RawGroup, RawPool } from "#glue";

let isCompiled = false;
let isRecoveryScheduled = false;

/** The stack may be nearly full here, so it can be interrupted itself, and is safe to repeat from any point. */
instance.restart = (): void => {
  instance.generation++;
  if (isCompiled) {
    if (!isRecoveryScheduled) scheduleMicrotask(restartPendingWork);
    isRecoveryScheduled = true;
    resetHandles();
    abortAllRequests();
    sockets?.closeAll();
    __wbg_reset_state();
  }
  // Once there is an instance, this only returns its exports.
  const { memory } = initSync({ module: isCompiled ? new ArrayBuffer(0) : platform.loadWasm() });
  isCompiled = true;
  install({ ...host, ...sockets?.host });
  instance.maxMessageBytes = scaleLimits(platform.limitDivisor ?? 1);
  initKeyBuffer(memory);
  platform.requests?.setTimerCallback(fireTimers);
};

/** Returns the error of a lookup of kind `Error`, and leaves the core. */
export function takeLookupError(handle: number): unknown {
  const error = getHandleValue(handle);
  releaseHandle(handle);
  leaveCore();
  return error;
}

function restartPendingWork(): void {
  isRecoveryScheduled = false;
  console.warn(
    "geecache: a call into the cache was interrupted by a stack overflow or a trap; its entries were dropped",
  );
  const references = takeRetiredValues().filter((value) => value instanceof WeakRef) as DriverReference[];
  for (const work of [...references.flatMap(({ loads }) => loads), ...pendingPromises]) {
    if (work === undefined || work.generation === instance.generation) continue;
    pendingPromises.delete(work);
    work.onRestart();
  }
}
