// Generated from the crate by `GEECACHE_WRITE_CONSTANTS=1 cargo test --test core constants`. Do not edit.

export const Format = { bytes: 0, text: 1, json: 2, structured: 3, packed: 4 } as const;
export const Scope = { all: 0, key: 1, tag: 2 } as const;
export const CONTENT_TYPE = "application/x-geecache";
export const UPGRADE_PROTOCOL = "geecache-mux";
export const UNDEFINED_HANDLE = 0;
export const NULL_HANDLE = 1;
export const MAX_KEY_BYTES = 65536;
export const MAX_TAGS = 1000;
export const DEFAULT_LOAD_TIMEOUT = 30000;
export const MAX_VALUE_BYTES = 67108864;
export const MAX_MESSAGE_BYTES = 75497472;
export const MAX_ERROR_BYTES = 65536;
export const MAX_PEERS = 1000;
export const MAX_URL_BYTES = 2048;
export const DEFAULT_PEER_TIMEOUT = 1000;
export const DRAIN_TIMEOUT = 30000;
