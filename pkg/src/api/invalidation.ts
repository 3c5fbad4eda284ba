// Starts a group's deletes and sets in the core, and waits for the members to acknowledge them.

import { platform } from "#platform";
import { callCore, settleOnRestart } from "../bindings/guard.js";
import { createHandle } from "../bindings/handles.js";
import type { RawGroup } from "../bindings/instance.js";
import { pushStrings, writeKey } from "../bindings/key-buffer.js";
import { Scope } from "../shared/constants.js";
import type { Invalidated } from "../shared/types.js";
import type { Entry, Loader } from "./loader.js";

export type InvalidationResult = Invalidated | Promise<Invalidated>;

export function deleteEntries(loader: Loader, scope: number, names: string[]): InvalidationResult {
  return invalidateEntries(loader, scope, names, (core) => {
    pushStrings(names);
    return core.delete(scope);
  });
}

export function setEntry(loader: Loader, encodedKey: string, entry: Entry): InvalidationResult {
  return invalidateEntries(loader, Scope.key, [encodedKey], (core) => {
    if (entry.tags !== undefined) pushStrings(entry.tags);
    return core.set(writeKey(encodedKey), createHandle(entry.value), entry.weight, entry.ttl);
  });
}

/**
 * `start` returns the unreached members, or `undefined` without a pool. If the wasm instance is replaced before all
 * have answered, `scope` and `names` are deleted again.
 */
function invalidateEntries(
  loader: Loader,
  scope: number,
  names: string[],
  start: (core: RawGroup) => string[] | Promise<string[]> | undefined,
): InvalidationResult {
  return callCore(() => {
    const unreached = start(loader.core.get());
    if (unreached === undefined) return { unreached: [] };
    const broadcast = Promise.resolve(unreached).then((unreached) => ({ unreached }), loader.throwError);
    const result = Promise.resolve(settleOnRestart(broadcast, () => deleteEntries(loader, scope, names)));
    return platform.requests?.keepAliveUntil(result) ?? result;
  });
}
