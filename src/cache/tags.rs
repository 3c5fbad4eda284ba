//! Finds what a deleted tag covers: stored entries, and loads whose tags were not yet known.

use std::collections::VecDeque;
use std::hash::BuildHasher;

use hashbrown::HashSet;
use hashbrown::hash_set::IntoIter;

use crate::types::{Hasher, Key, KeyMap};

/// The slot indexes of the stored entries, by tag.
pub(super) struct TagIndex {
    indexes: KeyMap<HashSet<u32, Hasher>>,
    /// The indexes of deleted tags, whose entries are yet to be removed.
    deleted: Vec<IntoIter<u32>>,
}

impl TagIndex {
    /// The cost of one tag on one entry beyond its text, in the entry and in half-full tables.
    pub const BYTES_PER_TAG: usize = 6 * size_of::<Key>();

    pub fn new(hasher: Hasher) -> Self {
        Self { indexes: KeyMap::with_hasher(hasher), deleted: Vec::new() }
    }

    #[inline(never)]
    pub fn insert(&mut self, tag: &Key, index: u32) {
        let hasher = self.indexes.hasher().clone();
        self.indexes.entry(tag.clone()).or_insert_with(|| HashSet::with_hasher(hasher)).insert(index);
    }

    #[inline(never)]
    pub fn remove(&mut self, tag: &str, index: u32) {
        let Some(indexes) = self.indexes.get_mut(tag) else { return };
        indexes.remove(&index);
        if indexes.is_empty() {
            self.indexes.remove(tag);
        } else if indexes.len() < indexes.capacity() / 8 {
            indexes.shrink_to_fit();
        }
    }

    pub fn get_indexes(&self, tag: &str) -> Vec<u32> {
        self.indexes.get(tag).into_iter().flatten().copied().collect()
    }

    /// Takes constant time, however many entries have `tag`.
    pub fn delete(&mut self, tag: &str) {
        self.deleted.extend(self.indexes.remove(tag).map(HashSet::into_iter));
    }

    #[inline]
    pub fn has_deleted(&self) -> bool {
        !self.deleted.is_empty()
    }

    /// Returns true if one of `tags` has been deleted since the entry of slot `index` was stored.
    #[inline]
    pub fn is_deleted(&self, tags: &[Key], index: u32) -> bool {
        self.has_deleted() && tags.iter().any(|tag| !self.contains(tag, index))
    }

    #[inline(never)]
    fn contains(&self, tag: &str, index: u32) -> bool {
        self.indexes.get(tag).is_some_and(|indexes| indexes.contains(&index))
    }

    /// The next slot that had a deleted tag. [`has_deleted`](Self::has_deleted) stays true until the call after the last.
    #[inline]
    pub fn pop_deleted(&mut self) -> Option<u32> {
        loop {
            match self.deleted.last_mut()?.next() {
                None => self.deleted.pop(),
                index => return index,
            };
        }
    }
}

/// The latest tag deletions, by sequence number. A value's tags are known only when its load ends, and
/// are then checked against the deletions that overlapped the load.
pub(super) struct TagLog {
    /// Hashes suffice: a collision only costs a reload.
    hashes: VecDeque<u64>,
    sequence: u64,
    hasher: Hasher,
}

impl TagLog {
    const CAPACITY: usize = 16_384;

    pub fn new(hasher: Hasher) -> Self {
        Self { hashes: VecDeque::new(), sequence: 0, hasher }
    }

    /// The sequence number of the next deletion.
    pub fn sequence(&self) -> u64 {
        self.sequence
    }

    pub fn record(&mut self, tag: &str) {
        if self.hashes.len() == Self::CAPACITY {
            self.hashes.pop_front();
        }
        self.hashes.push_back(self.hasher.hash_one(tag));
        self.sequence += 1;
    }

    /// Returns true if a deletion with a sequence number in `from..to` may have named one of `tags`.
    #[inline]
    pub fn is_any_deleted(&self, tags: &[Key], from: u64, to: u64) -> bool {
        let oldest = self.sequence - self.hashes.len() as u64;
        let is_deleted = |tag: &Key| {
            let hash = self.hasher.hash_one(tag.as_str());
            let mut deleted = self.hashes.range((from - oldest) as usize..(to - oldest) as usize);
            deleted.any(|&other| other == hash)
        };
        from < to && tags.iter().any(|tag| from < oldest || is_deleted(tag))
    }
}
