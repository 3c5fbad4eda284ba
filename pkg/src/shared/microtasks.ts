// Scheduling by promises, which no fake timer replaces.

const resolved: Promise<void> = Promise.resolve();

/** Runs `callback` in a microtask, in the current async context. */
export function scheduleMicrotask(callback: () => void): void {
  resolved.then(callback);
}

/** Runs `callback` in a microtask, and ignores its exception or rejection. */
export function runIgnoringErrors(callback: () => unknown): void {
  resolved.then(callback).catch(() => {});
}
