import { PeerPool } from "geecache";
import { equal, has, matches, ok, rejection, show } from "../support/assert.js";
import { settle } from "../support/clock.js";
import { recordRequest } from "../support/recording.js";
import { counter } from "../support/test-cluster.js";

const whoLoads = { getter: (_key, _ctx, node) => node.url };

export default {
  async "without the right secret, a request gets 401 before its body is read"(testCluster) {
    const members = testCluster.cluster(1, { getter: counter() });
    const [{ pool, group }] = members;
    const { url, headers, body } = await recordRequest(testCluster, members, (asker) => asker.get("k"));
    const right = headers.authorization;
    const before = group.stats();
    for (const authorization of [undefined, "", "Bearer ", right.slice(0, -1), `${right}x`, right.toUpperCase()]) {
      const request = new Request(url, { method: "POST", body, headers: authorization ? { authorization } : {} });
      const response = await pool.handle(request);
      equal([response.status, request.bodyUsed, await response.text()], [401, false, "wrong or missing secret\n"]);
    }
    equal(group.stats(), before);
    const { handle } = pool;
    const statusOf = async (...request) => (await handle(new Request(...request))).status;
    equal(await statusOf(url, { method: "POST", headers, body }), 200);
    equal([await statusOf(url, { headers }), await statusOf(`${url}x`, { headers })], [405, 404]);
  },

  async "a secret is rotated by sending the first and accepting all"({ cluster }) {
    const secrets = [["old", "new"], ["new", "old"], "new\n"];
    const [early, middle, late] = cluster(3, whoLoads, (index) => ({ secret: secrets[index] }));
    for (const [asker, owner] of [
      [early, middle],
      [middle, early],
      [middle, late],
      [late, early],
    ]) {
      equal(await asker.group.get(owner.key), owner.url);
    }
    await early.group.get(late.keys(2)[1]);
    has(early.group.stats(), { peerErrors: 1 });
  },

  async "any text is a secret, and only false is none"({ cluster }) {
    for (const secret of ["pä ss\r\nword 😀", false]) {
      const [asker, owner] = cluster(2, whoLoads, { secret });
      equal(await asker.group.get(owner.key), owner.url);
    }
  },

  async "a wrong secret is reported once, and no secret is in any error, event or stat"({ clock, cluster, client }) {
    const members = cluster(1, whoLoads, { secret: "hunter2" });
    const { group, pool, events } = client(members, {}, { secret: "hunter3" });
    const seen = [await rejection(group.get("k")), await rejection(group.delete("k"))];
    await clock.pass(500, 100);
    for (const options of [
      { secret: ["hunter2", 1] },
      { secret: "s", self: "http://u:hunter2@a.test" },
      { secret: "s", self: "u:hunter2@a.test" },
    ]) {
      seen.push(await rejection((async () => new PeerPool(options))()));
    }
    await settle();
    const reports = events.filter(({ type }) => type === "misconfigured");
    equal(reports.length, 1);
    matches(reports[0].cause, /secret/);
    const shown =
      show([seen, events, pool.stats(), group.stats(), members[0].pool.stats()]) + JSON.stringify([pool, group]);
    ok(!shown.includes("hunter"), shown);
    equal(members[0].loads, []);
  },
};
