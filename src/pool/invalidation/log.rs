//! The invalidations that this node has applied in the last few seconds.
//!
//! A batch is _open_ until its sender reports that every member has applied it. While it is, another member may
//! still have an old value, so what arrives from there must not be kept.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::Arc;

use crate::types::{Hasher, Millis, NumberMap, Scope};
use crate::wire::Change;

/// Further records displace the oldest. A query that reaches back to those is then answered with "yes".
const MAX_RECORDS: usize = 1 << 17;
/// Bounds the senders whose progress is remembered.
const MAX_SENDERS: usize = 4_096;

#[derive(Clone, Copy)]
pub struct Record {
    pub sender: u64,
    /// The number of its batch. Zero for a late delivery, and the maximum if the sender does not number them.
    pub sequence: u64,
    /// Counted over all records ever added.
    pub offset: u64,
    time: Millis,
    /// Hashes suffice: a collision only costs a copy or a reload.
    hash: u64,
    /// The offset of the previous record with that hash.
    previous: Option<u64>,
}

pub struct InvalidationLog {
    records: VecDeque<Record>,
    /// The offset of the first of `records`.
    head_offset: u64,
    /// By hash: the offset of the latest record.
    latest_offsets: NumberMap<u64>,
    /// The time of the latest record that has been displaced.
    displaced_at: Option<Millis>,
    /// By sender: the lowest number of a batch that may be open.
    pub first_open_sequences: Arc<NumberMap<u64>>,
    /// By sender: the lowest number of a batch whose overwrites are still valid.
    first_valid_sequences: NumberMap<u64>,
    retention: Millis,
    hasher: Hasher,
}

impl InvalidationLog {
    pub fn new(retention: Millis, hasher: Hasher) -> Self {
        let (records, head_offset, displaced_at, latest_offsets, first_open_sequences, first_valid_sequences) =
            Default::default();
        Self {
            records,
            head_offset,
            latest_offsets,
            displaced_at,
            first_open_sequences,
            first_valid_sequences,
            retention,
            hasher,
        }
    }

    pub fn record_change(&mut self, sender: u64, sequence: u64, change: &Change, now: Millis) {
        self.remove_old_records(now);
        let hash = self.hasher.hash_one((change.group.as_str(), change.scope() as u8, change.get_name()));
        let offset = self.get_end_offset();
        let previous = self.latest_offsets.insert(hash, offset);
        self.records.push_back(Record { sender, sequence, offset, time: now, hash, previous });
    }

    pub fn remove_old_records(&mut self, now: Millis) {
        let is_full = self.records.len() >= MAX_RECORDS;
        let full_offset = self.head_offset + u64::from(is_full);
        while let Some(record) = self.records.pop_front_if(|record| {
            self.head_offset < full_offset || record.time.saturating_add(self.retention) < now
        }) {
            if self.latest_offsets.get(&record.hash) == Some(&self.head_offset) {
                self.latest_offsets.remove(&record.hash);
            }
            self.head_offset += 1;
            self.displaced_at = Some(record.time);
            if self.records.is_empty() {
                (self.records, self.latest_offsets) = Default::default();
            }
        }
    }

    pub fn get_end_offset(&self) -> u64 {
        self.head_offset + self.records.len() as u64
    }

    /// No record from this time on has been removed.
    pub fn get_complete_since(&self) -> Millis {
        self.displaced_at.map_or(0, |time| time + 1)
    }

    pub fn record_progress(&mut self, sender: u64, first_open_sequence: u64) {
        if self.first_open_sequences.len() >= MAX_SENDERS {
            self.first_open_sequences = Arc::default();
        }
        if first_open_sequence > self.first_open_sequences.get(&sender).copied().unwrap_or(0) {
            Arc::make_mut(&mut self.first_open_sequences).insert(sender, first_open_sequence);
        }
    }

    /// Records a late delivery from `sender`, which may have overtaken its batches up to `last_sequence`.
    pub fn record_delivery(&mut self, sender: u64, last_sequence: u64) {
        if self.first_valid_sequences.len() >= MAX_SENDERS {
            self.first_valid_sequences.clear();
        }
        let first = self.first_valid_sequences.entry(sender).or_default();
        *first = last_sequence.saturating_add(1).max(*first);
    }

    /// Whether `sender` has finished batch `sequence`, or may have given up on this node since it began.
    pub fn is_outdated(&self, sender: u64, sequence: u64) -> bool {
        [&*self.first_open_sequences, &self.first_valid_sequences]
            .iter()
            .any(|map| map.get(&sender).is_some_and(|&first| sequence < first))
    }

    /// Whether a record from `since` on satisfies `predicate`, and may name exactly `group`, `scope` and `name`.
    pub fn has_change(
        &self,
        (group, scope, name): (&str, Scope, &str),
        since: Millis,
        predicate: &mut dyn FnMut(&Record) -> bool,
    ) -> bool {
        if since < self.get_complete_since() {
            return true;
        }
        if self.records.back().is_none_or(|record| record.time < since) {
            return false;
        }
        let mut offset = self.latest_offsets.get(&self.hasher.hash_one((group, scope as u8, name))).copied();
        while let Some(record) =
            offset.and_then(|offset| self.records.get(offset.checked_sub(self.head_offset)? as usize))
            && record.time >= since
        {
            if predicate(record) {
                return true;
            }
            offset = record.previous;
        }
        false
    }

    /// Like [`has_change`](Self::has_change), for every change that covers an entry with `key` and `tags`.
    pub fn covers_entry(
        &self,
        group: &str,
        key: &str,
        tags: &[impl AsRef<str>],
        since: Millis,
        predicate: &mut dyn FnMut(&Record) -> bool,
    ) -> bool {
        let mut has_change = |group, scope, name| self.has_change((group, scope, name), since, predicate);
        // A change without a group covers all groups.
        has_change(group, Scope::Key, key)
            || [group, ""].into_iter().any(|group| {
                has_change(group, Scope::All, "")
                    || tags.iter().any(|tag| has_change(group, Scope::Tag, tag.as_ref()))
            })
    }
}

impl Record {
    /// `first_open_sequences` is that of the log, or an earlier copy of it.
    pub fn is_open(&self, first_open_sequences: &NumberMap<u64>) -> bool {
        self.sequence >= first_open_sequences.get(&self.sender).copied().unwrap_or(1)
    }
}
