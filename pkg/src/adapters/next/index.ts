export { createCacheHandler, type NextCacheHandler } from "./cache-handler.js";
export type { StoreSource } from "./store-source.js";
export { createUseCacheHandler, type NextUseCacheHandler } from "./use-cache-handler.js";
