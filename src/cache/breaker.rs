//! Notices that this node's getter fails for every key, as when it has lost its database, so that its loads can
//! move to another member. Moving a load adds no call to the origin; only the occasional probe does.

use crate::types::{Key, Millis};

/// This many different keys in a row must fail.
const FAILURE_THRESHOLD: usize = 5;
/// A probe needs both this many redirected loads and this much time since the last.
const REDIRECTS_PER_PROBE: u32 = 10;
const PROBE_INTERVAL: Millis = 250;

#[derive(Default)]
pub(crate) struct Breaker {
    failed_keys: Vec<Key>,
    redirect_count: u32,
    next_probe_time: Millis,
}

impl Breaker {
    #[inline]
    pub fn is_open(&self) -> bool {
        self.failed_keys.len() == FAILURE_THRESHOLD
    }

    #[inline]
    pub(super) fn record_success(&mut self) {
        self.failed_keys.clear();
    }

    pub(super) fn record_failure(&mut self, key: &Key) {
        if !self.is_open() && !self.failed_keys.contains(key) {
            self.failed_keys.push(key.clone());
        }
    }

    /// Returns whether the key should also be loaded here, to find out whether the getter works again.
    pub fn record_redirect(&mut self, now: Millis) -> bool {
        self.redirect_count += 1;
        let should_probe = self.redirect_count >= REDIRECTS_PER_PROBE && now >= self.next_probe_time;
        if should_probe {
            (self.redirect_count, self.next_probe_time) = (0, now + PROBE_INTERVAL);
        }
        should_probe
    }
}
