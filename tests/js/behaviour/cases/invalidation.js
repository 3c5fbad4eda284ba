import { Group } from "geecache";
import { times } from "../../support/arrays.js";
import { gate, gatedGetter, watch } from "../../support/gates.js";
import { equal, has, ok, rejects, same } from "../support/assert.js";
import { settle } from "../support/clock.js";
import { counter, loadsOf, warmHotCache } from "../support/test-cluster.js";
import { runInEachTopology } from "../support/topologies.js";

const WAYS = {
  delete: (group, key) => group.delete(key),
  deleteMany: (group, key) => group.deleteMany(["other", key]),
  deleteTag: (group) => group.deleteTag("t"),
  "deleteTag with a list": (group) => group.deleteTag(["other", "t"]),
  clear: (group) => group.clear(),
};

function tagged(getter) {
  return (key, ctx) => Object.assign(ctx, { tags: ["t"] }) && getter(key, ctx);
}

/** A getter that gives the key, with each of its letters as a tag. */
function tagWithLetters(key, ctx) {
  ctx.tags = [...key];
  return key;
}

function filterCachedKeys(group, keys) {
  return keys.filter((key) => group.peek(key) !== undefined);
}

const everywhere = (nodes, key) => Promise.all(nodes.map(({ group }) => group.get(key)));

/** Holds back the requests that `from` makes of `node`, until the returned gate opens. */
function delay(node, from) {
  const held = gate();
  node.intercept = (_, pass, sender) => (sender === from.url ? held.opened.then(pass) : pass());
  return held;
}

