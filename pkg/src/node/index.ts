export { type JoinDnsOptions, joinDns } from "./discovery/join-dns.js";
export { type JoinLocalOptions, joinLocal } from "./discovery/join-local.js";
export type { JoinOptions } from "./discovery/membership.js";
export { type Middleware, middleware } from "./server/middleware.js";
export { type ServeOptions, type Server, serve } from "./server/serve.js";
export { type UpgradeHandler, upgradeHandler } from "./server/upgrade.js";
