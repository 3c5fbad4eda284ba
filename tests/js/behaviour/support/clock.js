// A clock that moves only when a test says so. It stands in for `Date.now`, `setTimeout` and `clearTimeout`.

const real = { now: Date.now, setTimeout, clearTimeout };
const hasImmediate = typeof setImmediate === "function";
/** Enough turns of the event loop for a request, its batch and its answer to make several trips. */
const TURNS = hasImmediate ? 30 : 3;

function turn() {
  // A browser delays a nested `setTimeout` by 4 ms.
  if (globalThis.scheduler?.postTask) return scheduler.postTask(() => {}, { priority: "background" });
  return new Promise((resolve) =>
    hasImmediate ? setImmediate(resolve) : real.setTimeout.call(globalThis, resolve, 0),
  );
}

/** Lets everything happen that needs no time to pass. */
export async function settle() {
  for (let count = 0; count < TURNS; count++) await turn();
}

export class Clock {
  #now = real.now();
  #timers = new Set();

  constructor() {
    Date.now = () => this.#now;
    globalThis.setTimeout = (callback, delay = 0, ...args) => {
      if (delay >= 2 ** 31) throw new RangeError(`a timer of ${delay} ms would overflow`);
      const timer = { at: this.#now + delay, fire: () => callback(...args), unref() {} };
      this.#timers.add(timer);
      return timer;
    };
    globalThis.clearTimeout = (timer) => this.#timers.delete(timer) || real.clearTimeout.call(globalThis, timer);
  }

  /** Moves the time in one step, as for a process that was paused, and runs the timers that are then due. */
  async jump(duration) {
    await settle();
    await this.#step(duration);
  }

  /** Moves the time in small steps, as for a process that is running. */
  async pass(duration, step = 25) {
    await settle();
    for (let left = duration; left > 0; left -= step) await this.#step(Math.min(left, step));
  }

  /** Lets time pass until the promise settles, and gives its outcome. */
  async until(promise, step = 25) {
    let isPending = true;
    const done = () => {
      isPending = false;
    };
    promise.then(done, done);
    await settle();
    for (let steps = 0; isPending; steps++) {
      if (steps === 400) throw new Error(`still pending after ${steps * step} ms`);
      await this.#step(step);
    }
    return promise;
  }

  async #step(duration) {
    this.#now += duration;
    const due = [...this.#timers].filter((timer) => timer.at <= this.#now).sort((a, b) => a.at - b.at);
    for (const timer of due) if (this.#timers.delete(timer)) timer.fire();
    await settle();
  }

  /** Puts the real clock back, and hands it the timers that are left. */
  restore() {
    Date.now = real.now;
    Object.assign(globalThis, { setTimeout: real.setTimeout, clearTimeout: real.clearTimeout });
    for (const timer of this.#timers) timer.fire();
  }
}
