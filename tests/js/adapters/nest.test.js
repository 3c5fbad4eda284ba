import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { callAll, countGetterCalls, startMembers } from "../store/cluster.js";
import { waitUntil } from "../support/processes.js";

test("three NestJS processes with CacheInterceptor share entries and invalidations", async (t) => {
  const members = await startMembers(t, join(import.meta.dirname, "nest-app.js"));
  const urls = await callAll(members, "getUrl");
  async function getUser(url, id) {
    const response = await fetch(`${url}/users/${id}`);
    return [response.headers.get("x-cache"), await response.json()];
  }

  let missCount = 0;
  for (const deletedId of ["42", "all"]) {
    for (const [index, member] of members.entries()) {
      const expected = { id: "42", source: member.url };
      assert.deepEqual(await getUser(urls[index], "42"), ["MISS", expected]);
      // The interceptor responds without awaiting its write.
      await waitUntil(async () => (await callAll(members, "hasKey", "/users/42")).every(Boolean));
      for (const url of urls) assert.deepEqual(await getUser(url, "42"), ["HIT", expected]);
      assert.equal(await countGetterCalls(members), ++missCount);
      assert.ok((await fetch(`${urls.at(index - 1)}/users/${deletedId}`, { method: "DELETE" })).ok);
      assert.deepEqual(await callAll(members, "hasKey", "/users/42"), [false, false, false]);
    }
  }
});
