import assert from "node:assert/strict";
import { test } from "node:test";
import { callAll, countGetterCalls, startMembers } from "../store/cluster.js";
import { times } from "../support/arrays.js";
import { waitUntil } from "../support/processes.js";

test("wrap caches on three processes that all miss at once", async (t) => {
  const members = await startMembers(t);
  const keys = times(30, (index) => `k${index}`);
  const racing = callAll(members, "wrapKeys", keys);
  await waitUntil(async () => (await countGetterCalls(members)) === 3 * keys.length);
  await callAll(members, "releaseGetters");
  await racing;

  const [expected, ...rest] = await callAll(members, "wrapKeys", keys);
  assert.deepEqual(rest, [expected, expected]);
  assert.equal(await countGetterCalls(members), 3 * keys.length);

  await members[0].call("deleteWrapped", "k0");
  for (const { call } of members.toReversed()) assert.deepEqual(await call("wrapKeys", ["k0"]), [members[2].url]);
  assert.equal(await countGetterCalls(members), 3 * keys.length + 1);
});
