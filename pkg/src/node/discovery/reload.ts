// A development server evaluates a module again after each edit, and so repeats its join.

import type { PeerPool } from "geecache";
import { getProcessMap } from "../../shared/process-state.js";
import { createOptionError } from "../../shared/validation.js";
import type { JoinOptions } from "./membership.js";

/**
 * Runs `join` after the earlier joins with the same `id`, and passes it their open pools. With `replace` it closes those
 * first. Clients and members do not replace each other.
 */
export function joinAfterEarlier(
  id: string,
  { client = false, replace }: JoinOptions,
  join: (earlierPools: PeerPool[]) => Promise<PeerPool>,
): Promise<PeerPool> {
  const joins = getProcessMap<Promise<PeerPool[]>>(client ? "clients" : "members");
  const earlier = Promise.resolve(joins.get(id) ?? []).then(async (pools) => {
    if (replace) await Promise.all(pools.map((pool) => pool.close()));
    return pools.filter((pool) => !pool.adapter.isClosed());
  });
  const joined = earlier.then(join);
  joins.set(
    id,
    earlier.then((pools) =>
      joined.then(
        (pool) => [...pools, pool],
        () => pools,
      ),
    ),
  );
  return joined;
}

export function createReloadError(functionName: string, port: number): Error {
  return createOptionError(
    `an earlier ${functionName} of this process still listens on port ${port}; if this module was reloaded, give ${functionName} replace: true`,
  );
}
