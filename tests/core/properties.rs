//! Seeded property tests. `PROPTEST_CASES=100000` runs more cases.

use geecache::wire::{self, Ack, Answer, Change, FrameDecoder, Header};
use geecache::{Bytes, GoDialect, Key, Lru, Ring};
use proptest::collection::{btree_set, vec};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use prost::Message;

#[derive(Clone, Debug)]
enum Step {
    Insert(usize),
    Get,
    Peek,
    Remove,
    PopOldest,
    Clear,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        20 => (0..40usize).prop_map(Step::Insert),
        10 => Just(Step::Get),
        4 => Just(Step::Peek),
        4 => Just(Step::Remove),
        2 => Just(Step::PopOldest),
        1 => Just(Step::Clear),
    ]
}

fn peers() -> impl Strategy<Value = Vec<String>> {
    btree_set("http://[a-z]{1,6}", 2..7).prop_map(Vec::from_iter).prop_shuffle()
}

/// Fewer points than the real ring's make these quick, and change nothing about ownership.
fn ring(peers: &[String]) -> Ring {
    Ring::with_hash(peers, 40, |bytes| xxhash_rust::xxh64::xxh64(bytes, 0) as u32)
}

/// Writes the messages, and reads them back from chunks of these sizes in turn.
fn through_frames<M: Message + Default>(messages: &[M], sizes: &[usize]) -> Vec<M> {
    let mut stream = wire::RESPONSE_MAGIC.to_vec();
    messages.iter().for_each(|message| wire::write(message, &mut stream));
    let (mut stream, mut sizes) = (Bytes::from(stream), sizes.iter().cycle().zip(0..));
    let (mut frames, mut read) = (FrameDecoder::new(wire::RESPONSE_MAGIC), Vec::new());
    while let Some((size, turn)) = sizes.next().filter(|_| !stream.is_empty()) {
        // Some chunks are empty, but never all.
        frames.push(stream.split_to(stream.len().min(size + turn % 2))).unwrap();
        read.extend(std::iter::from_fn(|| frames.read().unwrap()));
    }
    assert!(frames.is_complete());
    read
}

prop_compose! {
    fn answer()(status in 0..7, index: u32, value in vec(any::<u8>(), 0..300), tags in vec(".{0,5}", 0..3), fresh_ms: u64) -> Answer {
        Answer { status, index, value: value.into(), tags, fresh_ms, ..Answer::default() }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_lru_agrees_with_a_list(max_bytes in 0..120usize, steps in vec((0..12u8, step()), 0..120)) {
        let mut lru = Lru::new(max_bytes);
        // Key, value and weight, oldest first.
        let mut list: Vec<(Key, usize, usize)> = Vec::new();
        let bytes = |list: &[(Key, usize, usize)]| list.iter().map(|entry| entry.2).sum::<usize>();
        for (value, (key, step)) in steps.into_iter().enumerate() {
            let key = Key::from(key.to_string());
            let at = list.iter().position(|entry| entry.0 == key);
            let held = at.map(|at| list[at].1);
            match step {
                Step::Insert(weight) => {
                    let mut evicted = Vec::new();
                    let is_stored = lru.insert(key.clone(), value, weight, |key, value| evicted.push((key, value)));
                    prop_assert_eq!(is_stored, weight <= max_bytes);
                    list.retain(|entry| entry.0 != key);
                    list.extend(is_stored.then_some((key, value, weight)));
                    let excess = (0..).find(|&count| bytes(&list[count..]) <= max_bytes).unwrap();
                    prop_assert_eq!(evicted, Vec::from_iter(list.drain(..excess).map(|(key, value, _)| (key, value))));
                }
                Step::Get => {
                    prop_assert_eq!(lru.get(&key).copied(), held);
                    list.sort_by_key(|entry| entry.0 == key);
                }
                Step::Peek => prop_assert_eq!(lru.peek(&key).copied(), held),
                Step::Remove => prop_assert_eq!(lru.remove(&key), at.map(|at| list.remove(at).1)),
                Step::PopOldest => {
                    let oldest = (!list.is_empty()).then(|| list.remove(0));
                    prop_assert_eq!(lru.pop_oldest(), oldest.map(|(key, value, _)| (key, value)));
                }
                Step::Clear => {
                    lru.clear();
                    list.clear();
                }
            }
            prop_assert_eq!((lru.len(), lru.bytes()), (list.len(), bytes(&list)));
            prop_assert_eq!(lru.oldest(), list.first().map(|entry| &entry.1));
        }
    }

    #[test]
    fn failover_order_is_who_would_own_the_key_without_the_peers_before(peers in peers(), key: String) {
        let mut left = peers.clone();
        for next in ring(&peers).owners(&key) {
            prop_assert_eq!(&left.remove(ring(&left).owner(&key).unwrap()), &peers[next]);
        }
        prop_assert!(left.is_empty());
    }

    #[test]
    fn answers_survive_any_cuts(answers in vec(answer(), 0..8), sizes in vec(0..200usize, 1..8)) {
        prop_assert_eq!(through_frames(&answers, &sizes), answers);
    }

    #[test]
    fn requests_and_acks_survive_any_cuts(names in vec(any::<String>(), 1..6), number: u64, sizes in vec(0..20usize, 1..8)) {
        let headers = [Header { sender: number, keys: names.clone(), ..Header::default() }];
        let changes = [Change { ticket: number, name: names[0].clone(), tags: names, ..Change::default() }];
        let acks = [Ack { tickets: vec![0, number], commits: number, ..Ack::default() }, Ack::default()];
        prop_assert_eq!(through_frames(&headers, &sizes), headers);
        prop_assert_eq!(through_frames(&changes, &sizes), changes);
        prop_assert_eq!(through_frames(&acks, &sizes), acks);
    }

    #[test]
    fn keys_and_values_survive_the_go_dialects(key in "([+/%?#.2e]|[^ ]){3,12}", value in vec(any::<u8>(), 0..200)) {
        for dialect in [GoDialect::GeeCache, GoDialect::GeeCacheRaw, GoDialect::Groupcache] {
            prop_assert_eq!(dialect.parse(&dialect.path("g+", &key).unwrap()), Some(("g+".into(), key.clone())));
            prop_assert_eq!(dialect.decode(dialect.encode(value.clone().into()).into()).unwrap(), &value);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_new_peer_takes_its_share_and_no_other_key_moves(peers in peers()) {
        let (before, after) = (Ring::new(&peers[1..]), Ring::new(&peers));
        let mut taken = 0;
        for key in (0..5_000).map(|id| format!("key-{id}")) {
            match after.owner(&key).unwrap() {
                0 => taken += 1,
                owner => prop_assert_eq!(before.owner(&key), Some(owner - 1)),
            }
        }
        prop_assert!((4_000..6_000).contains(&(taken * peers.len())));
    }
}
