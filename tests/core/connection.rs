//! Pools joined by multiplexed connections in memory.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Poll};

use futures::FutureExt;
use futures::future::join;
use futures::stream::BoxStream;
use geecache::{
    Bytes, Connection, Dialer, Group, Key, Loaded, Millis, Options, Pool, PoolOptions, Request,
    ResponseEvent, Runtime, Transport, Upgrade,
};

use crate::clock::{Clock, Executor};
use crate::support::{Network, Origin, SECRET, value};

/// More than two fragments.
const LARGE_VALUE_BYTES: usize = 300_000;

#[derive(Clone, Copy)]
struct Settings {
    /// The most bytes in one call of `Connection::receive`.
    chunk_size: usize,
    /// The first connection closes after this many bytes, counted in both directions.
    first_byte_limit: usize,
    load_time: Millis,
}

const DEFAULTS: Settings = Settings { chunk_size: usize::MAX, first_byte_limit: usize::MAX, load_time: 10 };

#[derive(Default)]
struct Counters {
    dials: AtomicUsize,
    open_connections: AtomicUsize,
    http_requests: AtomicUsize,
}

/// The dialer and the transport of every pool in a test.
#[derive(Clone)]
struct Fixture {
    clock: Arc<Clock>,
    network: Network,
    origin: Origin,
    settings: Settings,
    counters: Arc<Counters>,
}

impl Fixture {
    /// A node is a member if `url` is in `peers`, and otherwise a client.
    fn start_node(&self, url: &str, peers: &[&str]) -> (Pool, Group<String>) {
        let options = PoolOptions {
            own_url: peers.contains(&url).then(|| url.into()),
            peers: peers.iter().copied().map(Key::from).collect(),
            ..PoolOptions::new(vec![SECRET.into()])
        };
        let pool = Pool::with_dialer(self.clock.clone(), self.clone(), self.clone(), options).unwrap();
        self.network.connect_pool(url, pool.clone());
        let options = Options { name: "scores".into(), pool: Some(pool.clone()), ..Options::default() };
        let getter = self.origin.getter(&self.clock, self.settings.load_time);
        (pool, Group::new(self.clock.clone(), getter, options).unwrap())
    }

    async fn run_connection(self, request: Request, upgrade: Upgrade, mut byte_limit: usize) {
        let (host, target) = request.url.split_at(request.url.find('/').unwrap());
        let Some(pool) = self.network.pool(host) else {
            return upgrade.fail(ResponseEvent::Refused("connection refused".into()));
        };
        if let Some(refusal) = pool.check_request_head("POST", target, request.authorization.as_deref()) {
            return upgrade.fail(ResponseEvent::Head { status: refusal.status, content_type: String::new() });
        }
        let mut endpoints = [upgrade.complete(), pool.accept_connection()];
        self.counters.open_connections.fetch_add(1, SeqCst);
        poll_fn(|cx| transfer_bytes(cx, &mut endpoints, self.settings.chunk_size, &mut byte_limit)).await;
        self.counters.open_connections.fetch_sub(1, SeqCst);
    }
}

/// Ready when either endpoint closes, or when `byte_limit` has been counted down to zero.
fn transfer_bytes(
    cx: &mut Context<'_>,
    [sender, receiver]: &mut [Connection; 2],
    chunk_size: usize,
    byte_limit: &mut usize,
) -> Poll<()> {
    let (mut buffer, mut idle_count) = (Vec::new(), 0);
    while idle_count < 2 {
        match sender.poll_transmit(cx, &mut buffer) {
            Poll::Pending => idle_count += 1,
            Poll::Ready(false) => return Poll::Ready(()),
            Poll::Ready(true) => {
                buffer.truncate(*byte_limit);
                (idle_count, *byte_limit) = (0, *byte_limit - buffer.len());
                buffer.chunks(chunk_size).for_each(|chunk| receiver.receive(Bytes::copy_from_slice(chunk)));
            }
        }
        if *byte_limit == 0 {
            return Poll::Ready(());
        }
        std::mem::swap(sender, receiver);
    }
    Poll::Pending
}

impl Dialer for Fixture {
    fn dial(&self, request: Request, upgrade: Upgrade) {
        let is_first = self.counters.dials.fetch_add(1, SeqCst) == 0;
        let byte_limit = if is_first { self.settings.first_byte_limit } else { usize::MAX };
        self.clock.spawn(self.clone().run_connection(request, upgrade, byte_limit).boxed());
    }
}

impl Transport for Fixture {
    fn send(&self, request: Request) -> BoxStream<'static, ResponseEvent> {
        self.counters.http_requests.fetch_add(1, SeqCst);
        self.network.send(request)
    }
}

fn run_test(settings: Settings, test: impl AsyncFnOnce(Fixture) + 'static) -> Arc<Counters> {
    let (mut executor, counters) = (Executor::new(), Arc::<Counters>::default());
    let (network, origin) = Default::default();
    let fixture =
        Fixture { clock: executor.clock.clone(), network, origin, settings, counters: counters.clone() };
    executor.run(async |_| test(fixture).await);
    counters
}

async fn check_gets(group: &Group<String>, key_count: usize) {
    let keys: Vec<_> = (0..key_count).map(|index| format!("key{index}")).collect();
    let expected: Vec<_> = keys.iter().map(|key| Some(format!("{key}@0"))).collect();
    assert_eq!(group.get_many(&keys).await.unwrap(), expected);
}

fn count_failures(pool: &Pool) -> u64 {
    pool.stats().iter().map(|peer| peer.failures).sum()
}

