// The two clocks that the core reads: the wall clock, and a monotonic one that follows a test's fake timers.

import { platform } from "#platform";

const original = { now: Date.now, setTimeout, performance };
const isOriginalNative = String(original.now).includes("[native code]");
/** A real timer can fire this much before the monotonic clock reaches its deadline. */
const TIMER_TOLERANCE = 2;
const WALL_CLOCK_TOLERANCE = 250;
let hasFakeTimerFired = false;

/** `source` is the fake clock that the monotonic clock follows, if any. */
export const monotonicClock = { time: 0, offset: 0, source: undefined as unknown };

export function readWallClock(): number {
  return platform.requests?.readClock() ?? Date.now();
}

function isClockNative(): boolean {
  return isOriginalNative && Date.now === original.now && setTimeout === original.setTimeout;
}

/** Unlike fake timers, a wrapper of `Date.now` or `setTimeout` that instrumentation has installed keeps real time. */
export function isClockReal(): boolean {
  if (isClockNative()) return true;
  const realTime = isOriginalNative ? original.now() : original.performance.timeOrigin + original.performance.now();
  return (
    !hasFakeTimerFired && findFakeClock() !== performance && Math.abs(Date.now() - realTime) < WALL_CLOCK_TOLERANCE
  );
}

/** The wall time, or NaN if a mock may have stopped it, in which case it does not show whether time has passed. */
export function sampleWallClock(): number {
  return isClockNative() ? readWallClock() : Number.NaN;
}

/** With fake timers, their `performance`, or their `Date` if they have none. With `Date` alone replaced, time is real. */
function findFakeClock(): unknown {
  if (setTimeout === original.setTimeout) return undefined;
  if (performance !== original.performance) return performance;
  return Date.now === original.now ? undefined : Date.now;
}

export function readMonotonicClock(): number {
  const source = findFakeClock();
  const isWallClock = source === Date.now || platform.requests !== undefined;
  const reading = isWallClock ? readWallClock() : Math.floor(((source ?? original.performance) as Performance).now());
  if (source !== monotonicClock.source || reading + monotonicClock.offset < monotonicClock.time) {
    monotonicClock.source = source;
    monotonicClock.offset = monotonicClock.time - reading;
  }
  monotonicClock.time = reading + monotonicClock.offset;
  return monotonicClock.time;
}

/**
 * Returns the function to call when a timer of `delay` fires. A timer that is early by the real clock is fake, and
 * advances the monotonic clock.
 */
export function watchTimer(delay: number): () => void {
  const [startTime, startWallTime, startSource] = [monotonicClock.time, Date.now(), monotonicClock.source];
  return () => {
    const elapsed = readMonotonicClock() - startTime;
    if ((startSource ?? monotonicClock.source) !== undefined || elapsed >= delay - TIMER_TOLERANCE) return;
    monotonicClock.offset += Math.max(delay, Date.now() - startWallTime) - elapsed;
    hasFakeTimerFired ||= setTimeout !== original.setTimeout;
  };
}
