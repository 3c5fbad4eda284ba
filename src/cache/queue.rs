//! Decides when each load calls the getter: permits, batches, load shedding, and the pacing of failing keys.

use std::collections::VecDeque;

use slab::Slab;

use super::flights::{Flight, Flights, Phase};
use crate::limits::QUEUED_LOADS;
use crate::lru::Lru;
use crate::types::{Hasher, Key, LoadTicket, Millis};

/// After this many consecutive failures of a key, its loads start [`PACING_INTERVAL`] apart.
const MAX_UNPACED_FAILURES: u32 = 3;
const PACING_INTERVAL: Millis = 100;
/// Bounds the record of failing keys. The most frequently requested stay in it.
const MAX_FAILURE_BYTES: usize = 1 << 20;
const BYTES_PER_FAILURE: usize = 80;

struct Failures {
    count: u32,
    last_start: Millis,
}

/// A running getter call of a group that has a limit.
struct GetterCall {
    open_load_count: usize,
    /// True while the getter waits for a nested get. A nested load may then borrow its permit.
    is_suspended: bool,
}

pub(crate) struct LoadQueue {
    /// In order of arrival. Each queue may hold the tickets of flights that have ended or started.
    tickets: VecDeque<LoadTicket>,
    /// Those of `tickets` that a getter waits for.
    nested_tickets: VecDeque<LoadTicket>,
    /// Suspended getters that need their permit back.
    resuming_tickets: VecDeque<LoadTicket>,
    calls: Slab<GetterCall>,
    suspended_count: usize,
    /// Since when `tickets` has not been empty, and how many calls have started since: the origin's throughput.
    backlog_start: Millis,
    backlog_call_count: u64,
    failures: Lru<Failures, Hasher>,
    max_concurrent_loads: Option<usize>,
    max_batch_size: usize,
    pub(super) load_timeout: Millis,
}

/// What a free permit is used for.
pub(super) enum Dispatch {
    Start(Vec<(LoadTicket, Key)>),
    Resume(LoadTicket),
}

impl LoadQueue {
    pub fn new(
        max_concurrent_loads: Option<usize>,
        max_batch_size: usize,
        load_timeout: Millis,
        hasher: Hasher,
    ) -> Self {
        Self {
            tickets: VecDeque::new(),
            nested_tickets: VecDeque::new(),
            resuming_tickets: VecDeque::new(),
            calls: Slab::new(),
            suspended_count: 0,
            backlog_start: 0,
            backlog_call_count: 0,
            failures: Lru::with_hasher(MAX_FAILURE_BYTES, hasher),
            max_concurrent_loads,
            max_batch_size,
            load_timeout,
        }
    }

    #[inline]
    fn has_free_permit(&self) -> bool {
        self.max_concurrent_loads.is_none_or(|limit| self.calls.len() < limit)
    }

    /// Whether a suspended getter's permit is not in use by a nested load.
    #[inline]
    fn has_idle_permit(&self) -> bool {
        self.suspended_count > 0
            && self.max_concurrent_loads.is_some_and(|limit| self.calls.len() - self.suspended_count < limit)
    }

    #[inline]
    pub fn can_dispatch(&self) -> bool {
        (!self.tickets.is_empty() && self.has_free_permit())
            || (self.has_idle_permit() && self.nested_tickets.len() + self.resuming_tickets.len() > 0)
    }

    #[inline]
    fn start_call(&mut self, open_load_count: usize) -> Option<u32> {
        self.max_concurrent_loads?;
        Some(self.calls.insert(GetterCall { open_load_count, is_suspended: false }) as u32)
    }

    /// Returns true if `may_lead` and the new load `ticket` can start now. Otherwise delays or queues it.
    #[inline]
    pub(super) fn schedule<V>(
        &mut self,
        ticket: LoadTicket,
        flights: &mut Flights<V>,
        may_lead: bool,
    ) -> bool {
        let Some(flight) = flights.get(ticket) else { return false };
        let now = flight.start_time;
        if !self.failures.is_empty()
            && let Some(failures) = self.failures.get(&flight.key)
            && failures.count >= MAX_UNPACED_FAILURES
            && now < failures.last_start + PACING_INTERVAL
        {
            let deadline = flight.deadline.min(failures.last_start + PACING_INTERVAL);
            flights.set_phase(ticket, Phase::Paced, deadline);
        } else if may_lead && self.tickets.is_empty() && self.has_free_permit() {
            (flight.phase, flight.call) = (Phase::Running, self.start_call(1));
            return true;
        } else {
            self.push(ticket, flights, now);
        }
        false
    }

    /// Queues load `ticket`, or sheds it if the loads before it would take longer than `load_timeout`.
    #[inline(never)]
    pub(super) fn push<V>(&mut self, ticket: LoadTicket, flights: &mut Flights<V>, now: Millis) {
        if find_oldest(&mut self.tickets, flights).is_none() {
            (self.backlog_start, self.backlog_call_count) = (now, 0);
        }
        let Some(flight) = flights.get(ticket) else { return };
        let (deadline, is_nested) =
            (flight.start_time.saturating_add(self.load_timeout), flight.hints.is_nested);
        // Shedding it would waste the work of the getter that waits for it.
        let is_exempt = is_nested && self.suspended_count > 0;
        let is_overloaded = self.max_concurrent_loads.is_some_and(|limit| {
            let (elapsed, queued_calls) =
                (now.saturating_sub(self.backlog_start), self.tickets.len() / self.max_batch_size);
            let is_measured = elapsed >= self.load_timeout / 10 && self.backlog_call_count >= limit as u64;
            self.tickets.len() >= QUEUED_LOADS
                || (is_measured
                    && !is_exempt
                    && elapsed * queued_calls as u64 / self.backlog_call_count > self.load_timeout)
        });
        if is_overloaded {
            flights.set_phase(ticket, Phase::Shed, now);
        } else {
            flights.set_phase(ticket, Phase::Queued, deadline);
            self.tickets.push_back(ticket);
        }
        if is_nested {
            self.push_nested(ticket, flights);
        }
    }