#[test]
fn gets_and_invalidations_do_not_depend_on_the_chunk_size() {
    for chunk_size in (1..=400).chain([usize::MAX]) {
        let counters = run_test(Settings { chunk_size, ..DEFAULTS }, async |fixture| {
            let [(_, owner), (pool, client)] = ["a", "client"].map(|url| fixture.start_node(url, &["a"]));
            check_gets(&client, 20).await;
            assert_eq!(client.get("missing").await.unwrap(), None);
            assert_eq!(client.get("broken").await.unwrap_err().to_string(), "the origin is broken");
            fixture.origin.write("key0");
            assert!(client.delete("key0").await.unwrap().unreached.is_empty());
            assert_eq!(value(&client, "key0").await, "key0@1");
            client.set("key1", Loaded::found("set".into())).await.unwrap();
            assert_eq!(owner.peek("key1").unwrap().as_deref(), Some("set"));
            assert_eq!(count_failures(&pool), 0);
        });
        let actual = (counters.dials.load(SeqCst), counters.http_requests.load(SeqCst));
        assert_eq!(actual, (1, 0), "chunk_size {chunk_size}");
    }
}

#[test]
fn fragmented_requests_and_answers_do_not_depend_on_the_chunk_size() {
    const FRAGMENT_BYTES: usize = 128 << 10;
    for chunk_size in
        [1, 7, 8, 9, 4_096, usize::MAX].into_iter().chain(FRAGMENT_BYTES - 1..FRAGMENT_BYTES + 18)
    {
        let counters = run_test(Settings { chunk_size, ..DEFAULTS }, async |fixture| {
            let [_owner, (_, client)] = ["a", "client"].map(|url| fixture.start_node(url, &["a"]));
            let large: String = ('a'..='w').cycle().take(LARGE_VALUE_BYTES).collect();
            client.set("large", Loaded::found(large.clone())).await.unwrap();
            let (actual, ()) = join(value(&client, "large"), check_gets(&client, 3)).await;
            assert!(actual == large);
        });
        let actual = (counters.dials.load(SeqCst), counters.http_requests.load(SeqCst));
        assert_eq!(actual, (1, 0), "chunk_size {chunk_size}");
    }
}

#[test]
fn a_connection_that_closes_at_any_offset_fails_no_request() {
    for first_byte_limit in 0.. {
        assert!(first_byte_limit < 5_000, "the client dials again although its connection is open");
        let counters = run_test(Settings { first_byte_limit, ..DEFAULTS }, async move |fixture| {
            let [(_, owner), (pool, client)] = ["a", "client"].map(|url| fixture.start_node(url, &["a"]));
            check_gets(&client, 3).await;
            assert!(client.set("key0", Loaded::found("set".into())).await.unwrap().unreached.is_empty());
            // A repeated round of a set may remove its value, but the old value must be gone.
            let stored = owner.peek("key0").unwrap();
            assert!(matches!(stored.as_deref(), None | Some("set")), "limit {first_byte_limit}: {stored:?}");
            assert!(client.delete("key1").await.unwrap().unreached.is_empty());
            assert_eq!(owner.peek("key1").unwrap(), None);
            let actual = (fixture.origin.loads().len(), count_failures(&pool));
            assert_eq!(actual, (3, 0), "first_byte_limit {first_byte_limit}");
        });
        let attempt_count = counters.dials.load(SeqCst) + counters.http_requests.load(SeqCst);
        if attempt_count == 1 && counters.open_connections.load(SeqCst) == 1 {
            return;
        }
    }
}

#[test]
fn two_members_that_both_dial_keep_one_connection() {
    for chunk_size in [1, usize::MAX] {
        run_test(Settings { chunk_size, ..DEFAULTS }, async |fixture| {
            let [(pool_a, a), (pool_b, b)] = ["a", "b"].map(|url| fixture.start_node(url, &["a", "b"]));
            for key_count in [20, 40, 60] {
                join(check_gets(&a, key_count), check_gets(&b, key_count)).await;
                fixture.clock.sleep(2_000).await;
                assert_eq!(fixture.counters.open_connections.load(SeqCst), 1);
            }
            assert_eq!(fixture.origin.loads().len(), 60);
            assert_eq!(fixture.counters.dials.load(SeqCst), 2);
            assert_eq!(fixture.counters.http_requests.load(SeqCst), 0);
            assert_eq!(count_failures(&pool_a) + count_failures(&pool_b), 0);
        });
    }
}

#[test]
fn a_load_that_outlasts_peer_timeout_keeps_the_connection() {
    let counters = run_test(Settings { load_time: 10_000, ..DEFAULTS }, async |fixture| {
        let [_owner, (pool, client)] = ["a", "client"].map(|url| fixture.start_node(url, &["a"]));
        check_gets(&client, 1).await;
        assert_eq!((fixture.origin.loads().len(), count_failures(&pool)), (1, 0));
    });
    assert_eq!(counters.dials.load(SeqCst), 1);
}

#[test]
fn closing_a_pool_answers_its_open_requests_and_then_closes_the_connection() {
    run_test(Settings { load_time: 500, ..DEFAULTS }, async |fixture| {
        let [(pool, _owner), (_, client)] = ["a", "client"].map(|url| fixture.start_node(url, &["a"]));
        join(check_gets(&client, 5), fixture.clock.sleep(100).then(|()| pool.close())).await;
        fixture.clock.sleep(1).await;
        assert_eq!(fixture.origin.loads().len(), 5);
        assert_eq!(fixture.counters.open_connections.load(SeqCst), 0);
    });
}
