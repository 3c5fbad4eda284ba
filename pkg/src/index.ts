export { Group } from "./api/group.js";
export type { GroupOptions } from "./api/group-options.js";
export { type Memoized, type MemoizeOptions, memoize } from "./api/memoize.js";
export { PeerPool } from "./api/pool.js";
export { type FlightResult, SingleFlight } from "./api/singleflight.js";
export { type GetOrLoadOptions, Store, type StoreOptions } from "./api/store.js";
export { CacheError, type CacheErrorCode } from "./shared/errors.js";
export type * from "./shared/types.js";
export type { PoolAdapter, RequestHead, ServiceRequest, ServiceResponse } from "./transport/types.js";
