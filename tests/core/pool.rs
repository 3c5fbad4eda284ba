//! Three members on `futures::executor`. `tests/sim` puts them through failures.

use std::sync::{Arc, Mutex};

use futures::future::join_all;
use geecache::limits::BATCH_ITEMS;
use geecache::wire::{self, Header};
use geecache::{Error, Event, Group, Key, Loaded, Pool, PoolOptions};
#[cfg(target_arch = "wasm32")]
use wasm_bindgen_test::wasm_bindgen_test as test;

use crate::clock::Executor;
use crate::support::{Network, Origin, SECRET, value};

fn with_cluster(test: impl AsyncFnOnce([Group<String>; 3], Origin, Network) + 'static) {
    Executor::new().run(async |clock| {
        let (origin, network) = (Origin::default(), Network::default());
        test(network.cluster(&clock, || origin.getter(&clock, 10)), origin, network).await;
    });
}

async fn everywhere(groups: &[Group<String>], key: &str) -> Vec<String> {
    join_all(groups.iter().map(|group| value(group, key))).await
}

#[test]
fn each_key_is_loaded_once_and_each_peer_is_asked_once() {
    with_cluster(async |groups, origin, network| {
        let keys: Vec<String> = (0..100).map(|id| format!("key{id}")).collect();
        for values in join_all(groups.iter().map(|group| group.get_many(&keys))).await {
            assert!(values.unwrap().into_iter().eq(keys.iter().map(|key| Some(format!("{key}@0")))));
        }
        assert_eq!(origin.loads().len(), 100);
        assert!(network.pool("a").unwrap().stats().iter().map(|peer| peer.requests).eq([1, 1]));
    });
}

#[test]
fn the_owners_error_or_not_found_is_everyones() {
    with_cluster(async |groups, origin, _| {
        for result in join_all(groups.iter().map(|group| group.get("broken"))).await {
            assert_eq!(result.unwrap_err().to_string(), "the origin is broken");
        }
        for result in join_all(groups.iter().map(|group| group.get("missing"))).await {
            assert_eq!(result.unwrap(), None);
        }
        assert_eq!(origin.loads(), ["broken", "missing"]);
    });
}

#[test]
fn every_kind_of_invalidation_reaches_every_member() {
    with_cluster(async |groups, origin, _| {
        assert_eq!(everywhere(&groups, "Tom").await, ["Tom@0"; 3]);
        origin.write("Tom");
        groups[0].delete("Tom").await.unwrap();
        assert_eq!(everywhere(&groups, "Tom").await, ["Tom@1"; 3]);
        origin.write("Tom");
        groups[1].delete_tag("T").await.unwrap();
        assert_eq!(everywhere(&groups, "Tom").await, ["Tom@2"; 3]);
        origin.write("Tom");
        groups[2].clear().await.unwrap();
        assert_eq!(everywhere(&groups, "Tom").await, ["Tom@3"; 3]);
        // So soon after the invalidations of other nodes, a set acts as a delete.
        groups[0].set("Tom", Loaded::found("set".into())).await.unwrap();
        assert_eq!(everywhere(&groups, "Tom").await, ["Tom@3"; 3]);
    });
}

#[test]
fn a_set_reaches_every_member() {
    with_cluster(async |groups, _, _| {
        assert_eq!(everywhere(&groups, "Tom").await, ["Tom@0"; 3]);
        groups[0].set("Tom", Loaded::found("set".into())).await.unwrap();
        assert_eq!(everywhere(&groups, "Tom").await, ["set"; 3]);
    });
}

#[test]
fn a_dead_owners_key_is_still_loaded_once() {
    with_cluster(async |groups, origin, network| {
        let pool = network.pool("a").unwrap();
        let key = (0..).map(|id| format!("key{id}")).find(|key| pool.owner(key).unwrap() == "c").unwrap();
        network.unplug("c");
        assert_eq!(everywhere(&groups[..2], &key).await, vec![format!("{key}@0"); 2]);
        assert_eq!(origin.loads().len(), 1);
        assert_eq!(groups[0].delete(&key).await.unwrap().unreached, ["c"]);
    });
}

#[test]
fn a_member_that_is_listed_during_a_broadcast_is_named_as_unreached() {
    Executor::new().run(async |clock| {
        let (origin, network) = (Origin::default(), Network::default());
        let groups = network.cluster(&clock, || origin.getter(&clock, 10));
        assert_eq!(everywhere(&groups, "Tom").await, ["Tom@0"; 3]);
        let pool = network.pool("a").unwrap();
        network
            .run_before_next_request(move || pool.set_peers(&["a", "b", "c", "d"].map(Key::from)).unwrap());
        assert_eq!(groups[0].delete("Tom").await.unwrap().unreached, ["d"]);
    });
}

