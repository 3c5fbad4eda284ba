// The end of the core's tick, which closes its batches and starts the writes to sockets.

import { endTick, runDeferred } from "#glue";
import { platform } from "#platform";
import { scheduleMicrotask } from "../shared/microtasks.js";
import { readMonotonicClock } from "./clock.js";
import { notifyCore } from "./guard.js";

/** An extension of a tick that lasts longer suspends extensions for this multiple of its duration. */
const MAX_EXTENSION_DURATION = 3;
const EXTENSION_BACKOFF_FACTOR = 20;

let isTickScheduled = false;
let isTickEnding = false;
let tickCallbacks: (() => void)[] = [];
let nextExtensionTime = 0;
/** The first socket replaces it, so that builds without sockets omit `endOrExtendTick`. */
let tickHandler = onTickEnd;

/** Ends the core's tick once the work that is ready now has run. */
export function scheduleTick(): void {
  if (!isTickScheduled) platform.afterTick(tickHandler);
  isTickScheduled = true;
}

/** Sends the queued gets without waiting for the end of the tick. */
export function scheduleFlush(): void {
  scheduleMicrotask(() => {
    notifyCore(runDeferred);
    runTickCallbacks();
  });
}

/** Calls `callback` after the core's tick and the futures that its end wakes, which may add to the same write. */
export function runAfterTick(callback: () => void): void {
  tickHandler = endOrExtendTick;
  tickCallbacks.push(callback);
  if (!isTickEnding) scheduleTick();
}

/**
 * A tick with several sockets lasts one more turn. Timers run after `afterTick`'s callbacks, and the loads and the
 * batches that they complete would otherwise cost a second write to each socket. Where turns are slow, the backoff
 * keeps that delay rare.
 */
function endOrExtendTick(): void {
  const startTime = tickCallbacks.length > 1 ? readMonotonicClock() : -1;
  if (startTime < nextExtensionTime) {
    onTickEnd();
    return;
  }
  platform.afterTick(() => {
    const duration = readMonotonicClock() - startTime;
    if (duration > MAX_EXTENSION_DURATION) nextExtensionTime = startTime + duration * EXTENSION_BACKOFF_FACTOR;
    onTickEnd();
  });
}

function onTickEnd(): void {
  isTickScheduled = false;
  isTickEnding = true;
  notifyCore(endTick);
  scheduleMicrotask(runTickCallbacks);
}

function runTickCallbacks(): void {
  const callbacks = tickCallbacks;
  isTickEnding = false;
  tickCallbacks = [];
  for (const callback of callbacks) callback();
}
