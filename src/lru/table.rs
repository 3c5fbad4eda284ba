//! A hash table whose slots have stable indexes and can be linked into recency lists.

use std::hash::BuildHasher;
use std::ops::{Index, IndexMut};

use hashbrown::HashTable;

use crate::types::Key;

/// The number of recency lists. List `n` is circular, and index `n` is its sentinel.
pub(crate) const LIST_COUNT: u32 = 2;
/// Slots are allocated in pages, because doubling one array would hold up to three times its size.
const PAGE_SIZE: usize = 1_024;

struct Slot<T> {
    key: Key,
    hash: u32,
    value: T,
}

#[derive(Clone, Copy)]
struct Links {
    previous: u32,
    next: u32,
}

/// The index of a key's slot, or the hash to insert the key with.
pub(crate) type Position = Result<u32, u32>;

pub(crate) struct Table<T, S> {
    indexes: HashTable<u32>,
    pages: Vec<Vec<Option<Slot<T>>>>,
    /// By index. A slot that is in no list links to itself.
    links: Vec<Links>,
    free_indexes: Vec<u32>,
    /// The most slots in use since the empty pages were last freed.
    peak_len: usize,
    hasher: S,
}

impl<T, S: BuildHasher> Table<T, S> {
    pub fn new(hasher: S) -> Self {
        let (indexes, pages, links, free_indexes) = Default::default();
        let mut table = Self { indexes, pages, links, free_indexes, peak_len: 0, hasher };
        (0..LIST_COUNT).for_each(|_| _ = table.allocate_index());
        table
    }

    pub fn hasher(&self) -> &S {
        &self.hasher
    }

    #[inline]
    pub fn find(&self, key: &str) -> Position {
        let hash = self.hasher.hash_one(key) as u32;
        let has_key = |&index: &u32| {
            get_slot(&self.pages, index).is_some_and(|slot| are_equal(slot.key.as_bytes(), key.as_bytes()))
        };
        self.indexes.find(widen_hash(hash), has_key).copied().ok_or(hash)
    }

    /// Adds a slot for `key`, for which [`find`](Self::find) returned `Err(hash)`, and returns its index.
    #[inline]
    pub fn insert(&mut self, hash: u32, key: Key, value: T) -> u32 {
        let index = self.free_indexes.pop().unwrap_or_else(|| self.allocate_index());
        let (page, offset) = (&mut self.pages[index as usize / PAGE_SIZE], index as usize % PAGE_SIZE);
        if offset >= page.len() {
            page.resize_with((offset + 1).next_power_of_two(), || None);
        }
        page[offset] = Some(Slot { key, hash, value });
        let get_hash = |&index: &u32| get_slot(&self.pages, index).map_or(0, |slot| widen_hash(slot.hash));
        self.indexes.insert_unique(widen_hash(hash), index, get_hash);
        self.peak_len = self.peak_len.max(self.len());
        index
    }

    fn allocate_index(&mut self) -> u32 {
        let index = self.links.len();
        self.links.push(Links { previous: index as u32, next: index as u32 });
        self.pages.resize_with(index / PAGE_SIZE + 1, Vec::new);
        index as u32
    }

    #[inline]
    pub fn remove(&mut self, index: u32) -> Option<(Key, T)> {
        let slot = self.pages[index as usize / PAGE_SIZE][index as usize % PAGE_SIZE].take()?;
        if let Ok(entry) = self.indexes.find_entry(widen_hash(slot.hash), |&other| other == index) {
            entry.remove();
        }
        self.unlink(index);
        self.free_indexes.push(index);
        Some((slot.key, slot.value))
    }

    #[inline]
    pub fn get(&self, index: u32) -> Option<(&Key, &T)> {
        get_slot(&self.pages, index).map(|slot| (&slot.key, &slot.value))
    }

    /// The least recently used slot of `list`.
    #[inline]
    pub fn get_oldest(&self, list: u32) -> Option<u32> {
        Some(self.links[list as usize].next).filter(|&index| index != list)
    }

    /// Makes slot `index` the most recently used of `list`.
    #[inline]
    pub fn touch(&mut self, list: u32, index: u32) {
        self.unlink(index);
        let links = self.links.as_mut_slice();
        let previous = std::mem::replace(&mut links[list as usize].previous, index);
        links[previous as usize].next = index;
        links[index as usize] = Links { previous, next: list };
    }

    /// Makes slot `index` the least recently used of `list`.
    pub fn make_oldest(&mut self, list: u32, index: u32) {
        self.unlink(index);
        // That links it before the oldest slot, which is where the circular list starts.
        self.touch(self.links[list as usize].next, index);
    }

    /// By index: the next less recently used slot. A sentinel has the most recently used one.
    pub fn get_older_indexes(&self) -> Vec<u32> {
        self.links.iter().map(|links| links.previous).collect()
    }

    #[inline]
    pub fn unlink(&mut self, index: u32) {
        let links = self.links.as_mut_slice();
        let Links { previous, next } = links[index as usize];
        links[previous as usize].next = next;
        links[next as usize].previous = previous;
        links[index as usize] = Links { previous: index, next: index };
    }

    /// Frees the pages that have no slot in use, each time that the table has shrunk to a quarter.
    pub fn free_empty_pages(&mut self) {
        if self.peak_len > PAGE_SIZE && self.len() <= self.peak_len / 4 {
            self.peak_len = self.len();
            self.pages
                .iter_mut()
                .filter(|page| page.iter().all(Option::is_none))
                .for_each(|page| *page = Vec::new());
        }
    }

    pub fn len(&self) -> usize {
        self.indexes.len()
    }
}

impl<T, S> Index<u32> for Table<T, S> {
    type Output = T;

    #[inline]
    fn index(&self, index: u32) -> &T {
        &get_slot(&self.pages, index).expect("the slot is in use").value
    }
}

impl<T, S> IndexMut<u32> for Table<T, S> {
    #[inline]
    fn index_mut(&mut self, index: u32) -> &mut T {
        let slot = &mut self.pages[index as usize / PAGE_SIZE][index as usize % PAGE_SIZE];
        &mut slot.as_mut().expect("the slot is in use").value
    }
}

#[inline]
fn get_slot<T>(pages: &[Vec<Option<Slot<T>>>], index: u32) -> Option<&Slot<T>> {
    pages.get(index as usize / PAGE_SIZE)?.get(index as usize % PAGE_SIZE)?.as_ref()
}

/// Compares eight bytes at a time. In WebAssembly, `==` compares one.
#[inline]
fn are_equal(left: &[u8], right: &[u8]) -> bool {
    let to_word = |bytes: &[u8; 8]| u64::from_ne_bytes(*bytes);
    let (Some(left_end), Some(right_end)) = (left.last_chunk(), right.last_chunk()) else {
        return left == right;
    };
    left.len() == right.len()
        && to_word(left_end) == to_word(right_end)
        && left.as_chunks().0.iter().map(to_word).eq(right.as_chunks().0.iter().map(to_word))
}

/// hashbrown reads both ends of a hash.
fn widen_hash(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}