export default {
  ...runInEachTopology({
    async "after a delete of any kind, a get loads again"({ createGroup }) {
      const { group, key } = createGroup({ getter: tagged(counter()) });
      for (const invalidate of Object.values(WAYS)) {
        const before = await warmHotCache(group, key);
        equal(await invalidate(group, key), { unreached: [] });
        same(group.peek(key), undefined);
        equal(await group.get(key), before + 1);
      }
    },

    async "a load that a delete overtakes answers only those who came before"({ createGroup }) {
      const getter = gatedGetter();
      const { group, key } = createGroup({ getter: tagged(getter) });
      for (const [way, invalidate] of Object.entries(WAYS)) {
        const earlier = Promise.all([group.get(key), group.get(key)]);
        await settle();
        await invalidate(group, key);
        const later = group.get(key);
        await settle();
        getter.calls.shift().open("old");
        equal(await earlier, ["old", "old"], way);
        await settle();
        same(group.peek(key), undefined, way);
        getter.calls.shift().open("new");
        equal([await later, await group.get(key)], ["new", "new"], way);
        await group.clear();
      }
    },

    async "a set beats a load that began before it"({ createGroup }) {
      const getter = gatedGetter();
      const { group, key } = createGroup({ getter });
      const earlier = group.get(key);
      await settle();
      await group.set(key, "set");
      getter.calls[0].open("old");
      await earlier;
      equal(await group.get(key), "set");
    },

    async "a set has its own ttl and tags"({ clock, createGroup }) {
      const { group, key } = createGroup({ getter: () => "loaded", jitter: 0 });
      equal(await group.set(key, "set", { ttl: 50 }), { unreached: [] });
      await clock.jump(49);
      equal(await group.get(key), "set");
      await clock.jump(1);
      equal(await group.get(key), "loaded");
      await group.set(key, "set", { tags: ["t"] });
      await group.deleteTag("unrelated");
      equal(await group.get(key), "set");
      await group.deleteTag("t");
      equal(await group.get(key), "loaded");
    },

    async "a set that stores nothing still deletes"({ createGroup }) {
      const { group, key } = createGroup({ getter: counter() });
      await group.get(key);
      await group.set(key, "set", { ttl: 0 });
      equal(await group.get(key), 2);
      await group.set(key, undefined);
      equal(await group.get(key), 3);
    },

    async "one node's calls apply in order, awaited or not"({ createGroup }) {
      const { group, key } = createGroup({ getter: () => "loaded" });
      await Promise.all([group.set(key, 1), group.set(key, 2)]);
      equal(await group.get(key), 2);
      await Promise.all([group.set(key, 3), group.delete(key)]);
      equal(await group.get(key), "loaded");
      await Promise.all([group.clear(), group.set(key, 4)]);
      equal(await group.get(key), 4);
    },
  }),

  async "a delete takes only what it names"() {
    const group = new Group({ getter: tagWithLetters });
    const keys = ["ab", "bc", "cd", "de", "ef"];
    await group.getMany(keys);
    await group.deleteTag("b");
    await group.delete("c");
    await group.deleteMany(["de"]);
    await group.deleteMany([]);
    await rejects(group.deleteMany(["cd", ""]), "INVALID_KEY");
    equal(
      keys.map((key) => group.peek(key)),
      [undefined, undefined, "cd", undefined, "ef"],
    );
  },

  async "deleteTag with a list removes the values that have any of the tags, and no others"({ cluster }) {
    const nodes = cluster(3, { getter: tagWithLetters });
    const keys = ["ab", "bc", "cd", "de", "ef"];
    await settle();
    for (const { group } of nodes) await group.getMany(keys);
    equal(await nodes[0].group.deleteTag([]), { unreached: [] });
    for (const { group } of nodes) equal(filterCachedKeys(group, keys), keys);
    equal(await nodes[0].group.deleteTag(["b", "f", "f", "absent"]), { unreached: [] });
    for (const { group } of nodes) equal(filterCachedKeys(group, keys), ["cd", "de"]);
  },

  async "a pool's deleteTag covers every group, even one that the caller lacks"({ cluster, client }) {
    const members = cluster(2, { getter: tagWithLetters });
    const groups = members.flatMap(({ group, pool }) => [
      group,
      new Group({ name: "h", getter: tagWithLetters, pool }),
    ]);
    const keys = ["ab", "bc", "cd", "de", "ef"];
    await settle();
    for (const group of groups) await group.getMany(keys);
    equal(await members[0].pool.deleteTag([]), { unreached: [] });
    equal(await members[0].pool.deleteTag("b"), { unreached: [] });
    for (const group of groups) equal(filterCachedKeys(group, keys), ["cd", "de", "ef"]);
    equal(await client(members, null).pool.deleteTag(["c", "f"]), { unreached: [] });
    for (const group of groups) equal(filterCachedKeys(group, keys), ["de"]);
  },

  async "a pool's deleteTag wins over a load in progress"({ cluster }) {
    const getter = gatedGetter();
    const [asker, owner] = cluster(2, { getter: tagged(getter) });
    const earlier = asker.group.get(owner.key);
    await settle();
    await asker.pool.deleteTag("t");
    getter.calls[0].open("old");
    equal(await earlier, "old");
    await settle();
    equal([asker.group.peek(owner.key), owner.group.peek(owner.key)], [undefined, undefined]);
  },

  async "a pool's deleteTag names a member that missed it, and delivers it later"({ clock, cluster }) {
    const [writer, absent] = cluster(2, { getter: tagged(counter()) });
    await absent.group.get(absent.key);
    absent.kill();
    equal(await writer.pool.deleteTag("t"), { unreached: [absent.url] });
    absent.revive();
    await clock.pass(2_000, 125);
    same(absent.group.peek(absent.key), undefined);
  },

  async "a pool's deleteTag rejects if it reaches no member, is closed or has a Go protocol"({ cluster, client }) {
    const members = cluster(1, { getter: String });
    const goClient = client(members, null, { protocol: "go-groupcache", secret: false });
    await rejects(goClient.pool.deleteTag("t"), "UNSUPPORTED");
    members[0].kill();
    await rejects(client(members, null).pool.deleteTag("t"), "UNREACHED");
    await members[0].pool.close();
    await rejects(members[0].pool.deleteTag("t"), "CLOSED");
  },

  async "deleteTag with an invalid tag removes nothing, on a group or a pool"({ cluster }) {
    const [{ group, pool }] = cluster(1, { getter: tagged(counter()) });
    await group.get("k");
    for (const target of [group, pool]) {
      for (const tag of ["", 1, null, undefined, {}, new Set(["t"]), "\ud800", "x".repeat(1_025)]) {
        await rejects(target.deleteTag(tag), "INVALID_KEY", /tag/);
        await rejects(target.deleteTag(["t", tag]), "INVALID_KEY", /tag/);
      }
      await rejects(target.deleteTag([["t"]]), "INVALID_KEY", /tag/);
    }
    same(group.peek("k"), 1);
  },

  async "a set within 2 s of another node's invalidation acts as a delete"({ clock, cluster }) {
    const nodes = cluster(3, { getter: tagged(() => "loaded") });
    const [first, second, third] = nodes;
    const ways = { ...WAYS, set: (group, key) => group.set(key, "earlier") };
    for (const [way, invalidate] of Object.entries(ways)) {
      for (const { key } of [first, second, third]) {
        await invalidate(first.group, key);
        await clock.jump(1_900);
        equal(await second.group.set(key, "set", { tags: ["t"] }), { unreached: [] });
        equal(await everywhere(nodes, key), Array(3).fill("loaded"), way);
        await clock.jump(200);
        await second.group.set(key, "set", { tags: ["t"] });
        equal(await everywhere(nodes, key), Array(3).fill("set"), way);
      }
    }
  },

  async "a set is stored after the same node's delete, or another node's of another key"({ cluster }) {
    const nodes = cluster(3, { getter: () => "loaded" });
    const [writer, other] = nodes;
    await other.group.delete("unrelated");
    await other.group.deleteTag("unrelated");
    for (const { key } of nodes) {
      await writer.group.delete(key);
      await writer.group.set(key, "set", { tags: ["t"] });
      equal(await everywhere(nodes, key), Array(3).fill("set"));
    }
  },

  async "a set reaches a third node's hot copy, and loads nothing"({ cluster }) {
    const nodes = cluster(3, { getter: () => "old" });
    const [writer, owner, third] = nodes;
    await warmHotCache(third.group, owner.key);
    equal(third.group.peek(owner.key), "old");
    await writer.group.set(owner.key, "new");
    equal(await everywhere(nodes, owner.key), ["new", "new", "new"]);
    equal(loadsOf(nodes).length, 1);
  },

  async "whichever node hears a delete last, none refills from it"({ cluster }) {
    const nodes = cluster(3, { getter: tagged(counter()) });
    const [writer, owner, third] = nodes;
    for (const [way, invalidate] of Object.entries(WAYS)) {
      for (const last of [owner, third]) {
        const old = await warmHotCache(third.group, owner.key);
        const held = delay(last, writer);
        const invalidating = invalidate(writer.group, owner.key);
        await settle();
        await warmHotCache(third.group, owner.key);
        held.open();
        await invalidating;
        equal(await everywhere(nodes, owner.key), Array(3).fill(old + 1), way);
      }
    }
  },

  async "a set that is delayed past a later delete does not come back"({ cluster }) {
    const nodes = cluster(3, { getter: () => "loaded" });
    const [writer, owner, deleter] = nodes;
    const held = gate();
    const arrived = gate();
    owner.intercept = async (request, pass) => {
      if ((await request.clone().text()).includes("delayed value")) await (arrived.open() ?? held.opened);
      return pass();
    };
    const setting = writer.group.set(owner.key, "delayed value");
    await arrived.opened;
    await deleter.group.delete(owner.key);
    held.open();
    await setting;
    equal(await everywhere(nodes, owner.key), ["loaded", "loaded", "loaded"]);
  },

  async "a burst of deletes shares a few requests"({ cluster, requests }) {
    const nodes = cluster(3, { getter: counter() });
    const keys = times(1_000, String);
    await nodes[0].group.getMany(keys);
    requests.length = 0;
    await Promise.all(keys.map((key) => nodes[0].group.delete(key)));
    ok(requests.length <= 8, `${requests.length} requests`);
    for (const { group } of nodes) has(group.stats(), { entries: 0 });
  },

  async "a frozen member is named, slows only the first delete, and catches up"({ clock, cluster }) {
    const nodes = cluster(3, { getter: counter() });
    const [writer, frozen] = nodes;
    const keys = frozen.keys(2);
    await frozen.group.getMany(keys);
    frozen.freeze();
    equal(await clock.until(writer.group.delete(keys[0]), 125), { unreached: [frozen.url] });
    const second = watch(writer.group.delete(keys[1]));
    await settle();
    equal(second.value, { unreached: [frozen.url] });
    const { up, undelivered } = writer.pool.stats().peers[0];
    ok(!up && undelivered > 0);
    frozen.revive();
    await clock.pass(2_000, 125);
    has(frozen.group.stats(), { entries: 0 });
    has(writer.pool.stats().peers[0], { up: true, undelivered: 0 });
  },

  async "a missed delete arrives even if the deleter has gone"({ clock, cluster, client }) {
    const members = cluster(2, { getter: counter() });
    const [, absent] = members;
    const script = client(members);
    await absent.group.get(absent.key);
    absent.kill();
    equal(await script.group.delete(absent.key), { unreached: [absent.url] });
    await clock.until(script.pool.close());
    absent.revive();
    await clock.pass(2_000, 125);
    same(absent.group.peek(absent.key), undefined);
  },

  async "a member that was unlisted during a delete drops the value once it is listed"({ cluster }) {
    const [a, b] = cluster(2, { getter: counter() });
    const { key } = b;
    await b.group.get(key);
    a.pool.setPeers([a.url]);
    await a.group.delete(key);
    a.pool.setPeers([a.url, b.url]);
    await settle();
    equal(await everywhere([a, b], key), [2, 2]);
  },

  async "a delete that no member acknowledges rejects"({ cluster, client }) {
    const members = cluster(2, { getter: counter() });
    for (const member of members) member.kill();
    const { group } = client(members);
    for (const invalidate of Object.values(WAYS)) await rejects(invalidate(group, "k"), "UNREACHED");
    await rejects(group.set("k", 1), "UNREACHED");
    await rejects(group.get("k"), "UNREACHED");
  },

  async "each version gets only its own shape, and a delete reaches both"({ cluster }) {
    const nodes = cluster(2, (index) => {
      const count = counter();
      return { version: index === 0 ? "old" : 2, getter: () => `shape ${index}, load ${count()}` };
    });
    const { key } = nodes[0];
    for (const [round, { group }] of nodes.entries()) {
      const expected = times(2, (index) => `shape ${index}, load ${round + 1}`);
      for (let again = 0; again < 2; again++) equal(await everywhere(nodes, key), expected);
      await group.delete(key);
    }
    await nodes[1].group.set(key, "shape 1, set");
    equal(await nodes[0].group.get(key), "shape 0, load 3");
  },
};
