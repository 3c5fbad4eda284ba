//! The state of one group on this node. It is synchronous: it spawns nothing, and does not reference peers.
//! What must happen outside the group's lock is queued as an [`Action`].

mod admission;
mod breaker;
pub(crate) mod budget;
mod copies;
mod deadlines;
pub(crate) mod expiry;
mod failures;
pub(crate) mod flights;
pub(crate) mod hot_keys;
mod invalidation;
pub(crate) mod item;
pub(crate) mod queue;
mod reclaim;
mod report;
mod set_tickets;
pub(crate) mod shared;
pub(crate) mod stats;
mod store;
mod store_time;
mod tags;
pub(crate) mod transfer;

use std::num::NonZeroU32;
use std::sync::Arc;

use bytes::Bytes;
use futures::channel::oneshot::Sender;

use self::admission::AdmissionFilter;
use self::breaker::Breaker;
use self::budget::Budget;
use self::expiry::Expiry;
use self::flights::{CopyTtl, Flight, FlightKind, FlightStart, Flights, Phase};
use self::hot_keys::HotKeys;
use self::item::{Item, Outcome};
use self::queue::{Dispatch, LoadQueue};
use self::set_tickets::SetTickets;
use self::stats::Stats;
use self::store::{CacheType, Store};
use self::tags::TagLog;
use crate::error::Error;
use crate::event::Event;
use crate::lru::table::Position;
use crate::runtime::Runtime;
use crate::types::{FOREVER, Hasher, InvalidationLevel, Key, LoadHints, LoadTicket, Millis, Scope};
use crate::value::{Format, Loaded, Value};

/// The origin of a lookup.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LookupSource {
    /// The app.
    Local,
    /// The app, whose get has been counted already.
    LocalRetry,
    /// A peer, or a fetch that found none. It never reads the hot cache, and never fetches.
    Peer,
}

/// What the store holds for a key.
pub(crate) enum Cached<T> {
    /// A fresh value, or a stale one whose reload is backing off.
    Hit(T),
    /// A stale value to return while the key is refreshed.
    Stale(T, Position),
    Miss(Position),
}

pub(crate) enum Action<V> {
    /// Call the getter for these keys.
    StartLoad(Vec<(LoadTicket, Key)>),
    /// The suspended getter has a permit again.
    ResumeLoad(LoadTicket),
    /// Pass the outcome to the flight's waiters in Rust.
    NotifyWaiters(Sender<Outcome<V>>, Outcome<V>),
    /// Pass the outcome to the driver's callers, or without one abort the getter.
    NotifyDriver {
        ticket: LoadTicket,
        outcome: Option<Outcome<V>>,
        has_ended: bool,
    },
    Emit(Event),
}

/// One lock covers the entries and the flights, so a key is never between the two.
pub(crate) struct CacheState<V> {
    store: Store<V>,
    /// The entries of a member that is leaving.
    retired: Option<Store<V>>,
    pub flights: Flights<V>,
    pub breaker: Breaker,
    pub queue: LoadQueue,
    /// By [`FlightKind`]: flights up to this id have been invalidated.
    last_invalid_ids: [u64; 2],
    tag_log: TagLog,
    admission: AdmissionFilter,
    /// Sets that this node has been asked to store.
    pub inbound_sets: SetTickets,
    /// Sets that this node is sending.
    pub outbound_sets: SetTickets,
    expiry: Expiry,
    /// When the next sweep is due, and the expiry time that it was scheduled for.
    next_sweep: (Millis, Millis),
    clock: Arc<dyn Runtime>,
    has_listener: bool,
    is_closed: bool,
    pub stats: Stats,
    pub hot_keys: HotKeys,
    pub actions: Vec<Action<V>>,
}

impl<V: Value> CacheState<V> {
    pub fn new(
        clock: Arc<dyn Runtime>,
        max_bytes: usize,
        budget: Budget,
        expiry: Expiry,
        queue: LoadQueue,
        has_listener: bool,
    ) -> Self {
        let hasher = Hasher::with_seed(clock.generate_seed());
        let stale_window = expiry.stale_while_revalidate.max(expiry.stale_if_error);
        Self {
            store: Store::new(max_bytes, stale_window, budget, hasher.clone()),
            retired: None,
            flights: Flights::new(),
            breaker: Breaker::default(),
            queue,
            last_invalid_ids: [0; 2],
            tag_log: TagLog::new(hasher.clone()),
            hot_keys: HotKeys::new(hasher.clone()),
            admission: AdmissionFilter::new(max_bytes, hasher),
            inbound_sets: SetTickets::new(clock.generate_seed()),
            outbound_sets: SetTickets::new(clock.generate_seed()),
            expiry,
            next_sweep: (FOREVER, FOREVER),
            clock,
            has_listener,
            is_closed: false,
            stats: Stats::default(),
            actions: Vec::new(),
        }
    }