    /// Lets load `ticket` borrow the permit of a suspended getter.
    pub fn push_nested<V>(&mut self, ticket: LoadTicket, flights: &mut Flights<V>) {
        find_oldest(&mut self.nested_tickets, flights);
        if flights.get(ticket).is_some_and(|flight| flight.phase.is_waiting()) {
            self.nested_tickets.push_back(ticket);
        }
    }

    /// Uses a free or idle permit, if a load needs it.
    pub(super) fn dispatch<V>(&mut self, flights: &mut Flights<V>, now: Millis) -> Option<Dispatch> {
        let has_idle_permit = self.has_idle_permit();
        if let Some(ticket) = self.resuming_tickets.pop_front_if(|_| has_idle_permit) {
            self.set_suspended(ticket, flights, false);
            return flights.get(ticket).map(|_| Dispatch::Resume(ticket));
        }
        let (mut loads, has_free_permit) = (Vec::new(), self.has_free_permit());
        let queues = [(&mut self.nested_tickets, has_idle_permit), (&mut self.tickets, has_free_permit)];
        for (tickets, _) in queues.into_iter().filter(|(_, has_permit)| *has_permit) {
            while loads.len() < self.max_batch_size
                && let Some(oldest_time) = find_oldest(tickets, flights)
                // The oldest loads of a long backlog would time out while they run, and waste the origin's capacity.
                && let is_backlogged = now - oldest_time > self.load_timeout / 2
                && let Some(ticket) = if is_backlogged { tickets.pop_back() } else { tickets.pop_front() }
            {
                if let Some(flight) = flights.get(ticket).filter(|flight| flight.phase.is_waiting()) {
                    let deadline =
                        std::mem::replace(&mut flight.start_time, now).saturating_add(self.load_timeout);
                    loads.push((ticket, flight.key.clone()));
                    flights.set_phase(ticket, Phase::Running, deadline);
                }
            }
        }
        loads.first()?;
        let call = self.start_call(loads.len());
        loads.iter().for_each(|&(ticket, _)| _ = flights.get(ticket).map(|flight| flight.call = call));
        self.backlog_call_count += 1;
        // Halving both keeps the estimate recent.
        if now - self.backlog_start > self.load_timeout {
            (self.backlog_start, self.backlog_call_count) =
                (self.backlog_start.midpoint(now), self.backlog_call_count / 2);
        }
        Some(Dispatch::Start(loads))
    }

    /// Records whether the getter of load `ticket` waits for a nested get.
    pub fn set_suspended<V>(&mut self, ticket: LoadTicket, flights: &mut Flights<V>, is_suspended: bool) {
        if let Some(call) = flights.get(ticket).and_then(|flight| self.calls.get_mut(flight.call? as usize)) {
            self.suspended_count =
                self.suspended_count + usize::from(is_suspended) - usize::from(call.is_suspended);
            call.is_suspended = is_suspended;
        }
    }

    /// Queues the suspended load `ticket` for its permit.
    pub fn resume(&mut self, ticket: LoadTicket) {
        self.resuming_tickets.push_back(ticket);
    }

    /// Frees the permit of `flight`'s getter call if no other flight shares it.
    #[inline]
    pub(super) fn end_load<V>(&mut self, flight: &Flight<V>) {
        if let Some(index) = flight.call
            && let Some(call) = self.calls.get_mut(index as usize)
        {
            call.open_load_count -= 1;
            if call.open_load_count == 0 {
                self.suspended_count -= usize::from(self.calls.remove(index as usize).is_suspended);
            }
        }
    }

    pub(super) fn record_failure(&mut self, key: &Key, last_start: Millis) {
        let count = self.failures.peek(key).map_or(1, |failures| failures.count.saturating_add(1));
        self.failures.insert(
            key.clone(),
            Failures { count, last_start },
            BYTES_PER_FAILURE + key.len(),
            |_, _| {},
        );
    }

    /// Resets the failure count of `key`, or of every key. Returns false if there was none.
    #[inline]
    pub(super) fn reset_failures(&mut self, key: Option<&str>) -> bool {
        !self.failures.is_empty()
            && match key {
                Some(key) => self.failures.remove(key).is_some(),
                None => {
                    self.failures.clear();
                    true
                }
            }
    }
}

/// Removes the leading `tickets` whose loads no longer wait, and returns the start time of the first that does.
fn find_oldest<V>(tickets: &mut VecDeque<LoadTicket>, flights: &mut Flights<V>) -> Option<Millis> {
    loop {
        match flights.get(*tickets.front()?) {
            Some(flight) if flight.phase.is_waiting() => return Some(flight.start_time),
            _ => tickets.pop_front(),
        };
    }
}
