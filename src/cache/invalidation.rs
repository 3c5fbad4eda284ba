//! Invalidates entries and flights, and keeps the result of an invalidated flight from being stored.

use super::CacheState;
use super::flights::FlightKind;
use super::item::Item;
use crate::types::{InvalidationLevel, Key, LoadTicket, Scope};
use crate::value::Value;

impl<V: Value> CacheState<V> {
    /// Invalidates the entries that `scope` and `name` cover. Their flights still answer their waiters, but take
    /// no new ones and store nothing.
    pub fn invalidate(&mut self, scope: Scope, name: &str, level: InvalidationLevel) {
        let is_full = level != InvalidationLevel::HotOnly;
        match scope {
            Scope::Key if let Ok(index) = self.find_slot(name) => {
                let [load, fetch] = &mut self.store.table[index].flights;
                (*load, *fetch) = (load.filter(|_| !is_full), None);
                self.store.invalidate_entry(index, is_full);
            }
            Scope::Key => {}
            Scope::Tag => self.store.invalidate_tag(name, is_full),
            Scope::All => self.store.invalidate_all(is_full),
        }
        if scope != Scope::Key {
            // Any fetch may return a value with the tag. Repeating it is cheap, as the owner shares its load.
            self.last_invalid_ids[FlightKind::Fetch as usize] = self.flights.last_id();
            if !self.sweep(0) {
                self.schedule_sweep();
            }
            self.store.table.free_empty_pages();
        }
        let InvalidationLevel::Full { batch, keeps_outbound_sets } = level else { return };
        self.invalidate_retired(scope, name);
        match scope {
            Scope::Key => {}
            Scope::Tag => self.tag_log.record(name),
            Scope::All => self.last_invalid_ids[FlightKind::Load as usize] = self.flights.last_id(),
        }
        // A failed load has no tags, so a tag may cover any key.
        self.stop_pacing((scope == Scope::Key).then_some(name));
        self.inbound_sets.revoke_tickets(scope, name, batch);
        if !keeps_outbound_sets {
            self.outbound_sets.revoke_tickets(scope, name, None);
        }
    }

    /// The load fence. Unregisters flight `ticket`, and returns its slot unless it was invalidated meanwhile.
    /// The caller fills that slot or removes it.
    #[inline]
    pub(super) fn unregister_and_validate(&mut self, ticket: LoadTicket, tags: &[Key]) -> Option<u32> {
        let flight = self.flights.get(ticket)?;
        let (index, kind) = (flight.slot.take()?.get(), flight.kind as usize);
        self.store.table.get(index).filter(|(_, slot)| slot.flights[kind] == Some(ticket.number))?;
        self.store.table[index].flights[kind] = None;
        let is_valid = ticket.id > self.last_invalid_ids[kind]
            && !self.tag_log.is_any_deleted(tags, flight.start.tag_sequence, self.tag_log.sequence());
        if !is_valid {
            self.store.remove_slot_if_empty(index);
        }
        is_valid.then_some(index)
    }

    /// Unregisters a flight that stores nothing. Returns false if it was invalidated meanwhile.
    pub(super) fn unregister(&mut self, ticket: LoadTicket) -> bool {
        self.unregister_and_validate(ticket, &[])
            .inspect(|&index| self.store.remove_slot_if_empty(index))
            .is_some()
    }

    /// The sequence number of the next tag deletion.
    pub fn tag_sequence(&self) -> u64 {
        self.tag_log.sequence()
    }

    /// Returns true if a tag deletion with a sequence number in `from..to` may cover `item`.
    pub fn is_tag_deleted(&self, item: &Item<V>, from: u64, to: u64) -> bool {
        self.tag_log.is_any_deleted(item.tags(), from, to)
    }
}
