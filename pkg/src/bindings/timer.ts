// The timers behind all of the core's sleeps.

import { fireTimers as fireCoreTimers, TimerKind } from "#glue";
import { platform } from "#platform";
import { monotonicClock, watchTimer } from "./clock.js";
import { notifyCore } from "./guard.js";

/**
 * The longest delay of a timer that keeps the process alive. Such a timer is never cleared, which would cost
 * more than a load, and a script still exits promptly.
 */
const MAX_REF_DELAY = 20;
/** The longest delay that `setTimeout` accepts. */
const MAX_DELAY = 2 ** 31 - 1;
/** A timer this overdue has been lost: cleared by a test, or terminated with its request on Workers. */
const TIMER_OVERDUE_THRESHOLD = 20;

interface Timer {
  deadline: number;
  kind: TimerKind;
  /** The `setTimeout` that created it, which changes when a test installs or removes fake timers. */
  creator: unknown;
}

let timer: Timer | undefined;
let backgroundDeadline = Infinity;
let retainCount = 0;

export function fireTimers(): void {
  notifyCore(fireCoreTimers);
}

function isScheduled(deadline: number, kind: TimerKind): boolean {
  return (
    timer !== undefined &&
    timer.deadline <= deadline &&
    timer.deadline + TIMER_OVERDUE_THRESHOLD > monotonicClock.time &&
    timer.kind >= kind &&
    timer.creator === setTimeout
  );
}

/** Ensures that the core's timers are fired no later than `deadline`. */
export function scheduleTimer(deadline: number, coreKind: TimerKind): void {
  const kind = retainCount > 0 ? TimerKind.Ref : coreKind;
  if (kind === TimerKind.Background ? backgroundDeadline <= deadline : isScheduled(deadline, kind)) return;
  const { time } = monotonicClock;
  const delay = Math.min(Math.max(deadline - time, 0), kind === TimerKind.Ref ? MAX_REF_DELAY : MAX_DELAY);
  if (kind === TimerKind.Background) {
    platform.setBackgroundTimer(onBackgroundTimeout, delay);
    backgroundDeadline = time + delay;
    return;
  }
  const created: Timer = { deadline: time + delay, kind, creator: setTimeout };
  const adjustClock = watchTimer(delay);
  const onTimeout = (): void => {
    if (timer === created) timer = undefined;
    adjustClock();
    fireTimers();
  };
  platform.setTimer(onTimeout, delay, kind === TimerKind.Ref);
  timer = created;
}

function onBackgroundTimeout(): void {
  backgroundDeadline = Infinity;
  fireTimers();
}

/** Keeps the process alive for the core's timeouts, until `releaseTimer`. It calls the core, so `enterCore` first. */
export function retainTimer(): void {
  retainCount++;
  if (!isScheduled(Infinity, TimerKind.Ref)) fireCoreTimers();
}

export function releaseTimer(): void {
  retainCount--;
}
