// Orders the steps of a test without sleeping. Runs in every runtime.

/** A promise that the test settles by hand: `await gate.opened` on one side, `gate.open(value)` on the other. */
export function gate() {
  const controls = {};
  controls.opened = new Promise((open, fail) => Object.assign(controls, { open, fail }));
  return controls;
}

/** A getter whose every call waits for the test. Each of its `calls` is a gate with the `key` and the `ctx`. */
export function gatedGetter() {
  const getter = (key, ctx) => {
    const call = Object.assign(gate(), { key, ctx });
    getter.calls.push(call);
    return call.opened;
  };
  getter.calls = [];
  return getter;
}

/** Follows a promise, so that a test can look at its `state` and its `value` or `error` without waiting. */
export function watch(promise) {
  const seen = { state: "pending" };
  promise.then(
    (value) => Object.assign(seen, { state: "fulfilled", value }),
    (error) => Object.assign(seen, { state: "rejected", error }),
  );
  return seen;
}
