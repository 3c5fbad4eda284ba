//! Frees memory: evicts entries for new ones, and sweeps expired and invalidated entries in slices.

use super::budget::Budget;
use super::item::Item;
use super::stats::Stats;
use super::store::CacheType;
use super::store_time::StoreTime;
use super::{Action, CacheState};
use crate::event::Event;
use crate::types::{FOREVER, Key, Millis};
use crate::value::Value;

/// The most invalidated entries, or blocks of expired ones, that one sweep removes: a few milliseconds of work.
const SWEEP_STEPS: usize = 1_024;
/// How long an expired entry may stay, so that one sweep removes many.
const SWEEP_DELAY: Millis = 250;

impl<V: Value> CacheState<V> {
    #[inline]
    pub(super) fn insert_entry(
        &mut self,
        index: u32,
        cache_type: CacheType,
        item: Item<V>,
        is_client: bool,
        now: Millis,
    ) {
        let times = (self.expiry.last_time, StoreTime::new(now));
        let on_evict =
            |key: &Key| record_eviction(key, &mut self.stats, self.has_listener.then_some(&mut self.actions));
        self.store.insert_entry(index, cache_type, item, is_client, times, on_evict);
        if self.store.get_next_expiry() < self.next_sweep.1 {
            self.schedule_sweep();
        }
    }

    #[inline]
    pub fn budget(&self) -> &Budget {
        &self.store.budget
    }

    /// See [`BudgetMember::get_oldest_age`](budget::BudgetMember::get_oldest_age).
    pub fn get_oldest_age(&mut self, expiry_time: Millis) -> Option<u32> {
        let (age, _) = self.store.find_oldest()?;
        Some(if self.store.get_next_removal_time() <= expiry_time { u32::MAX } else { age })
    }

    /// See [`BudgetMember::evict`](budget::BudgetMember::evict).
    pub fn evict(&mut self, min_age: u32, target_bytes: usize, expiry_time: Millis) {
        while self.budget().used_bytes() > target_bytes {
            if !self.store.reclaim_next(expiry_time) {
                let Some((_, index)) = self.store.find_oldest().filter(|&(age, _)| age >= min_age) else {
                    break;
                };
                let actions = self.has_listener.then_some(&mut self.actions);
                self.store.evict(index, |key| record_eviction(key, &mut self.stats, actions));
            }
        }
        self.store.table.free_empty_pages();
    }

    /// Returns true if it has removed everything that is invalidated, or expired by `expiry_time`.
    pub(super) fn sweep(&mut self, expiry_time: Millis) -> bool {
        self.expiry.last_time = self.expiry.last_time.max(expiry_time);
        (0..SWEEP_STEPS).any(|_| !self.store.reclaim_next(expiry_time))
    }

    #[cold]
    pub(super) fn schedule_sweep(&mut self) {
        let removal_time = self.store.get_next_removal_time();
        let delay = removal_time
            .checked_sub(self.clock.expiry_time())
            .map_or(1, |delay| delay.saturating_add(SWEEP_DELAY));
        let deadline = if removal_time == FOREVER { FOREVER } else { self.clock.now().saturating_add(delay) };
        self.next_sweep = (deadline, removal_time);
    }
}

#[inline]
fn record_eviction<V>(key: &Key, stats: &mut Stats, actions: Option<&mut Vec<Action<V>>>) {
    stats.evictions += 1;
    actions.into_iter().for_each(|actions| actions.push(Action::Emit(Event::Evicted { key: key.clone() })));
}
