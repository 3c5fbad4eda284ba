//! Decides whether a value that a peer has sent is kept as a copy.

use super::CacheState;
use super::item::Outcome;
use super::store::{CacheType, Entry};
use crate::types::{FOREVER, LoadTicket, Millis};
use crate::value::Value;

impl<V: Value> CacheState<V> {
    /// Ends a fetch with a peer's outcome, and keeps a copy for at most `max_copy_ttl`: always while memory is free,
    /// and otherwise if the key is fetched often.
    pub fn complete_fetch(
        &mut self,
        ticket: LoadTicket,
        outcome: Outcome<V>,
        max_copy_ttl: Millis,
        is_client: bool,
    ) {
        let item = match outcome {
            Ok(item) => item,
            Err(error) => return self.fail_flight(ticket, error),
        };
        if let Some(index) = self.unregister_and_validate(ticket, item.tags())
            && let Some(flight) = self.flights.get(ticket)
        {
            let (time, ttl) =
                (flight.start.time, max_copy_ttl.min(flight.start.max_copy_ttl.get()).min(self.expiry.ttl));
            let is_fresh_entry =
                |entry: &Entry<V>| entry.cache_type == CacheType::Main && time < entry.item.fresh_until;
            if self.store.get_entry(index).is_some_and(|entry| is_fresh_entry(entry)) {
                // It has been handed over meanwhile.
            } else if ttl > 0
                && item.fresh_until > 0
                && (self.store.has_free_memory(&flight.key, &item)
                    || self.admission.record_and_admit(&flight.key, time))
            {
                let mut copy = item.clone();
                copy.fresh_until = item.fresh_until.min(time.saturating_add(ttl));
                self.expiry.last_time = self.expiry.last_time.max(time);
                let is_provisional = flight.start.max_copy_ttl.get() != FOREVER;
                self.insert_entry(index, CacheType::Hot, copy, is_client, self.clock.now());
                if is_provisional && self.store.table.get(index).is_some() {
                    self.store.get_entry(index).into_iter().for_each(|entry| entry.is_provisional = true);
                }
            } else {
                // An entry here is expired.
                self.store.count_removal(index, time);
                self.store.remove_entry(index);
            }
        }
        self.end_flight(ticket, Some(Ok(item)));
    }
}
