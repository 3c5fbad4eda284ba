//! Entries that move between nodes: reading them for their next owner, and storing those from a previous one.

use super::CacheState;
use super::flights::{Flight, FlightKind, Phase};
use super::item::Item;
use super::store::{CacheType, Store};
use crate::types::{InvalidationLevel, Key, LoadTicket, Millis, Scope};
use crate::value::Value;

/// What a node holds for a key that it is offered.
#[derive(PartialEq)]
pub(crate) enum Holding {
    Nothing,
    Copy,
    Entry,
}

impl<V: Value> CacheState<V> {
    /// Sets the entries aside, so that only transfers read them. Invalidations still apply to them.
    pub fn retire_entries(&mut self) {
        let mut store = self.store.take();
        store.invalidate_all(false);
        self.invalidate(Scope::All, "", InvalidationLevel::NEW);
        self.retired = Some(store);
    }

    #[inline]
    pub(super) fn invalidate_retired(&mut self, scope: Scope, name: &str) {
        let Some(store) = &mut self.retired else { return };
        match scope {
            Scope::Key => store.table.find(name).into_iter().for_each(|index| store.remove_entry(index)),
            Scope::Tag => store.invalidate_tag(name, true),
            Scope::All => self.retired = None,
        }
    }

    fn get_source(&mut self) -> &mut Store<V> {
        self.retired.as_mut().unwrap_or(&mut self.store)
    }

    pub fn has_entries(&self) -> bool {
        self.store.entry_count() > 0
    }

    /// By slot index: that of the next less recently used entry.
    pub fn get_recency_links(&mut self) -> Vec<u32> {
        self.get_source().table.get_older_indexes()
    }

    /// The entry of slot `index`, if it is fresh and `is_requested`. It does not count as a use.
    pub fn read_slot(
        &mut self,
        index: u32,
        now: Millis,
        is_requested: &dyn Fn(&str) -> bool,
    ) -> Option<(Key, Item<V>)> {
        let store = self.get_source();
        let key = store.table.get(index).filter(|(key, _)| is_requested(key))?.0.clone();
        Some((
            key,
            store
                .get_entry(index)
                .filter(|entry| now < entry.item.fresh_until && !entry.is_provisional)?
                .item
                .clone(),
        ))
    }

    /// Like [`read_slot`](Self::read_slot), by `key`. A client receives no invalidations for its own copies.
    pub fn read_key(&mut self, key: &str, now: Millis, is_client: bool) -> Option<Item<V>> {
        let index =
            self.get_source().table.find(key).ok().filter(|_| !is_client || self.retired.is_some())?;
        Some(self.read_slot(index, now, &|_| true)?.1)
    }

    pub fn get_holding(&mut self, key: &str) -> Holding {
        match self.find_slot(key).ok().and_then(|index| self.store.get_entry(index)) {
            None => Holding::Nothing,
            Some(entry) if entry.cache_type == CacheType::Hot => Holding::Copy,
            Some(_) => Holding::Entry,
        }
    }

    /// Stores `item` as the least recently used entry. Returns false if that would evict more than copies.
    pub fn store_transferred(&mut self, key: &Key, item: Item<V>) -> bool {
        if !self.store.free_copies_for(key, &item, self.expiry.last_time) {
            return false;
        }
        let index = self.store.get_or_insert_slot(self.find_slot(key), key);
        if let Some((ticket, Flight { phase: Phase::Recovering, .. })) =
            self.find_flight(Ok(index), FlightKind::Load)
        {
            self.complete_recovery(ticket, Some(item), false);
            return true;
        }
        self.insert_entry(index, CacheType::Main, item, false, self.clock.now());
        self.store.make_oldest(index);
        self.stats.handoffs += 1;
        true
    }

    /// Ends the recovery of load `ticket`: with the `item` of another holder, or without one by queueing the load,
    /// unless it is read-only.
    pub fn complete_recovery(&mut self, ticket: LoadTicket, item: Option<Item<V>>, is_client: bool) {
        if !self.flights.get(ticket).is_some_and(|flight| flight.phase == Phase::Recovering) {
            return;
        }
        match (item, self.flights.get(ticket)) {
            (Some(item), _) => {
                self.stats.handoffs += u64::from(self.complete_with_item(ticket, item, is_client))
            }
            (None, Some(flight)) if !flight.hints.is_read_only => {
                flight.phase = Phase::Queued;
                self.queue.schedule(ticket, &mut self.flights, false);
            }
            (None, _) => self.end_flight(ticket, None),
        }
    }

    /// Ends load `ticket` with an `item` from another node. Returns true if it is stored.
    pub fn complete_with_item(&mut self, ticket: LoadTicket, item: Item<V>, is_client: bool) -> bool {
        let slot = self.unregister_and_validate(ticket, item.tags());
        match slot {
            Some(index) if is_client => self.store.remove_slot_if_empty(index),
            Some(index) => self.insert_entry(index, CacheType::Main, item.clone(), false, self.clock.now()),
            None => {}
        }
        self.end_flight(ticket, Some(Ok(item)));
        slot.is_some() && !is_client
    }
}