#[test]
fn bad_requests_are_refused_and_run_no_getter() {
    with_cluster(async |_groups, origin, network| {
        let (pool, bearer) = (network.pool("a").unwrap(), format!("Bearer {SECRET}"));
        let refusal = |method, target, given| {
            pool.check_request_head(method, target, given).map(|refusal| refusal.status)
        };
        assert_eq!(refusal("POST", wire::PATH, None), Some(401));
        assert_eq!(refusal("POST", wire::PATH, Some(&bearer[..8])), Some(401));
        assert_eq!(refusal("GET", wire::PATH, Some(&bearer)), Some(405));
        assert_eq!(refusal("POST", "/_geecache/v2", Some(&bearer)), Some(404));
        assert_eq!(refusal("POST", wire::PATH, Some(&bearer)), None);

        let request = |kind, keys| {
            let header =
                Header { kind, group: "scores".into(), keys: vec!["k".into(); keys], ..Header::default() };
            let mut body = wire::REQUEST_MAGIC.to_vec();
            wire::write(&header, &mut body);
            body
        };
        let unfinished = [request(0, 1), vec![9]].concat();
        for body in [Vec::new(), b"{}".into(), unfinished, request(9, 1), request(0, BATCH_ITEMS + 1)] {
            assert_eq!(pool.handle_request(wire::PATH, body.into()).await.status, 400);
        }
        assert!(origin.loads().is_empty());
    });
}

/// `tests/js/wire/proto.test.js` checks a Node member against the same file, so both compute one ring.
#[test]
fn a_url_is_normalized_as_in_the_npm_package_or_rejected() {
    let pool = Pool::new(Executor::new().clock, Network::default(), PoolOptions::new(Vec::new())).unwrap();
    for line in include_str!("urls.txt").lines().skip(1) {
        let columns: Vec<_> = line.split_whitespace().collect();
        pool.set_peers(&[columns[1].into()]).unwrap();
        let results = [pool.set_own_url(columns[0]), pool.set_peers(&[columns[0].into()])];
        let is_rejected = columns.len() == 3;
        assert_eq!(
            results.map(|result| matches!(result, Err(Error::InvalidOption(_)))),
            [is_rejected; 2],
            "{line}"
        );
        assert_eq!(pool.owner("Tom").unwrap(), columns[1]);
        assert!(is_rejected || !pool.is_client(), "{line}");
    }
}

#[test]
fn errors_name_the_rust_option_and_its_value_but_no_secret() {
    let format_error =
        |options| Pool::new(Executor::new().clock, Network::default(), options).err().unwrap().to_string();
    let defaults = || PoolOptions::new(Vec::new());
    assert_eq!(
        format_error(PoolOptions { peer_timeout: 0, ..defaults() }),
        "peer_timeout is 0; expected at least 1"
    );
    assert_eq!(format_error(PoolOptions::new(vec!["hunter2".into(), " ".into()])), "secrets[1] is empty");
    for url in [
        "http://user:hunter2@host",
        "http://host?token=hunter2",
        "http://host#hunter2",
        "http://host?a@hunter2",
    ] {
        let message = format_error(PoolOptions { peers: vec![url.into()], ..defaults() });
        assert!(message.starts_with("URL") && !message.contains("hunter2"), "{message}");
    }
    assert!(size_of::<Error>() <= 2 * size_of::<usize>());
}

#[test]
fn an_announcement_reaches_the_members_and_a_failed_one_marks_none_down() {
    Executor::new().run(async |clock| {
        let (network, events) = (Network::default(), Arc::new(Mutex::new(Vec::new())));
        let recorded = events.clone();
        let options = PoolOptions {
            peers: ["a", "b"].map(Key::from).into(),
            on_event: Some(Arc::new(move |event| recorded.lock().unwrap().push(event))),
            ..PoolOptions::new(Vec::new())
        };
        let [member, newcomer] = ["a", "c"].map(|url| {
            Pool::new(
                clock.clone(),
                network.clone(),
                PoolOptions { own_url: Some(url.into()), ..options.clone() },
            )
            .unwrap()
        });
        network.connect_pool("a", member);
        newcomer.announce("c").await;
        assert!(matches!(&events.lock().unwrap()[..], [Event::Announced { peer }] if peer == "c"));
        assert!(newcomer.stats().iter().all(|peer| peer.up && peer.requests == 0));
    });
}