    /// Finds the entry of `key`, and returns what `read` takes from it if it may be served.
    /// Without an `expiry_time`, it reads the clock if it must.
    #[inline]
    pub fn lookup<T>(
        &mut self,
        key: &str,
        source: LookupSource,
        expiry_time: Option<Millis>,
        read: impl FnOnce(&Item<V>) -> T,
    ) -> Cached<T> {
        let count = u64::from(source == LookupSource::Local);
        self.stats.gets += count;
        if self.hot_keys.countdown.count_down(source == LookupSource::Local) {
            self.hot_keys.restart_countdown(Some(key), &*self.clock);
        }
        let position = self.find_slot(key);
        let Ok(index) = position else { return Cached::Miss(position) };
        let Some(entry) = self.store.get_entry(index) else { return Cached::Miss(position) };

        let (is_hot, fresh_until) = (entry.cache_type == CacheType::Hot, entry.item.fresh_until);
        let now =
            if fresh_until == FOREVER { 0 } else { expiry_time.unwrap_or_else(|| self.clock.expiry_time()) };
        let cached = if is_hot && (source == LookupSource::Peer || now >= fresh_until) {
            return Cached::Miss(position);
        } else if now < fresh_until {
            Cached::Hit(read(&entry.item))
        } else {
            let (age, expiry) = (now - fresh_until, &self.expiry);
            let is_in_backoff = entry.backoff.as_ref().is_some_and(|backoff| now < backoff.retry_at);
            if age >= expiry.stale_while_revalidate && !(is_in_backoff && age < expiry.stale_if_error) {
                return Cached::Miss(position);
            }
            self.stats.stale_hits += count;
            let stale = read(&entry.item);
            if is_in_backoff { Cached::Hit(stale) } else { Cached::Stale(stale, position) }
        };
        self.store.touch(index);
        self.stats.hits += count;
        self.stats.hot_hits += count * u64::from(is_hot);
        cached
    }

    #[inline]
    pub fn find_slot(&self, key: &str) -> Position {
        self.store.table.find(key)
    }

    /// The entry of `key`, fresh or not. It does not count as a use.
    pub fn peek(&mut self, key: &str) -> Option<&Item<V>> {
        Some(&self.store.get_entry(self.find_slot(key).ok()?)?.item)
    }

    /// The flight of `kind` that is registered at `position`.
    #[inline]
    pub fn find_flight(&mut self, position: Position, kind: FlightKind) -> Option<(LoadTicket, &Flight<V>)> {
        let number = self.store.table[position.ok()?].flights[kind as usize]?;
        let ticket = self.flights.get_ticket(number.get() as usize - 1)?;
        (ticket.id > self.last_invalid_ids[kind as usize]).then_some((ticket, self.flights.get(ticket)?))
    }

    /// Starts a flight. With a `position`, it is registered there: later callers join it, and its result is stored.
    #[inline]
    pub fn start_flight(
        &mut self,
        key: &str,
        position: Option<Position>,
        kind: FlightKind,
        hints: LoadHints,
        timeout: Millis,
    ) -> LoadTicket {
        let key = Key::new(key);
        let slot = position.map(|position| self.store.get_or_insert_slot(position, &key));
        let start = FlightStart {
            time: 0,
            tag_sequence: self.tag_log.sequence(),
            dispatch_count: 0,
            max_copy_ttl: CopyTtl::new(0),
        };
        let ticket = self.flights.insert(key, kind, start, hints, self.clock.now(), timeout);
        if let (Some(slot), Some(flight)) = (slot, self.flights.get(ticket)) {
            flight.slot = NonZeroU32::new(slot);
            self.store.table[slot].flights[kind as usize] = Some(ticket.number);
        }
        ticket
    }

    /// Starts a load. Also returns true if `may_lead` and the caller may call the getter now; otherwise it is queued.
    #[inline]
    pub fn start_load(
        &mut self,
        key: &str,
        position: Position,
        hints: LoadHints,
        may_lead: bool,
    ) -> (LoadTicket, bool) {
        let ticket = self.start_flight(key, Some(position), FlightKind::Load, hints, self.queue.load_timeout);
        let is_leader = self.queue.schedule(ticket, &mut self.flights, may_lead);
        self.stats.loads += u64::from(is_leader);
        (ticket, is_leader)
    }

    /// Records that a getter has joined load `ticket`.
    #[cold]
    pub fn mark_nested(&mut self, ticket: LoadTicket) {
        self.flights.get(ticket).into_iter().for_each(|flight| flight.hints.is_nested = true);
        self.queue.push_nested(ticket, &mut self.flights);
    }

    /// Starts as many queued loads as there are permits for.
    pub fn dispatch_loads(&mut self) {
        while self.queue.can_dispatch() {
            match self.queue.dispatch(&mut self.flights, self.clock.now()) {
                Some(Dispatch::Start(loads)) => {
                    self.stats.loads += loads.len() as u64;
                    self.actions.push(Action::StartLoad(loads));
                }
                Some(Dispatch::Resume(ticket)) => self.actions.push(Action::ResumeLoad(ticket)),
                None => {}
            }
        }
    }

