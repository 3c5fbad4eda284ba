// On Workers, a request's timers, I/O and pending promises are terminated with it, without notice, while module
// state lives on. A request with pending work therefore extends its life with `waitUntil` and sends heartbeats,
// which fire the core's timers and show other requests that it is alive.

import { waitUntil } from "cloudflare:workers";
import { scheduleMicrotask } from "../../shared/microtasks.js";
import { afterMicrotasks } from "../scheduling.js";
import { reschedulePending } from "./recoverable-callbacks.js";

const HEARTBEAT_INTERVAL = 100;
/** Counted in the heartbeats of other requests, since after a pause of the isolate every request is overdue. */
const MAX_MISSED_HEARTBEATS = 10;
const OVERDUE_THRESHOLD = HEARTBEAT_INTERVAL * MAX_MISSED_HEARTBEATS;

/** Captured at load, so that a test's fake timers neither stop the heartbeats nor make them look late. */
const { setInterval, clearInterval, setTimeout } = globalThis;
const { now } = Date;

/** Oldest first. */
const scopes = new Set<RequestScope>();
/** The work of the synchronous calls and microtasks that created a scope. */
const BURST: PendingWork = {};
let currentScope: RequestScope | undefined;
let lastHeartbeatCount = 0;
let lastLivenessCheck = 0;
let fireTimers = (): void => {};

export function setTimerCallback(callback: () => void): void {
  fireTimers = callback;
}

/** Returns the result of `operation`, or `undefined` at global scope, where timers and I/O throw. */
export function runInRequest<T>(operation: () => T): T | undefined {
  try {
    return operation();
  } catch {
    return undefined;
  }
}

/** Something that keeps a request alive. */
export interface PendingWork {
  /** Called in a live request if the request of this work is terminated. */
  onScopeTerminated?(): void;
}

export class RequestScope {
  /** Whether the app itself is waiting in this request. */
  hasCaller = false;
  /** Whether a request may have been terminated while no other was running to detect it. */
  readonly hadOverdueScopes = RequestScope.#isAnyOverdue();
  readonly #work = new Set<PendingWork>();
  readonly #queuedCallbacks: (() => void)[] = [];
  #wakeQueue: (() => void) | undefined;
  #lastHeartbeat = now();
  #missedHeartbeats = 0;
  #isBurstActive = false;

  /**
   * Workers do not expose the current request, but no other can run while microtasks are queued. A burst of
   * calls therefore shares a scope, and with it one of the request's limited timers.
   */
  static getCurrent(): RequestScope {
    // If time has passed, the burst may have been terminated before it could end.
    if (currentScope === undefined || currentScope.#lastHeartbeat !== now()) currentScope = new RequestScope();
    else currentScope.#isBurstActive = true;
    return currentScope;
  }

  /** The newest request in which the app is waiting, which has the most time and subrequests left. */
  static findLatestCaller(): RequestScope | undefined {
    return [...scopes].findLast((scope) => scope.hasCaller && scope.#missedHeartbeats <= 2);
  }

  /**
   * Short requests send no heartbeats. If a scope is overdue, keeps this request alive for 2 s to detect its
   * termination. Runs at most once per second.
   */
  static scheduleLivenessCheck(): void {
    if (scopes.size === 0 || now() < lastLivenessCheck + OVERDUE_THRESHOLD) return;
    lastLivenessCheck = now();
    if (!RequestScope.#isAnyOverdue()) return;
    const [scope, work] = [RequestScope.getCurrent(), {}];
    scope.addWork(work);
    setTimeout(() => scope.removeWork(work), 2 * OVERDUE_THRESHOLD);
  }

  static #isAnyOverdue(): boolean {
    const threshold = now() - OVERDUE_THRESHOLD;
    return scopes.values().some((scope) => scope.#lastHeartbeat < threshold);
  }

  private constructor() {
    this.addWork(BURST);
    afterMicrotasks(() => this.#endBurst());
    reschedulePending();
    const timer = runInRequest(() => setInterval(() => this.#sendHeartbeat(), HEARTBEAT_INTERVAL));
    const ended = this.#runQueue();
    if (timer === undefined) return;
    scopes.add(this);
    waitUntil(ended.then(() => clearInterval(timer)));
    // The timer of an earlier request may have been terminated with it.
    scheduleMicrotask(fireTimers);
  }

  #endBurst(): void {
    if (this.#isBurstActive) {
      this.#isBurstActive = false;
      afterMicrotasks(() => this.#endBurst());
    } else {
      if (currentScope === this) currentScope = undefined;
      this.removeWork(BURST);
    }
  }

  addWork(work: PendingWork): void {
    this.#work.add(work);
  }

  /** May be called from any request. */
  removeWork(work: PendingWork): void {
    this.#work.delete(work);
    if (this.#work.size > 0) return;
    scopes.delete(this);
    this.#wakeQueue?.();
  }

  /** Runs `callback` in this request. May be called from any request, while this one has work. */
  enqueue(callback: () => void): void {
    this.#queuedCallbacks.push(callback);
    this.#wakeQueue?.();
  }

  /** A promise resumes in the request that created it, whichever request resolves it. */
  async #runQueue(): Promise<void> {
    do {
      await new Promise<void>((resolve) => {
        this.#wakeQueue = resolve;
      });
      while (this.#queuedCallbacks.length > 0) this.#queuedCallbacks.shift()?.();
    } while (this.#work.size > 0);
  }

  #sendHeartbeat(): void {
    if (this.#work.size === 0) return;
    scopes.add(this);
    this.#missedHeartbeats = 0;
    this.#lastHeartbeat = now();
    if (this.#lastHeartbeat < lastHeartbeatCount + HEARTBEAT_INTERVAL) return;
    lastHeartbeatCount = this.#lastHeartbeat;
    const terminated = [...scopes].filter((scope) => ++scope.#missedHeartbeats > MAX_MISSED_HEARTBEATS);
    for (const scope of terminated) scopes.delete(scope);
    for (const scope of terminated) for (const work of scope.#work) work.onScopeTerminated?.();
    reschedulePending();
    fireTimers();
  }
}
