import { times } from "../../support/arrays.js";
import { gate, watch } from "../../support/gates.js";
import { equal, has, matches, ok, same } from "../support/assert.js";
import { settle } from "../support/clock.js";
import { loadsOf } from "../support/test-cluster.js";

const whoLoads = { getter: (_key, _ctx, node) => node.url };

const FAILURES = {
  "is dead": (node) => node.kill(),
  "is frozen": (node) => node.freeze(),
  "lacks the group": (node) => node.group.close(),
};

const BAD_ANSWERS = {
  "a page": () => new Response("<!doctype html><h1>Welcome</h1>", { headers: { "content-type": "text/html" } }),
  "a redirect": () => new Response(null, { status: 302, headers: { location: "http://node0.test/" } }),
  "a 404": () => new Response("not found", { status: 404 }),
  nothing: () => new Response(null),
  "half a frame": async (pass) => new Response((await (await pass()).arrayBuffer()).slice(0, -12)),
  "a broken stream": () => new Response(new ReadableStream({ pull: (stream) => stream.error(new Error("reset")) })),
  "no Response": () => ({}),
  "an error that cannot be printed": () => Promise.reject(Object.create(null)),
};

const forEach = (table, name, body) =>
  Object.fromEntries(
    Object.entries(table).map(([what, item]) => [name(what), (testCluster) => body(testCluster, item)]),
  );

export default {
  ...forEach(
    FAILURES,
    (what) => `when the owner ${what}, the others agree on who loads`,
    async (testCluster, fail) => {
      const [owner, ...others] = testCluster.cluster(4, whoLoads);
      const keys = owner.keys(20);
      fail(owner);
      const seen = await testCluster.clock.until(Promise.all(others.map(({ group }) => group.getMany(keys))), 125);
      for (const values of seen) equal(values, seen[0]);
      ok(seen[0].every((url) => others.some((node) => node.url === url)));
      equal(loadsOf(others).sort(), keys.sort());
    },
  ),

  ...forEach(
    BAD_ANSWERS,
    (what) => `a peer that answers with ${what} has failed`,
    async ({ cluster }, answer) => {
      const [asker, owner] = cluster(2, whoLoads);
      owner.intercept = (_, pass) => answer(pass);
      equal(await asker.group.get(owner.key), asker.url);
      has(asker.group.stats(), { peerErrors: 1, peerLoads: 0 });
      has(asker.pool.stats().peers[0], { up: false, failures: 1 });
    },
  ),

  async "a frozen owner costs peerTimeout once, is probed with back-off, and is returned to"(testCluster) {
    const { clock, statusRequests } = testCluster;
    const received = [];
    const [asker, owner] = testCluster.cluster(
      2,
      { ...whoLoads, onEvent: ({ type }) => received.push(type) },
      { peerTimeout: 400 },
    );
    const keys = owner.keys(3);
    owner.freeze();
    const get = watch(asker.group.get(keys[0]));
    await clock.pass(350, 50);
    same(get.state, "pending");
    await clock.pass(50, 50);
    equal([get.value, await asker.group.get(keys[1])], [asker.url, asker.url]);
    owner.kill();
    statusRequests.length = 0;
    await clock.pass(3_000, 50);
    const probeCount = statusRequests.filter(({ from }) => from === asker.url).length;
    ok(probeCount > 3 && probeCount < 15, `${probeCount} probes`);
    owner.revive();
    await clock.pass(1_000, 50);
    equal(await asker.group.get(keys[2]), owner.url);
    equal(
      asker.events.map(({ type, peer }) => [type, peer]),
      [
        ["peerDown", owner.url],
        ["peerUp", owner.url],
      ],
    );
    matches(asker.events[0].cause, /peerTimeout/);
    equal(received, ["peerDown", "peerUp"]);
  },

  async "a peer that lacks the group is warned of once, if nobody listens"({ cluster }) {
    const [asker, owner] = cluster(2, (index) => (index === 0 ? whoLoads : null), { onEvent: undefined });
    const { warn } = console;
    const warnings = [];
    console.warn = (warning) => warnings.push(warning);
    try {
      for (const key of owner.keys(3)) equal(await asker.group.get(key), asker.url);
      await settle();
    } finally {
      console.warn = warn;
    }
    equal(warnings.length, 1);
    matches(warnings[0], /node1\.test.*group/);
  },

  async "a client's last resort is its own getter"({ cluster, client }) {
    const members = cluster(2, whoLoads);
    for (const member of members) member.kill();
    const { group } = client(members, { getter: () => "local" });
    equal(await group.get("k"), "local");
    has(group.stats(), { entries: 0, peerErrors: 2 });
  },

  async "a slow getter is not silence, and delays no other key of its request"({ clock, cluster, requests }) {
    const slow = gate();
    const [asker, owner] = cluster(2, { getter: (key) => (key === owner.key ? slow.opened : "quick") });
    const [first, second] = owner.keys(2).map((key) => watch(asker.group.get(key)));
    await settle();
    equal(second.value, "quick");
    await clock.pass(5_000, 125);
    slow.open("slow");
    await settle();
    equal([first.value, asker.loads, asker.events, requests.length], ["slow", [], [], 1]);
  },

  async "the asker's own pause marks no peer down"({ clock, cluster }) {
    const [asker, owner] = cluster(2, whoLoads);
    const paused = gate();
    owner.intercept = (_, pass) => paused.opened.then(pass);
    const get = asker.group.get(owner.key);
    await clock.jump(1_200);
    paused.open();
    equal([await get, asker.events], [owner.url, []]);
  },

  async "setPeers fails no get in progress, and moves keys to their new owners"({ cluster }) {
    const slow = gate();
    const nodes = cluster(3, { getter: (key) => slow.opened.then(() => key) });
    const keys = times(50, String);
    const gets = [];
    for (const listed of [nodes, nodes.slice(1), [], nodes.slice(0, 2), nodes.slice(2)]) {
      for (const { pool } of nodes) pool.setPeers(listed.map(({ url }) => url));
      gets.push(...nodes.map(({ group }) => group.getMany(keys)));
      await settle();
    }
    slow.open();
    for (const values of await Promise.all(gets)) equal(values, keys);
    await nodes[0].group.get("new");
    equal([nodes[2].loads.at(-1), nodes[0].pool.stats().member], ["new", false]);
  },
};
