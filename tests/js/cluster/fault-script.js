// Uses a cluster, and ends without closing its pool. With `self` it is a member that has no server.

import { Group, PeerPool } from "geecache";

const { keys, ...options } = JSON.parse(process.argv[2]);
const group = new Group({ name: "g", getter: (key) => key, pool: new PeerPool(options) });
const values = await group.getMany(keys);
console.log(JSON.stringify({ values, ...(await group.deleteMany(keys)) }));
