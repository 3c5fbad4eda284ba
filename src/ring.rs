//! Consistent hashing: which peer owns a key.

use std::cell::RefCell;
use std::sync::Arc;

use xxhash_rust::xxh64::xxh64;

/// With this many points, a share 10% over the mean is five standard deviations out.
const POINTS_PER_PEER: u32 = 2_560;
const GO_POINTS_PER_PEER: u32 = 50;
/// The mean length of the slice that a lookup searches.
const POINTS_PER_BUCKET: usize = 4;
/// Sorts a hash in three passes.
const RADIX_BITS: usize = 11;
/// Bounds [`RECENT_RINGS`] to 1.5 MB.
const MAX_RECENT_PEERS: usize = 64;

thread_local! {
    /// Native rings with their peer lists, most recently used first, so that pools with equal lists share points.
    static RECENT_RINGS: RefCell<Vec<(Vec<String>, Ring)>> = const { RefCell::new(Vec::new()) };
}

/// Peers placed at many points on a circle. A key belongs to the first point at or after its hash.
///
/// Peers are named by their index in the list that the ring was built from.
///
/// ```
/// let ring = geecache::Ring::new(&["http://a", "http://b", "http://c"]);
/// let mut owners: Vec<usize> = ring.owners("Tom").collect();
/// assert_eq!(ring.owner("Tom"), Some(owners[0]));
/// owners.sort();
/// assert_eq!(owners, [0, 1, 2]);
/// ```
#[derive(Clone)]
pub struct Ring {
    index: Arc<PointIndex>,
    peers: usize,
    hash: fn(&[u8]) -> u32,
}

impl Ring {
    /// The ring of the native protocol. Sort the list if nodes may have it in different orders.
    pub fn new(peers: &[impl AsRef<str>]) -> Self {
        let names: Vec<String> = peers.iter().map(|peer| peer.as_ref().into()).collect();
        // A single peer owns every key, wherever its points are.
        let points_per_peer = if names.len() == 1 { 1 } else { POINTS_PER_PEER };
        let build_ring = || Self::with_hash(peers, points_per_peer, |bytes| (xxh64(bytes, 0) >> 32) as u32);
        if names.len() > MAX_RECENT_PEERS {
            return build_ring();
        }
        RECENT_RINGS.with_borrow_mut(|recent| {
            let position = recent.iter().position(|(other, _)| *other == names);
            let ring = position.map_or_else(build_ring, |position| recent.remove(position).1);
            recent.insert(0, (names, ring.clone()));
            while recent.iter().map(|(_, ring)| ring.peers).sum::<usize>() > MAX_RECENT_PEERS {
                recent.pop();
            }
            ring
        })
    }

    /// The ring of Go's GeeCache and groupcache.
    pub fn go(peers: &[impl AsRef<str>]) -> Self {
        Self::with_hash(peers, GO_POINTS_PER_PEER, crc32)
    }

    /// A ring where point `i` of a peer is the hash of `i` in decimal followed by the peer's name.
    pub fn with_hash(peers: &[impl AsRef<str>], points_per_peer: u32, hash: fn(&[u8]) -> u32) -> Self {
        let mut points = Vec::with_capacity(peers.len() * points_per_peer as usize);
        // The sort is stable, so of two peers on one hash the later comes first, as in Go.
        for (index, peer) in peers.iter().enumerate().rev() {
            let mut name = [b"0", peer.as_ref().as_bytes()].concat();
            let mut digit_count = 1;
            for _ in 0..points_per_peer {
                points.push(Point { hash: hash(&name), peer: index as u32 });
                increment_decimal_prefix(&mut name, &mut digit_count);
            }
        }
        Self { index: Arc::new(PointIndex::new(points)), peers: peers.len(), hash }
    }

    /// The peer that owns the key, unless the ring is empty.
    pub fn owner(&self, key: &str) -> Option<usize> {
        self.clockwise(key).next()
    }

    /// Every peer once: the owner, then those who would own the key without the ones before them.
    pub fn owners(&self, key: &str) -> impl Iterator<Item = usize> {
        let mut seen = vec![false; self.peers];
        self.clockwise(key).filter(move |&peer| !std::mem::replace(&mut seen[peer], true)).take(self.peers)
    }

    fn clockwise(&self, key: &str) -> impl Iterator<Item = usize> {
        let start = self.index.count_points_below((self.hash)(key.as_bytes()));
        let (behind, ahead) = self.index.points.split_at(start);
        ahead.iter().chain(behind).map(|point| point.peer as usize)
    }
}

#[derive(Clone, Copy)]
struct Point {
    hash: u32,
    peer: u32,
}

/// Points sorted by hash, in buckets that divide the range of hashes equally.
struct PointIndex {
    points: Vec<Point>,
    /// The index in `points` at which each bucket starts, followed by the length of `points`.
    offsets: Vec<u32>,
}

impl PointIndex {
    /// Uses a radix sort, which is faster than the standard library's sort and smaller in WebAssembly.
    fn new(mut points: Vec<Point>) -> Self {
        let mut buffer = points.clone();
        for shift in (0..u32::BITS).step_by(RADIX_BITS) {
            let get_digit = |point: &Point| (point.hash >> shift) as usize % (1 << RADIX_BITS);
            let mut offsets = compute_offsets(&points, 1 << RADIX_BITS, get_digit);
            for point in &points {
                let offset = &mut offsets[get_digit(point)];
                buffer[*offset as usize] = *point;
                *offset += 1;
            }
            std::mem::swap(&mut points, &mut buffer);
        }
        let bucket_count = points.len() / POINTS_PER_BUCKET + 1;
        let offsets = compute_offsets(&points, bucket_count, |point| get_bucket(point.hash, bucket_count));
        Self { points, offsets }
    }

    fn count_points_below(&self, hash: u32) -> usize {
        let bucket = get_bucket(hash, self.offsets.len() - 1);
        let (start, end) = (self.offsets[bucket] as usize, self.offsets[bucket + 1] as usize);
        start + self.points[start..end].partition_point(|point| point.hash < hash)
    }
}

fn get_bucket(hash: u32, bucket_count: usize) -> usize {
    ((u64::from(hash) * bucket_count as u64) >> 32) as usize
}

/// The index at which each bucket starts once `points` is sorted by bucket, followed by the length of `points`.
fn compute_offsets(points: &[Point], bucket_count: usize, to_bucket: impl Fn(&Point) -> usize) -> Vec<u32> {
    let mut offsets = vec![0; bucket_count + 1];
    for point in points {
        offsets[to_bucket(point)] += 1;
    }
    let mut total = 0;
    for offset in &mut offsets {
        total += std::mem::replace(offset, total);
    }
    offsets
}

/// Adds one to the decimal number in the first `digit_count` bytes of `name`.
fn increment_decimal_prefix(name: &mut Vec<u8>, digit_count: &mut usize) {
    for digit in name[..*digit_count].iter_mut().rev() {
        if *digit < b'9' {
            *digit += 1;
            return;
        }
        *digit = b'0';
    }
    name.insert(0, b'1');
    *digit_count += 1;
}

/// Without a table, which would add up to 16 KiB to the WebAssembly for keys that are mostly short.
fn crc32(bytes: &[u8]) -> u32 {
    const CRC: crc::Crc<u32, crc::NoTable> = crc::Crc::<u32, crc::NoTable>::new(&crc::CRC_32_ISO_HDLC);
    CRC.checksum(bytes)
}
