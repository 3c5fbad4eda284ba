//! Decides which of the entries that arrive from another node may be stored.

use std::sync::Arc;

use crate::pool::context::PoolContext;
use crate::pool::invalidation::log::Record;
use crate::types::{Key, Millis, NumberMap, lock};

/// Created before a request for entries. It blocks those that an invalidation covers which this node applied after
/// that, or which was open then, since the other node may have answered before applying it.
pub(crate) struct TransferFence {
    context: Arc<PoolContext>,
    since: Millis,
    end_offset: u64,
    first_open_sequences: Arc<NumberMap<u64>>,
    clear_count: u64,
}

impl TransferFence {
    pub(in crate::pool) fn new(context: &Arc<PoolContext>) -> Self {
        let log = lock(&context.invalidation_log);
        Self {
            // A member that has not acknowledged an older batch has been reported as missed.
            since: context.runtime.now().saturating_sub(context.options.peer_timeout.saturating_mul(2)),
            end_offset: log.get_end_offset(),
            first_open_sequences: log.first_open_sequences.clone(),
            clear_count: context.registry.get_clear_count(),
            context: context.clone(),
        }
    }

    /// Call it under the group's lock, and store the entry if it returns true.
    pub fn admit_entry(&self, group: &str, key: &str, tags: &[Key]) -> bool {
        let may_be_newer = &mut |record: &Record| {
            record.offset >= self.end_offset || record.is_open(&self.first_open_sequences)
        };
        let is_admitted = self.clear_count == self.context.registry.get_clear_count()
            && !lock(&self.context.invalidation_log).covers_entry(group, key, tags, self.since, may_be_newer);
        if is_admitted {
            self.context.record_commit();
        }
        is_admitted
    }
}
