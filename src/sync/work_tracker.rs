//! Counts work in progress, to bound it and to wait for its completion.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use futures::channel::oneshot;

use crate::types::lock;

/// Clones share the count.
#[derive(Clone, Default)]
pub struct WorkTracker(Arc<Counter>);

#[derive(Default)]
struct Counter {
    total: AtomicUsize,
    idle_waiters: Mutex<Vec<oneshot::Sender<()>>>,
}

/// Subtracts its amount from the tracker's total on drop.
pub struct WorkGuard(Arc<Counter>, usize);

impl WorkTracker {
    pub fn track_work(&self, amount: usize) -> WorkGuard {
        self.0.total.fetch_add(amount, SeqCst);
        WorkGuard(self.0.clone(), amount)
    }

    pub fn get_total(&self) -> usize {
        self.0.total.load(SeqCst)
    }

    /// Returns `None` if the total has reached `limit`.
    pub fn try_track_work(&self, amount: usize, limit: usize) -> Option<WorkGuard> {
        (self.get_total() < limit).then(|| self.track_work(amount))
    }

    pub async fn wait_until_idle(&self) {
        let (sender, receiver) = oneshot::channel();
        lock(&self.0.idle_waiters).push(sender);
        if self.get_total() > 0 {
            let _ = receiver.await;
        }
    }
}

impl Drop for WorkGuard {
    fn drop(&mut self) {
        if self.0.total.fetch_sub(self.1, SeqCst) == self.1 {
            let waiters = std::mem::take(&mut *lock(&self.0.idle_waiters));
            drop(waiters);
        }
    }
}
