// Durable Objects own the keys, and every isolate is their client.

export { type ClientPoolOptions, clientPool, type OwnerNamespace } from "./client.js";
export { CacheOwner } from "./owner.js";
