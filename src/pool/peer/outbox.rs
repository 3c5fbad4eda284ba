//! The invalidations that one peer has missed.

use std::collections::VecDeque;
use std::hash::BuildHasher;

use crate::limits::{BATCH_BYTES, BATCH_ITEMS};
use crate::types::{Hasher, Key, NumberMap, Scope};
use crate::wire::Change;

/// The memory of a queued change beyond its name.
const BYTES_PER_CHANGE: usize = 96;

#[derive(PartialEq, Hash)]
struct Missed {
    group: Key,
    scope: i32,
    name: Key,
}

impl Missed {
    fn get_size(&self) -> usize {
        BYTES_PER_CHANGE + self.group.len() + self.name.len()
    }
}

#[derive(Default)]
pub(super) struct Outbox {
    changes: VecDeque<Missed>,
    /// By hash: the offset of the latest equal change.
    offsets: NumberMap<u64>,
    bytes: usize,
    /// The offset of the first of `changes`, counted over all changes ever queued.
    head_offset: u64,
    /// The changes before this offset are in a request, which the peer may have applied already.
    unsent_offset: u64,
    open_delivery_count: u32,
}

/// The offset after the last change of one delivery.
pub(super) struct EndOffset(u64);

impl Outbox {
    /// Queues `change` unless an equal one is unsent. Past `max_bytes`, all become a `clear` of each group.
    pub fn push(&mut self, change: &Change, max_bytes: usize) {
        self.append(Missed {
            group: Key::new(&change.group),
            scope: change.scope,
            name: change.get_name().into(),
        });
        if self.bytes > max_bytes {
            let head_offset = self.head_offset + self.changes.len() as u64;
            let full = std::mem::replace(
                self,
                Self { head_offset, open_delivery_count: self.open_delivery_count, ..Self::default() },
            );
            for Missed { group, .. } in full.changes {
                self.append(Missed { group, scope: Scope::All.into(), name: Key::default() });
            }
        }
    }

    fn append(&mut self, change: Missed) {
        let hash = Hasher::default().hash_one(&change);
        let unsent_offset = self.offsets.get(&hash).filter(|&&offset| offset >= self.unsent_offset);
        if unsent_offset.is_none_or(|offset| self.changes[(offset - self.head_offset) as usize] != change) {
            self.offsets.insert(hash, self.head_offset + self.changes.len() as u64);
            self.bytes += change.get_size();
            self.changes.push_back(change);
        }
    }

    /// Calls `write` for the changes that fit one request. They stay queued until `acknowledge`.
    pub fn write_changes(&mut self, mut write: impl FnMut(&Change)) -> EndOffset {
        let (mut end, mut bytes) = (self.head_offset, 0);
        for missed in self.changes.iter().take(BATCH_ITEMS) {
            let (group, name) = (missed.group.as_str().into(), missed.name.as_str().into());
            write(&Change { group, scope: missed.scope, name, ..Change::default() });
            (end, bytes) = (end + 1, bytes + missed.get_size());
            if bytes > BATCH_BYTES {
                break;
            }
        }
        self.unsent_offset = self.unsent_offset.max(end);
        self.open_delivery_count += 1;
        EndOffset(end)
    }

    /// After a failed delivery, which will be repeated.
    pub fn mark_unsent(&mut self) {
        self.open_delivery_count -= 1;
        if self.open_delivery_count == 0 {
            self.unsent_offset = self.head_offset;
        }
    }

    pub fn acknowledge(&mut self, EndOffset(end): EndOffset) {
        self.open_delivery_count -= 1;
        while self.head_offset < end
            && let Some(change) = self.changes.pop_front()
        {
            self.head_offset += 1;
            self.bytes -= change.get_size();
        }
        self.unsent_offset = self.unsent_offset.max(self.head_offset);
        if self.changes.is_empty() {
            (self.changes, self.offsets) = Default::default();
        }
    }

    pub fn get_bytes(&self) -> usize {
        self.bytes
    }

    pub fn len(&self) -> usize {
        self.changes.len()
    }
}
