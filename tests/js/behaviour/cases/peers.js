import { Group } from "geecache";
import { times } from "../../support/arrays.js";
import { gate, gatedGetter, watch } from "../../support/gates.js";
import { equal, has, matches, ok, rejection, rejects, same, throws } from "../support/assert.js";
import { settle } from "../support/clock.js";
import { counter, loadsOf, warmHotCache } from "../support/test-cluster.js";

export default {
  async "a key is loaded once, by its owner, whoever asks"({ cluster, client }) {
    const members = cluster(3, { getter: (_key, _ctx, node) => node.url });
    const askers = [...members, client(members)];
    const keys = times(60, String);
    const owners = keys.map((key) => members[0].pool.owner(key));
    for (const values of await Promise.all(askers.map(({ group }) => group.getMany(keys)))) equal(values, owners);
    equal([loadsOf(members).length, new Set(owners).size], [60, 3]);
    has(askers[3].group.stats(), { gets: 60, peerLoads: 60, loads: 0, entries: 0 });
  },

  async "the owner's error reaches every node with its name and fields, and is not retried"({ cluster }) {
    const fields = { code: "E_DOWN", status: 503, retry: true, detail: null, id: 1n, wait: Infinity };
    const error = Object.assign(
      new TypeError("no rows 😀"),
      { sql: "x".repeat(100_000), socket: new WeakMap() },
      fields,
    );
    const failing = gate();
    const nodes = cluster(3, { getter: () => failing.opened });
    const gets = nodes.map(({ group }) => rejection(group.get(nodes[0].key)));
    await settle();
    failing.fail(error);
    const [local, ...remote] = await Promise.all(gets);
    same(local, error);
    for (const copy of remote) {
      ok(copy instanceof Error && copy.stack !== error.stack);
      equal([copy.name, copy.message, { ...copy }], ["TypeError", "no rows 😀", fields]);
    }
    equal(loadsOf(nodes).length, 1);
    has(nodes[1].group.stats(), { peerErrors: 0 });
  },

  async "whatever the owner throws arrives as an Error"({ cluster, client }) {
    const revoked = Proxy.revocable({}, {});
    revoked.revoke();
    const thrown = [
      "text",
      undefined,
      Symbol("s"),
      { status: 404 },
      revoked.proxy,
      new DOMException("m", "AbortError"),
    ];
    const { group } = client(cluster(1, { getter: (index) => Promise.reject(thrown[index]) }));
    const errors = await Promise.all(thrown.map((_, index) => rejection(group.get(String(index)))));
    ok(errors.every((error) => error instanceof Error));
    equal([errors[0].message, errors[3].status, errors[5].name], ["text", 404, "AbortError"]);
  },

  async "one node's abort leaves the owner's load to the others"({ cluster }) {
    const getter = gatedGetter();
    const [owner, leaving, staying] = cluster(3, { getter });
    const controller = new AbortController();
    const gets = [owner, leaving].map(({ group }) => rejection(group.get(owner.key, { signal: controller.signal })));
    const stays = staying.group.get(owner.key);
    await settle();
    controller.abort("gone");
    equal(await Promise.all(gets), ["gone", "gone"]);
    await settle();
    same(getter.calls[0].ctx.signal.aborted, false);
    getter.calls[0].open("value");
    equal(await stays, "value");
  },

  async "maxConcurrentLoads holds for loads that peers ask for"({ cluster }) {
    const getter = gatedGetter();
    const [asker, owner] = cluster(2, { getter, maxConcurrentLoads: 2 });
    const gets = asker.group.getMany(owner.keys(5));
    for (let done = 0; done < 5; done++) {
      await settle();
      equal(getter.calls.length, Math.min(5, done + 2));
      getter.calls[done].open("value");
    }
    equal(await gets, Array(5).fill("value"));
  },

  async "a key in demand is answered locally on every member, for hotCopyTtl"({ clock, cluster, requests }) {
    const nodes = cluster(3, { getter: counter(), hotCopyTtl: 10_000 });
    const { key } = nodes[0];
    await settle();
    for (const { group } of nodes) await group.get(key);
    await clock.jump(9_999);
    requests.length = 0;
    for (const { group } of nodes) equal(await group.get(key), 1);
    equal(requests.length, 0);
    ok(nodes[1].group.stats().hotHits > 0);
    await clock.jump(1);
    equal([await nodes[1].group.get(key), requests.length], [1, 1]);
  },

  async "a copy is kept from the first get, and lives as long as its value"({ clock, cluster, requests }) {
    const [asker, owner] = cluster(2, { getter: counter(), ttl: 60_000, jitter: 0 });
    await settle();
    await asker.group.get(owner.key);
    await clock.pass(59_999, 5_000);
    equal([await asker.group.get(owner.key), requests.length], [1, 1]);
    await clock.jump(1);
    equal([await asker.group.get(owner.key), requests.length], [2, 2]);
  },

  async "a copy that is made while a member is silent lives for 10 s"({ clock, cluster }) {
    const [asker, owner, silent] = cluster(3, { getter: counter() });
    silent.freeze();
    // It sends nothing either.
    for (const node of [asker, owner]) {
      node.intercept = (_, pass, sender) => (sender === silent.url ? new Promise(() => {}) : pass());
    }
    await clock.pass(2_000, 250);
    await asker.group.get(owner.key);
    await clock.jump(9_999);
    same(asker.group.peek(owner.key), 1);
    await clock.jump(1);
    same(asker.group.peek(owner.key), undefined);
  },

  async "a client, and a member with a hotCopyTtl of 0, keep no copies"({ cluster, client }) {
    const members = cluster(2, { getter: counter(), hotCopyTtl: 0 });
    for (const { group } of [members[1], client(members)]) {
      await warmHotCache(group, members[0].key);
      has(group.stats(), { hotHits: 0, entries: 0 });
    }
  },

  async "hot copies stay within maxBytes"({ cluster }) {
    const [asker, owner] = cluster(2, { getter: () => "x".repeat(1_000), maxBytes: 20_000 });
    for (const key of owner.keys(30)) await warmHotCache(asker.group, key);
    const { entries, bytes } = asker.group.stats();
    ok(entries > 0 && bytes <= 20_000, `${entries} copies of ${bytes} bytes`);
  },

  async "nodes that each think the other owns a key both answer"({ node }) {
    const urls = ["http://a.test", "http://b.test"];
    const nodes = urls.map((url, index) => node(url, { peers: [urls[1 - index]] }, { getter: () => "value" }));
    equal(await Promise.all(nodes.map(({ group }) => group.get("k"))), ["value", "value"]);
  },

  async "URLs spelled differently make one ring"({ node }) {
    const tidy = node("http://a.test", { peers: ["http://a.test", "http://b.test", "https://c.test/app"] }, null);
    const peers = [" HTTPS://C.test:443/app/", "http://b.test:80/", new URL("http://a.test"), "http://B.TEST"];
    const untidy = node("HTTP://A.test:80/", { peers }, null);
    const owners = ({ pool }) => times(200, (index) => pool.owner(`k${index}`));
    equal(owners(untidy), owners(tidy));
    equal(untidy.pool.stats(), tidy.pool.stats());
    has(untidy.pool.stats(), { self: "http://a.test", member: true });
  },

  async "a node that is listed under another name than its self answers, and says why"({ node }) {
    const fetch = (url, init) => lone.pool.handle(new Request(url, init));
    const lone = node("http://localhost:8001", { peers: ["http://127.0.0.1:8001"], fetch }, { getter: () => "value" });
    equal([await lone.group.get("a"), await lone.group.get("b")], ["value", "value"]);
    await settle();
    equal(
      lone.events.map(({ type }) => type),
      ["misconfigured"],
    );
    matches(lone.events[0].cause, /localhost.*127\.0\.0\.1/);
  },

  async "a name is used once in a pool, until its group closes"({ cluster }) {
    const [asker, owner] = cluster(2, { getter: () => "first" });
    const { pool } = owner;
    const options = { name: "g", getter: () => "second", pool };
    same(pool.group("g"), owner.group);
    throws(() => new Group(options), "INVALID_OPTION", /name/);
    owner.group.close();
    same(pool.group("g"), undefined);
    const second = new Group(options);
    owner.group.close();
    same(pool.group("g"), second);
    equal(await asker.group.get(owner.key), "second");
  },

  async "groups of one pool keep their keys and deletes apart"({ cluster }) {
    const nodes = cluster(2, { getter: () => "g" });
    const others = nodes.map(({ pool }) => new Group({ name: "other", getter: () => "other", pool }));
    const { key } = nodes[1];
    equal(await Promise.all([nodes[0].group.get(key), others[0].get(key)]), ["g", "other"]);
    await nodes[0].group.clear();
    equal([nodes[1].group.peek(key), others[1].peek(key)], [undefined, "other"]);
  },

  async "a pool with no peers owns nothing and loads for itself"({ node }) {
    const { group, pool } = node("http://a.test", {}, { getter: () => "value" });
    equal([await group.get("k"), pool.owner("k")], ["value", undefined]);
    equal(pool.stats(), { self: "http://a.test", member: false, peers: [] });
  },

  async "closing a pool finishes its requests, and then its groups work alone"({ cluster }) {
    const slow = gate();
    const count = counter();
    const [asker, owner] = cluster(2, { getter: () => slow.opened.then(count) });
    const [first, second] = owner.keys(2);
    const get = asker.group.get(first);
    await settle();
    const closing = watch(owner.pool.close());
    await settle();
    same(closing.state, "pending");
    slow.open();
    equal(await get, 1);
    await owner.pool.close();
    equal([await owner.group.get(first), await owner.group.get(first)], [2, 3]);
    await rejects(owner.group.delete(first), "CLOSED");
    equal([await asker.group.get(second), asker.loads], [4, [second]]);
  },

  async "closing a pool waits for the gets that it has sent"({ cluster, client }) {
    const slow = gate();
    const members = cluster(2, { getter: () => slow.opened });
    const askers = [members[1], client(members)];
    const gets = askers.map(({ group }) => group.get(members[0].key));
    const closings = askers.map(({ pool }) => watch(pool.close()));
    await settle();
    for (const closing of closings) same(closing.state, "pending");
    slow.open("value");
    equal([await Promise.all(gets), loadsOf(members).length], [["value", "value"], 1]);
  },

  async "a slow origin makes batches grow, not the number of requests"({ clock, cluster, client, requests }) {
    const slow = gate();
    const members = cluster(1, { getter: (key) => slow.opened.then(() => key) });
    const { group, pool } = client(members);
    const keys = times(90, String);
    const gets = [];
    for (const key of keys) {
      gets.push(group.get(key));
      await settle();
    }
    equal(requests.length, 65);
    await clock.jump(1);
    equal(requests.length, 66);
    new Group({ name: "healthy", getter: String, pool: members[0].pool });
    equal(await new Group({ name: "healthy", pool }).get("k"), "k");
    slow.open();
    equal(await clock.until(Promise.all(gets)), keys);
  },

  async "a delete from a short list names the other members, and reaches them"({ clock, cluster, client }) {
    const members = cluster(3, { getter: counter() });
    await members[2].group.get(members[2].key);
    const { unreached } = await client(members.slice(0, 1)).group.clear();
    equal(unreached, [members[1].url, members[2].url]);
    await clock.jump(1);
    has(members[2].group.stats(), { entries: 0 });
  },

  async "members that a client reached under other names are not unreached"({ cluster, node }) {
    const members = cluster(2, { getter: String });
    const fetch = (url, init) => members[new URL(url).port - 1].pool.handle(new Request(url, init));
    const { group } = node(undefined, { peers: ["http://tunnel.test:1", "http://tunnel.test:2"], fetch }, {});
    equal(await group.clear(), { unreached: [] });
  },

  async "a client of shards asks again when one is reset"({ cluster, client }) {
    const [shard] = cluster(1, { getter: String });
    shard.intercept = () => Promise.reject(shard.revive());
    equal(await client([shard], {}, { protocol: "sharded" }).group.get("k"), "k");
  },

  async "a delete in a group that the members lack rejects, and is reported once"({ cluster, client }) {
    const script = client(cluster(1, { getter: String }), { name: "misspelt" });
    for (const key of ["a", "b"]) await rejects(script.group.delete(key), "UNREACHED", /misspelt/);
    await settle();
    equal(script.events.length, 1);
    matches(script.events[0].cause, /no group named "misspelt"/);
  },

  async "of the deletes in one batch, only those fail whose group no member has"({ cluster, client }) {
    const members = cluster(2, (index) => (index === 0 ? { getter: String } : null));
    const { pool, group } = client(members);
    const [first, second] = ["x", "y"].map((name) => rejects(new Group({ name, pool }).clear(), "UNREACHED"));
    equal(await Promise.all([group.clear(), first, second]), [{ unreached: [] }, undefined, undefined]);
  },

  async "a node that serves but lists only the others says so"({ node }) {
    const urls = ["http://a.test", "http://b.test"];
    const nodes = urls.map((url, index) => node(url, { peers: [urls[1 - index]] }, { getter: String }));
    await nodes[0].group.get("k");
    await settle();
    matches(nodes[1].events[0].cause, /self "http.*" is not in peers \(\d URLs\), so this node runs as a client/);
  },

  async "a peer's URL that leads to a 404 is reported"({ cluster }) {
    const [asker, owner] = cluster(2, { getter: String });
    owner.intercept = () => new Response("", { status: 404 });
    await asker.group.get(owner.key);
    await settle();
    matches(asker.events.find(({ type }) => type === "misconfigured").cause, /404.*URL/);
  },

  async "a script without the members' codec can delete, but neither read nor set"({ cluster, client }) {
    for (const codec of ["json", { encode: JSON.stringify, decode: JSON.parse }]) {
      const members = cluster(2, { getter: counter(), codec });
      const script = client(members).group;
      equal(await members[0].group.get("k"), 1);
      await rejects(script.get("k"), "UNREACHED");
      await script.set("k", new Date());
      equal(await members[0].group.get("k"), 2);
    }
  },

  async "closing a pool retries what it has not delivered"({ clock, cluster }) {
    const [writer, absent] = cluster(2, { getter: counter() });
    await absent.group.get(absent.key);
    absent.kill();
    await writer.group.delete(absent.key);
    absent.revive();
    await clock.until(writer.pool.close());
    has(absent.group.stats(), { entries: 0 });
  },

  async "a Go protocol reads from its owner, and refuses invalidations"({ cluster }) {
    const nodes = cluster(
      2,
      { getter: (key) => ({ key }), codec: "json" },
      { protocol: "go-groupcache", secret: false },
    );
    const [{ group, pool }, owner] = nodes;
    equal([await group.get(owner.key), owner.loads], [{ key: owner.key }, [owner.key]]);
    for (const call of [group.delete("k"), group.set("k", 1), group.clear()]) await rejects(call, "UNSUPPORTED");
    throws(() => new Group({ name: "bare", getter: String, pool }), "INVALID_OPTION", /codec/);
  },
};
