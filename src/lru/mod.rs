//! A least-recently-used map, bounded by bytes.

pub(crate) mod table;

use std::hash::{BuildHasher, RandomState};

use self::table::Table;
use crate::types::Key;

const LIST: u32 = 0;

/// Keeps the most recently used entries whose weights add up to at most `max_bytes`.
///
/// ```
/// let mut lru = geecache::Lru::new(10);
/// let mut evicted = Vec::new();
/// for key in ["a", "b", "c"] {
///     lru.insert(key.into(), (), 5, |key, ()| evicted.push(key));
/// }
/// assert_eq!(evicted, ["a"]);
/// ```
pub struct Lru<V, S = RandomState> {
    /// Each value with its weight.
    table: Table<(V, usize), S>,
    bytes: usize,
    max_bytes: usize,
}

impl<V> Lru<V> {
    /// An empty map that holds at most `max_bytes`.
    pub fn new(max_bytes: usize) -> Self {
        Self::with_hasher(max_bytes, RandomState::new())
    }
}

impl<V, S: BuildHasher> Lru<V, S> {
    /// Like [`new`](Lru::new), with `hasher`.
    pub fn with_hasher(max_bytes: usize, hasher: S) -> Self {
        Self { table: Table::new(hasher), bytes: 0, max_bytes }
    }

    /// The value of `key`, which becomes the most recently used.
    pub fn get(&mut self, key: &str) -> Option<&mut V> {
        let index = self.table.find(key).ok()?;
        self.table.touch(LIST, index);
        Some(&mut self.table[index].0)
    }

    /// The value of `key`. The order does not change.
    pub fn peek(&self, key: &str) -> Option<&V> {
        Some(&self.table[self.table.find(key).ok()?].0)
    }

    /// Replaces the value of `key`, and passes the evicted entries to `on_evict`, oldest first.
    /// If `weight` exceeds `max_bytes`, only removes the old value and returns `false`.
    pub fn insert(&mut self, key: Key, value: V, weight: usize, mut on_evict: impl FnMut(Key, V)) -> bool {
        self.remove(&key);
        let (Err(hash), Some(limit)) = (self.table.find(&key), self.max_bytes.checked_sub(weight)) else {
            return false;
        };
        while self.bytes > limit
            && let Some((key, value)) = self.pop_oldest()
        {
            on_evict(key, value);
        }
        let index = self.table.insert(hash, key, (value, weight));
        self.table.touch(LIST, index);
        self.bytes += weight;
        true
    }

    /// Removes the value of `key`.
    pub fn remove(&mut self, key: &str) -> Option<V> {
        Some(self.remove_at(self.table.find(key).ok()?)?.1)
    }

    /// The value that would be evicted next.
    pub fn oldest(&self) -> Option<&V> {
        Some(&self.table[self.table.get_oldest(LIST)?].0)
    }

    /// Removes the least recently used entry.
    pub fn pop_oldest(&mut self) -> Option<(Key, V)> {
        self.remove_at(self.table.get_oldest(LIST)?)
    }

    fn remove_at(&mut self, index: u32) -> Option<(Key, V)> {
        let (key, (value, weight)) = self.table.remove(index)?;
        self.bytes -= weight;
        Some((key, value))
    }

    /// Removes every entry and frees the memory.
    pub fn clear(&mut self)
    where
        S: Clone,
    {
        *self = Self::with_hasher(self.max_bytes, self.table.hasher().clone());
    }

    /// The sum of the entries' weights.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The number of entries.
    pub fn len(&self) -> usize {
        self.table.len()
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}
