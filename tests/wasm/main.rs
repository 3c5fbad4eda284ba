//! What `wasm-pack test` runs: the portable tests of the core, and the bindings.
#![cfg(target_arch = "wasm32")]

#[cfg(feature = "bindings")]
mod bindings;
#[path = "../core/cache.rs"]
mod cache;
#[path = "../core/clock.rs"]
mod clock;
#[path = "../core/frames.rs"]
mod frames;
#[path = "../core/group.rs"]
mod group;
#[path = "../core/lru.rs"]
mod lru;
#[path = "../core/pool.rs"]
mod pool;
#[path = "../core/ring.rs"]
mod ring;
#[path = "../core/singleflight.rs"]
mod singleflight;
#[path = "../core/support.rs"]
mod support;
