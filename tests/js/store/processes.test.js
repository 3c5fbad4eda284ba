import assert from "node:assert/strict";
import { test } from "node:test";
import { times } from "../support/arrays.js";
import { stopProcess, waitUntil } from "../support/processes.js";
import { callAll, countGetterCalls, startMembers } from "./cluster.js";

const CALLS_PER_PROCESS = 334;

async function findKey(owner) {
  for (let index = 0; ; index++) if ((await owner.call("getOwner", `k${index}`)) === owner.url) return `k${index}`;
}

/** Releases the getters of `members`, and asserts that one has run and that all callers have its value. */
async function assertOneLoad(members, key) {
  await waitUntil(() => countGetterCalls(members), "a getter is called");
  await callAll(members, "releaseGetters");
  const outcomes = (await callAll(members, "getOutcomes")).flat();
  const counts = await callAll(members, "getGetterCount");
  assert.equal(await countGetterCalls(members), 1);
  const expected = members[counts.indexOf(1)].url;
  assert.deepEqual(outcomes, Array(members.length * CALLS_PER_PROCESS).fill(expected));
  assert.deepEqual(await callAll(members, "callStore", "get", key), Array(members.length).fill(expected));
}

test("1,000 getOrLoad calls over three processes run one getter", async (t) => {
  const members = await startMembers(t);
  await callAll(members, "startLoads", "key", CALLS_PER_PROCESS);
  await assertOneLoad(members, "key");
});

const INTERRUPTIONS = {
  "its process is killed": (holder) => stopProcess(holder.child),
  async "its callers abort"(holder) {
    await holder.call("abortLoads");
    assert.deepEqual(await holder.call("getOutcomes"), Array(CALLS_PER_PROCESS).fill("aborted"));
  },
};

for (const [cause, interrupt] of Object.entries(INTERRUPTIONS)) {
  for (const isOwner of [false, true]) {
    test(`one process takes over a load on ${isOwner ? "the owner" : "a non-owner"} when ${cause}`, async (t) => {
      const [holder, ...others] = await startMembers(t);
      const key = await findKey(isOwner ? holder : others[0]);
      await holder.call("startLoads", key, CALLS_PER_PROCESS);
      await waitUntil(() => holder.call("getGetterCount"));
      await callAll(others, "startLoads", key, CALLS_PER_PROCESS);
      assert.equal(await countGetterCalls(others), 0);
      await interrupt(holder);
      await assertOneLoad(others, key);
    });
  }
}

test("racing sets of one key leave one of their values, the same on every node", async (t) => {
  const members = await startMembers(t);
  for (let round = 0; round < 200; round++) {
    const key = `k${round % 10}`;
    const values = members.map(({ url }) => `${url} ${round}`);
    // The reads create hot copies during the race.
    await Promise.all(
      members.flatMap(({ call }, index) => [
        call("callStore", "set", key, values[index]),
        call("callStore", "get", key),
      ]),
    );
    const actual = await callAll(members, "callStore", "get", key);
    assert.ok(values.includes(actual[0]), `round ${round}: ${actual[0]}`);
    assert.deepEqual(actual, Array(3).fill(actual[0]), `round ${round}`);
  }
});

test("a member that closes hands off its entries with their tags", async (t) => {
  const [closing, ...others] = await startMembers(t);
  const keys = times(300, (index) => `k${index}`);
  await closing.call(
    "callStore",
    "setMany",
    keys.map((key) => [key, key, { tags: ["t"] }]),
  );
  await closing.call("closePool");
  await stopProcess(closing.child);
  assert.deepEqual(await callAll(others, "callStore", "getMany", keys), [keys, keys]);
  await others[0].call("callStore", "deleteTag", "t");
  assert.deepEqual(await others[1].call("callStore", "getMany", keys), Array(keys.length).fill(undefined));
});
