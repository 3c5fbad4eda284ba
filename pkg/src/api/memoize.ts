import type { Delivered, Invalidated } from "../shared/types.js";
import { checkOption, checkOptions, FUNCTION } from "../shared/validation.js";
import { Group } from "./group.js";
import { GROUP_OPTIONS, type GroupOptions } from "./group-options.js";

/** The options of `memoize`: those of a `Group` that do not describe its getter. */
export type MemoizeOptions<V, Args = unknown[], C = undefined, M = false> = Omit<
  GroupOptions<V, Args, C, unknown, M>,
  "getter" | "batchGetter" | "maxBatchSize"
>;

/** What `memoize` returns. */
export interface Memoized<Args extends unknown[], V, C = undefined, M = false> {
  (...args: Args): Promise<Delivered<V, C, M>>;
  /** Removes the result for `args` on every member. */
  delete(...args: Args): Promise<Invalidated>;
  /** The group that holds the results. Its keys are argument lists without trailing `undefined`. */
  readonly group: Group<V, Args, C, unknown, M>;
}

/**
 * Caches the results of `fn` by its arguments, which must be valid parts of a key. `fn` is the getter of a `Group`: it
 * receives copies of the arguments and no `this`, and with `pool` it may run on any member.
 *
 * ```ts
 * const findOrders = memoize((userId: string, limit: number) => db.findOrders(userId, limit), { ttl: "1m" });
 * await findOrders("42", 10);
 * await findOrders.delete("42", 10);
 * ```
 */
export function memoize<Args extends unknown[], V, const C = undefined, const M = false>(
  fn: (...args: Args) => V | PromiseLike<V>,
  options: MemoizeOptions<NoInfer<V>, NoInfer<Args>, C, M> = {},
): Memoized<Args, V, C, M> {
  checkOption("the first argument of memoize", fn, FUNCTION);
  const { getter, batchGetter, maxBatchSize, ...validators } = GROUP_OPTIONS;
  const group = new Group<V, Args, C, unknown, M>({
    ...(checkOptions("memoize", options, validators) as typeof options),
    getter: (args) => fn(...args),
  });
  const memoized = (...args: Args) => group.get(trimArguments(args));
  Object.defineProperties(memoized, { name: { value: fn.name }, length: { value: fn.length } });
  return Object.assign(memoized, { group, delete: (...args: Args) => group.delete(trimArguments(args)) });
}

/** Removes trailing `undefined` from `args` in place, so that passing it equals omitting an optional argument. */
function trimArguments<Args extends unknown[]>(args: Args): Args {
  while (args.length > 0 && args[args.length - 1] === undefined) args.pop();
  return args;
}
