//! What a get needs to know of whether this member's entries are current. The monitor writes it.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed, Ordering::SeqCst};

use futures::channel::oneshot;

use crate::runtime::Runtime;
use crate::types::{FOREVER, Millis, lock};

/// The longest that a member serves a value while it cannot know of invalidations.
pub(crate) const MAX_STALENESS: Millis = 10_000;

pub(super) struct Freshness {
    /// The expiry time by which the monitor must have run again. It is zero while this node catches up.
    pub pause_deadline: AtomicU64,
    /// The longest life of a new copy.
    pub max_copy_ttl: AtomicU64,
    /// Zero unless this node is a new member that has not heard from all others. It waits for them until this time.
    pub startup_deadline: AtomicU64,
    /// Dropped when that has ended.
    pub startup_waiters: Mutex<Vec<oneshot::Sender<()>>>,
    /// Increases whenever a peer turns out to be a new process.
    pub restart_count: AtomicU64,
}

impl Freshness {
    pub fn new() -> Self {
        let (startup_deadline, startup_waiters, restart_count) = Default::default();
        let (pause_deadline, max_copy_ttl) = (FOREVER.into(), FOREVER.into());
        Self { pause_deadline, max_copy_ttl, startup_deadline, startup_waiters, restart_count }
    }

    /// Whether this node may have missed invalidations while it was not running.
    #[inline]
    pub fn may_be_stale(&self, runtime: &dyn Runtime, expiry_time: Option<Millis>) -> bool {
        match self.pause_deadline.load(Relaxed) {
            FOREVER => false,
            0 => true,
            deadline => {
                expiry_time.unwrap_or_else(|| runtime.expiry_time()) >= deadline && runtime.is_clock_real()
            }
        }
    }

    pub fn is_starting(&self) -> bool {
        self.startup_deadline.load(SeqCst) > 0
    }

    pub fn end_startup(&self) {
        self.startup_deadline.store(0, SeqCst);
        drop(std::mem::take(&mut *lock(&self.startup_waiters)));
    }
}