    /// Ends a load with its getter's result. Returns true if that is a valid value, and so the flight's outcome.
    /// The driver has that value already, so only another outcome is sent to it.
    #[inline]
    pub fn complete_load(
        &mut self,
        ticket: LoadTicket,
        result: Result<Loaded<V>, Error>,
        is_client: bool,
    ) -> bool {
        let item = match result.and_then(|loaded| self.create_item(loaded)) {
            Ok(item) => item,
            Err(error) => {
                self.fail_flight(ticket, error);
                return false;
            }
        };
        let slot = self.unregister_and_validate(ticket, item.tags());
        let Some(flight) = self.flights.get(ticket) else { return false };
        if let Some(waiters) = flight.waiters.take() {
            self.actions.push(Action::NotifyWaiters(waiters.sender, Ok(item.clone())));
        }
        self.queue.reset_failures(Some(&flight.key));
        self.breaker.record_success();
        let now = self.clock.now();
        self.stats.record_load_time(now.saturating_sub(flight.start_time));
        self.queue.end_load(flight);
        self.flights.remove(ticket);
        match slot {
            Some(index) if is_client => self.store.remove_slot_if_empty(index),
            Some(index) => self.insert_entry(index, CacheType::Main, item, is_client, now),
            None => {}
        }
        true
    }

    /// Ends a flight without storing anything. Without an `outcome`, its waiters repeat their lookup.
    pub fn end_flight(&mut self, ticket: LoadTicket, outcome: Option<Outcome<V>>) {
        self.unregister(ticket);
        self.notify(ticket, outcome, true);
        self.flights.remove(ticket).inspect(|flight| self.queue.end_load(flight));
    }

    /// Cancels a flight that nobody waits for, unless it is a refresh or its running getter is not `is_abortable`.
    /// With `keeps_permit`, an aborted getter counts against the limit until it returns.
    pub fn cancel_if_unused(
        &mut self,
        ticket: LoadTicket,
        keeps_permit: bool,
        is_abortable: impl FnOnce() -> bool,
    ) {
        let Some(flight) = self.flights.get(ticket).filter(|flight| !flight.is_awaited()) else { return };
        let is_running = matches!(flight.phase, Phase::Running | Phase::Aborted);
        if !self.is_closed && (flight.is_refresh || (is_running && !is_abortable())) {
            return;
        }
        if self.is_closed || !keeps_permit || flight.call.is_none() {
            return self.end_flight(ticket, None);
        }
        flight.phase = Phase::Aborted;
        self.unregister(ticket);
        self.notify(ticket, None, false);
    }

    /// Gives `outcome` to the present waiters of flight `ticket`.
    fn notify(&mut self, ticket: LoadTicket, outcome: Option<Outcome<V>>, has_ended: bool) {
        let Some(flight) = self.flights.get(ticket) else { return };
        flight.has_callers = false;
        if let (Some(waiters), Some(outcome)) = (flight.waiters.take(), &outcome) {
            self.actions.push(Action::NotifyWaiters(waiters.sender, outcome.clone()));
        }
        self.actions.push(Action::NotifyDriver { ticket, outcome, has_ended });
    }

    /// Validates `loaded`, and starts its TTL.
    #[inline]
    pub fn create_item(&mut self, loaded: Loaded<V>) -> Outcome<V> {
        self.expiry.create_item(loaded, &*self.clock)
    }

    /// Changes whenever an entry is stored.
    pub fn get_store_version(&self) -> u64 {
        self.store.budget.get_total_stored_bytes()
    }

    /// Offers the `encoded` value of `key`, which was read at `store_version`, for reuse in later answers.
    pub fn offer_encoded(&mut self, key: &str, encoded: &(Format, Bytes), store_version: u64) {
        if let (Ok(index), true) = (self.find_slot(key), store_version == self.get_store_version()) {
            self.store.offer_encoded(index, encoded);
        }
    }

    /// Stores the value of a set in the main cache.
    pub fn set(&mut self, key: &str, item: Item<V>) {
        let index = self.store.get_or_insert_slot(self.find_slot(key), &Key::new(key));
        self.insert_entry(index, CacheType::Main, item, false, self.clock.now());
    }

    /// Frees the entries, and cancels the flights that nobody waits for.
    pub fn close(&mut self) {
        self.is_closed = true;
        drop(self.store.take());
        self.invalidate(Scope::All, "", InvalidationLevel::NEW);
        self.flights
            .get_tickets()
            .into_iter()
            .for_each(|ticket| self.cancel_if_unused(ticket, false, || true));
        self.next_sweep = (FOREVER, FOREVER);
        self.flights.free_if_empty();
    }

    #[inline]
    pub fn is_closed(&self) -> bool {
        self.is_closed
    }
}
