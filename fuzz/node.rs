//! A real node for the fuzz targets to send requests to.

#[path = "../tests/core/clock.rs"]
mod clock;

use std::sync::Arc;

use futures::stream::{self, BoxStream, StreamExt};
use geecache::{
    Bytes, Failure, Getter, Group, Key, Loaded, Options, Pool, PoolOptions, Protocol, Request, ResponseEvent,
    Transport,
};

pub use self::clock::{Clock, Executor};

/// The `max_bytes` of each group.
pub const MAX_BYTES: usize = 2_000;

pub struct NoNetwork;

impl Transport for NoNetwork {
    fn send(&self, _: Request) -> BoxStream<'static, ResponseEvent> {
        stream::iter([ResponseEvent::Error("there is no network".into())]).boxed()
    }
}

/// The member `a` of a pool of `a` and `b`. It lasts across inputs, since a ring is slow to build.
pub struct Node {
    executor: Executor,
    pool: Pool,
}

impl Node {
    pub fn new(protocol: Protocol) -> Self {
        let executor = Executor::new();
        let options = create_pool_options(protocol);
        Self { pool: Pool::new(executor.clock.clone(), NoNetwork, options).unwrap(), executor }
    }

    /// Posts a request to a new group `g`, and hands `check` the response's status and body.
    pub fn request(&mut self, target: String, body: Bytes, check: impl FnOnce(u16, Bytes) + 'static) {
        let pool = self.pool.clone();
        self.executor.run(async move |clock| {
            let group = create_group(&clock, &pool, "g");
            let response = pool.handle_request(&target, body).await;
            check(response.status, response.body.map(|chunk| chunk.bytes).concat().await.into());
            assert!(group.stats().bytes <= MAX_BYTES);
            group.close();
        });
    }
}

/// The options of the member `a` of a pool of `a` and `b`.
pub fn create_pool_options(protocol: Protocol) -> PoolOptions {
    let peers = vec!["a".into(), "b".into()];
    PoolOptions { own_url: Some("a".into()), peers, protocol, ..PoolOptions::new(Vec::new()) }
}

/// A key's value is the key itself, unless its first character asks for something else.
pub fn create_group(clock: &Arc<Clock>, pool: &Pool, name: &str) -> Group<String> {
    let timer = clock.clone();
    let getter = Getter::new(move |key: Key| {
        let pause = timer.sleep(if key.starts_with('~') { 100 } else { key.len() as u64 % 16 });
        async move {
            pause.await;
            match key.as_bytes()[0] {
                b'!' => Err(Failure::new("failed")),
                b'-' => Ok(Loaded::not_found()),
                _ => Ok(Loaded { tags: vec!["t".into()], ..Loaded::found(key.to_string()) }),
            }
        }
    });
    let options = Options {
        name: name.into(),
        max_bytes: MAX_BYTES,
        load_timeout: 20,
        pool: Some(pool.clone()),
        ..Options::default()
    };
    Group::new(clock.clone(), getter, options).unwrap()
}
