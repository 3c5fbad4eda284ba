import { SingleFlight } from "geecache";
import { times } from "../../support/arrays.js";
import { gate } from "../../support/gates.js";
import { equal, ok, rejection, rejects, same, throws } from "../support/assert.js";
import { settle } from "../support/clock.js";
import { counter } from "../support/test-cluster.js";

export default {
  async "callers share one call, and all are told so"() {
    const flights = new SingleFlight();
    const count = counter();
    equal(await Promise.all(times(3, () => flights.do("k", count))), Array(3).fill({ value: 1, shared: true }));
    equal(await flights.do("k", count), { value: 2, shared: false });
  },

  async "keys and instances are kept apart"() {
    const [a, b] = [new SingleFlight(), new SingleFlight()];
    const count = counter();
    const calls = [a.do("k", count), a.do(["k"], count), b.do("k", count), a.do(["k"], count)];
    equal(
      (await Promise.all(calls)).map(({ value }) => value),
      [1, 2, 3, 2],
    );
  },

  async "values pass through untouched"() {
    for (const value of [{ method() {} }, new URL("a:b"), undefined, null, Symbol()]) {
      same((await new SingleFlight().do("k", () => value)).value, value);
      ok(typeof value !== "object" || value === null || !Object.isFrozen(value));
    }
  },

  async "an error reaches every caller, and frees the key"() {
    const flights = new SingleFlight();
    const errors = await Promise.all(times(3, () => rejection(flights.do("k", () => flights.missing()))));
    ok(errors[0] instanceof TypeError && new Set(errors).size === 1);
    equal((await flights.do("k", () => 1)).value, 1);
  },

  async "after forget, the old call's end leaves the new one registered"() {
    const flights = new SingleFlight();
    const [old, fresh] = [gate(), gate()];
    const first = flights.do("k", () => old.opened);
    flights.forget("k");
    flights.forget("unknown");
    const second = flights.do("k", () => fresh.opened);
    old.open("old");
    equal(await first, { value: "old", shared: false });
    const third = flights.do("k", () => "never");
    fresh.open("new");
    equal(await Promise.all([second, third]), Array(2).fill({ value: "new", shared: true }));
  },

  async "an abort rejects its caller, and the last one ends the call"() {
    const flights = new SingleFlight();
    const started = gate();
    const work = ({ signal }) => started.open(signal) ?? gate().opened;
    const controllers = times(2, () => new AbortController());
    const calls = controllers.map(({ signal }) => rejection(flights.do("k", work, { signal })));
    const signal = await started.opened;
    for (const [index, controller] of controllers.entries()) {
      same(signal.aborted, false);
      controller.abort(index);
      same(await calls[index], index);
      await settle();
    }
    ok(signal.aborted);
    equal((await flights.do("k", () => "afresh")).value, "afresh");
    same(await rejection(flights.do("k", work, { signal: AbortSignal.abort("early") })), "early");
  },

  async "calls may nest 20,000 deep"() {
    const flights = new SingleFlight();
    const descend = async (depth) =>
      depth === 0 ? 0 : (await flights.do(`${depth}`, () => descend(depth - 1))).value + 1;
    equal(await descend(20_000), 20_000);
  },

  async "bad arguments are refused"() {
    const flights = new SingleFlight();
    for (const key of ["", null, "\ud800", "x".repeat(65_537)]) await rejects(flights.do(key, String), "INVALID_KEY");
    await rejects(flights.do("k", Promise.resolve()), "INVALID_OPTION", /function/);
    await rejects(flights.do("k", String, { timeout: 1 }), "INVALID_OPTION", /timeout/);
    throws(() => flights.forget(null), "INVALID_KEY");
  },
};
