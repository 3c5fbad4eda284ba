//! Whether a pool accepts work, and the work that closing waits for.

use std::sync::Mutex;

use crate::sync::work_tracker::WorkTracker;
use crate::types::lock;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    #[default]
    Open,
    /// Starts no invalidations, and serves peers while they take its entries.
    Leaving,
    /// Rejects new requests and invalidations. The member list stays, for those in progress.
    Draining,
    /// The member list is empty, so the groups load locally and store nothing.
    Closed,
}

#[derive(Default)]
pub(super) struct Lifecycle {
    phase: Mutex<Phase>,
    /// Responses to peers, and this node's invalidations.
    pub inbound_requests: WorkTracker,
    /// This node's get requests.
    pub outbound_requests: WorkTracker,
}

impl Lifecycle {
    pub fn phase(&self) -> Phase {
        *lock(&self.phase)
    }

    /// Moves to `next`, unless the pool is already past it.
    pub fn advance_to(&self, next: Phase) {
        let mut phase = lock(&self.phase);
        *phase = next.max(*phase);
    }
}
