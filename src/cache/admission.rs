//! Decides which keys of other nodes get an entry in the hot cache once memory is full.

use std::hash::BuildHasher;

use crate::types::{Hasher, Millis};

/// Two fetches count as frequent if they fall in one period, or in consecutive ones.
const PERIOD: Millis = 10_000;

/// A lossy record of recent fetches. A key is admitted on its second fetch.
pub(super) struct AdmissionFilter {
    /// Each combines a key's hash with the period of its last fetch. Allocated on first use.
    fingerprints: Vec<u32>,
    capacity: usize,
    hasher: Hasher,
}

impl AdmissionFilter {
    /// Takes about 0.4% of `max_bytes`.
    pub fn new(max_bytes: usize, hasher: Hasher) -> Self {
        Self { fingerprints: Vec::new(), capacity: (max_bytes / 1_024).clamp(64, 1 << 18), hasher }
    }

    /// Records a fetch of `key`, and returns true if there was another in this period or the previous one.
    pub fn record_and_admit(&mut self, key: &str, now: Millis) -> bool {
        self.fingerprints.resize(self.capacity, 0);
        let hash = self.hasher.hash_one(key);
        let fingerprint = ((hash >> 32) as u32).wrapping_add((now / PERIOD) as u32);
        let slot = &mut self.fingerprints[hash as u32 as usize % self.capacity];
        fingerprint.wrapping_sub(std::mem::replace(slot, fingerprint)) <= 1
    }
}
