//! An origin that counts its loads, and a network in memory.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use geecache::{
    Failure, Getter, Group, Key, Loaded, Millis, Options, Pool, PoolOptions, Request, ResponseEvent, Runtime,
    Transport,
};

type Callback = Box<dyn FnOnce() + Send>;

pub const SECRET: &str = "secret";

/// A key's value is `KEY@VERSION`, as of the load's start. Its tag is its first letter.
#[derive(Clone, Default)]
pub struct Origin {
    versions: Arc<Mutex<HashMap<Key, u64>>>,
    loads: Arc<Mutex<Vec<Key>>>,
}

impl Origin {
    pub fn getter(&self, runtime: &Arc<impl Runtime>, delay: Millis) -> Getter<String> {
        let (origin, runtime) = (self.clone(), runtime.clone());
        Getter::new(move |key| {
            origin.loads.lock().unwrap().push(key.clone());
            let value = format!("{key}@{}", origin.versions.lock().unwrap().get(&key).unwrap_or(&0));
            runtime.sleep_until(runtime.now() + delay).map(move |()| match key.as_str() {
                "missing" => Ok(Loaded::not_found()),
                "broken" => Err(Failure::new("the origin is broken")),
                _ => Ok(Loaded { tags: vec![key.chars().take(1).collect()], ..Loaded::found(value) }),
            })
        })
    }

    /// Gives the key's new version.
    pub fn write(&self, key: &str) -> u64 {
        *self.versions.lock().unwrap().entry(key.into()).and_modify(|version| *version += 1).or_insert(1)
    }

    pub fn loads(&self) -> Vec<Key> {
        self.loads.lock().unwrap().clone()
    }
}

pub async fn value(group: &Group<String>, key: &str) -> String {
    group.get(key).await.unwrap().unwrap()
}

/// Carries each request straight to the pool that listens on its URL.
#[derive(Clone, Default)]
pub struct Network {
    pools: Arc<Mutex<HashMap<Key, Pool>>>,
    before_next_request: Arc<Mutex<Option<Callback>>>,
}

impl Network {
    pub const URLS: [&str; 3] = ["a", "b", "c"];

    /// A group named `scores` on each of [`URLS`](Self::URLS).
    pub fn cluster(
        &self,
        runtime: &Arc<impl Runtime>,
        getter: impl Fn() -> Getter<String>,
    ) -> [Group<String>; 3] {
        Self::URLS.map(|url| {
            let options = PoolOptions {
                own_url: Some(url.into()),
                peers: Self::URLS.map(Key::from).into(),
                // So that a busy machine is not taken for a dead peer.
                peer_timeout: 20_000,
                ..PoolOptions::new(vec![SECRET.into()])
            };
            let pool = Pool::new(runtime.clone(), self.clone(), options).unwrap();
            self.connect_pool(url, pool.clone());
            let options = Options { name: "scores".into(), pool: Some(pool), ..Options::default() };
            Group::new(runtime.clone(), getter(), options).unwrap()
        })
    }

    pub fn connect_pool(&self, url: &str, pool: Pool) {
        self.pools.lock().unwrap().insert(url.into(), pool);
    }

    pub fn pool(&self, url: &str) -> Option<Pool> {
        self.pools.lock().unwrap().get(url).cloned()
    }

    pub fn run_before_next_request(&self, callback: impl FnOnce() + Send + 'static) {
        *self.before_next_request.lock().unwrap() = Some(Box::new(callback));
    }

    pub fn unplug(&self, url: &str) {
        self.pools.lock().unwrap().remove(url);
    }
}

impl Transport for Network {
    fn send(&self, Request { url, authorization, body }: Request) -> BoxStream<'static, ResponseEvent> {
        let network = self.clone();
        let exchange = async move {
            let callback = network.before_next_request.lock().unwrap().take();
            callback.into_iter().for_each(|callback| callback());
            let (host, target) = url.split_at(url.find('/').unwrap());
            let Some(pool) = network.pool(host) else {
                return stream::iter([ResponseEvent::Error("connection refused".into())]).boxed();
            };
            let response = match pool.check_request_head("POST", target, authorization.as_deref()) {
                Some(refusal) => refusal,
                None => pool.handle_request(target, body.unwrap()).await,
            };
            let head =
                ResponseEvent::Head { status: response.status, content_type: response.content_type.into() };
            stream::iter([head])
                .chain(response.body.map(|chunk| ResponseEvent::Data(chunk.bytes.into())))
                .boxed()
        };
        exchange.flatten_stream().boxed()
    }
}
