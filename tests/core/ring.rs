use geecache::Ring;
#[cfg(target_arch = "wasm32")]
use wasm_bindgen_test::wasm_bindgen_test as test;

/// Reads a name as a number, so that peer "2" has the points 2, 12 and 22.
fn numeric(peers: &[&str]) -> Ring {
    Ring::with_hash(peers, 3, |bytes| str::from_utf8(bytes).unwrap().parse().unwrap())
}

#[test]
fn a_key_belongs_to_the_next_point_and_a_new_peer_takes_only_its_arcs() {
    let owners =
        |peers: &[&'static str]| ["2", "11", "23", "27"].map(|key| peers[numeric(peers).owner(key).unwrap()]);
    assert_eq!(owners(&["6", "4", "2"]), ["2", "2", "4", "2"]);
    assert_eq!(owners(&["2", "4", "6"]), ["2", "2", "4", "2"]);
    assert_eq!(owners(&["6", "4", "2", "8"]), ["2", "2", "4", "8"]);
}

#[test]
fn failover_goes_clockwise_and_wraps() {
    assert!(numeric(&["2", "4", "6"]).owners("25").eq([2, 0, 1]));
}

#[test]
fn an_empty_ring_has_no_owner() {
    assert_eq!((numeric(&[]).owner("1"), numeric(&[]).owners("1").count()), (None, 0));
}

fn hash_text(text: &str) -> u32 {
    (xxhash_rust::xxh64::xxh64(text.as_bytes(), 0) >> 32) as u32
}

/// The points that docs/protocol.md specifies, each with its peer's index.
fn create_points(peers: &[String]) -> Vec<(u32, usize)> {
    let create_peer_points =
        |peer: usize| (0..2_560).map(move |i| (hash_text(&format!("{i}{}", peers[peer])), peer));
    (0..peers.len()).flat_map(create_peer_points).collect()
}

/// Nodes of different releases must agree on owners.
#[test]
fn the_native_ring_is_the_one_in_the_protocols_documentation() {
    let peers = ["http://a", "http://b", "http://c"].map(String::from);
    let (ring, points) = (Ring::new(&peers), create_points(&peers));
    for key in (0..100).map(|id| format!("key-{id}")) {
        let start = hash_text(&key);
        let next = points.iter().min_by_key(|(point, _)| point.wrapping_sub(start));
        assert_eq!(ring.owner(&key), next.map(|&(_, peer)| peer));
    }
}

#[test]
fn real_keys_spread_evenly() {
    let ring = Ring::new(&[1, 2, 3, 4, 5].map(|host| format!("http://10.0.0.{host}:8001")));
    let mut counts = [0; 5];
    (0..50_000).for_each(|id| counts[ring.owner(&format!("user:{id}")).unwrap()] += 1);
    assert!(counts.iter().all(|count| (9_000..=11_000).contains(count)), "{counts:?}");
}

/// The shares are computed from the documented points, which a test above ties to `Ring::new`.
#[test]
fn the_busiest_of_3_to_100_peers_has_at_most_a_tenth_over_the_mean() {
    let url_formats: [fn(usize) -> String; 6] = [
        |n| format!("http://127.0.0.1:{}", 8001 + n),
        |n| format!("http://10.0.0.{}:8080", n + 1),
        |n| format!("http://10.244.{}.{}:8001", n % 7, n * 37 % 251),
        |n| format!("http://[fdaa:0:1::{n:x}]:8001"),
        |n| format!("https://cache-{n}.cache.default.svc.cluster.local"),
        |n| format!("http://shard-{n}"),
    ];
    for format_url in url_formats {
        let mut points = create_points(&Vec::from_iter((0..100).map(format_url)));
        points.sort_unstable();
        // Removing the last peer's points is much faster than building each ring.
        for peer_count in (3..=100).rev() {
            points.retain(|&(_, peer)| peer < peer_count);
            let (mut arcs, mut previous) = (vec![0u32; peer_count], points.last().unwrap().0);
            for &(point, peer) in &points {
                arcs[peer] += point.wrapping_sub(std::mem::replace(&mut previous, point));
            }
            let imbalance = f64::from(arcs.into_iter().max().unwrap()) * peer_count as f64 / 2f64.powi(32);
            assert!(imbalance <= 1.10, "{peer_count} peers like {}: {imbalance:.3}", format_url(0));
        }
    }
}

#[test]
fn the_later_peer_owns_a_shared_point() {
    assert!(Ring::with_hash(&["a", "b", "c"], 2, |_| u32::MAX).owners("key").eq([2, 1, 0]));
}

#[test]
fn a_ring_does_not_depend_on_the_rings_built_before_it() {
    let peers = Vec::from_iter((0..70).map(|host| format!("http://n{host}")));
    for range in [0..3, 1..4, 0..3, 0..1, 0..62, 0..3, 0..70, 0..0, 1..4] {
        let peers = &peers[range];
        let ring = Ring::new(peers);
        let expected = Ring::with_hash(peers, 2_560, |bytes| hash_text(str::from_utf8(bytes).unwrap()));
        for key in (0..20).map(|id| format!("key-{id}")) {
            assert!(ring.owners(&key).eq(expected.owners(&key)), "{key} in {peers:?}");
        }
    }
}
