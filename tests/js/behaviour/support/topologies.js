import { Group } from "geecache";

/** Each creates a group and one of its keys. An option must mean the same in each. */
const TOPOLOGIES = {
  alone: (_, options) => ({ group: new Group(options), key: "k" }),

  "owned by another member"({ cluster }, options) {
    const [asker, owner] = cluster(2, options);
    return { group: asker.group, key: owner.key };
  },

  "on a client"({ cluster, client }, options) {
    const members = cluster(2, options);
    return { group: client(members, options).group, key: members[0].key };
  },
};

/** Creates one case per topology. A body receives the test cluster and `createGroup(options)`, which returns `{ group, key }`. */
export function runInEachTopology(bodies) {
  return Object.fromEntries(
    Object.entries(bodies).flatMap(([name, body]) =>
      Object.entries(TOPOLOGIES).map(([topology, createGroup]) => [
        `${name} (${topology})`,
        (testCluster) => body({ ...testCluster, createGroup: (options) => createGroup(testCluster, options) }),
      ]),
    ),
  );
}
