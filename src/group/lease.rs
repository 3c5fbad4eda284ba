//! The loads of a store. The owner of a key registers the flight, and grants its first caller a lease. That caller runs
//! its closure on its own node, renews the lease meanwhile, and returns it with the outcome. If the lease is released
//! or expires, the flight ends with [`Error::Declined`], and its callers ask again.

use std::pin::pin;
use std::sync::Arc;

use futures::FutureExt;

use super::answers::decode_answer;
use super::get::Caller;
use super::state::{GroupInner, State};
use crate::cache::LookupSource;
use crate::cache::flights::{Flight, FlightKind, Phase};
use crate::cache::item::Outcome;
use crate::error::Error;
use crate::lru::table::Position;
use crate::pool::{GetClient, GroupDescriptor, Pool};
use crate::runtime::run_with_deadline;
use crate::types::{FOREVER, LoadHints, LoadTicket, Millis};
use crate::value::Value;
use crate::wire::{Answer, Status};

/// The low bits of a lease hold the index of its flight.
const INDEX_BITS: u32 = 24;
const RENEWALS_PER_TIMEOUT: Millis = 4;

/// A lease that this node holds. Dropping it releases it.
pub(super) struct Lease {
    client: Arc<GetClient>,
    group: GroupDescriptor,
    id: Option<u64>,
}

impl Lease {
    fn send_update(&self, update: Answer) -> impl Future<Output = bool> + use<> {
        self.client.update_lease(&self.group, &Answer { lease: self.id.unwrap_or_default(), ..update })
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        drop(self.id.map(|_| self.send_update(Status::Declined.into())));
    }
}

impl<V: Value> GroupInner<V> {
    /// Returns a flight that repeats the lookup once the other holders of `key` have been asked, if there may be any.
    pub(super) fn recover_for_store(
        self: &Arc<Self>,
        state: &mut State<V>,
        key: &str,
        position: Position,
        caller: Caller,
    ) -> Option<LoadTicket> {
        let pool = self.options.pool.as_ref().filter(|_| !caller.is_recovered)?;
        let flight = state.cache.find_flight(position, FlightKind::Load);
        let is_leader = flight.is_none();
        let ticket = match flight {
            Some((ticket, Flight { phase, .. })) => (*phase == Phase::Recovering).then_some(ticket)?,
            None => {
                self.may_have_holder(state, key, position, pool).then_some(())?;
                self.start_recovery(
                    state,
                    key,
                    position,
                    LoadHints { is_read_only: true, ..caller.hints },
                    pool,
                )
            }
        };
        // For a later caller, the lookup finds the value only if no invalidation has covered it.
        let recovered = self
            .subscribe(state, ticket)
            .wait()
            .map(move |outcome| outcome.filter(|outcome| is_leader && outcome.is_ok()))
            .boxed();
        Some(self.defer_get(state, key, Caller { is_recovered: true, ..caller }, recovered))
    }

    /// Starts the load of a closure, which needs no permit.
    pub(super) fn start_closure(
        &self,
        state: &mut State<V>,
        key: &str,
        position: Option<Position>,
        caller: Caller,
    ) -> LoadTicket {
        let ticket = state.cache.start_flight(
            key,
            position,
            FlightKind::Load,
            caller.hints,
            self.options.load_timeout,
        );
        state.cache.flights.get(ticket).into_iter().for_each(|flight| flight.phase = Phase::Leased);
        state.cache.stats.loads += u64::from(!caller.needs_lease);
        ticket
    }

    /// Leaves load `ticket` to a peer for the duration of a lease. Returns what that peer is answered with.
    pub(super) fn grant_lease(&self, state: &mut State<V>, ticket: LoadTicket) -> Error {
        if let Some(flight) = state.cache.flights.get(ticket) {
            flight.is_refresh = true;
            let deadline = flight.start_time.saturating_add(self.options.load_timeout);
            let expiry = self.runtime.now().saturating_add(self.get_lease_duration());
            state.cache.flights.set_phase(ticket, Phase::Leased, deadline.min(expiry));
        }
        Error::Leased(self.get_lease_id(ticket).into())
    }

    fn get_lease_duration(&self) -> Millis {
        self.options
            .pool
            .as_ref()
            .map_or(FOREVER, Pool::peer_timeout)
            .min(self.options.load_timeout.div_ceil(2))
    }

    fn get_lease_id(&self, ticket: LoadTicket) -> u64 {
        (ticket.id.wrapping_add(self.lease_salt) << INDEX_BITS) | ticket.index() as u64
    }

    /// Renews, releases or completes a lease that this node has granted. `Status::Lease` confirms that the lease is
    /// renewed, or that its value is stored.
    pub(super) fn update_lease(self: &Arc<Self>, update: Answer) -> Status {
        let (id, is_renewal) = (update.lease, update.status() == Status::Heartbeat);
        let outcome =
            decode_answer(update, &self.getter).filter(|outcome| !matches!(outcome, Err(Error::Leased(_))));
        let mut state = self.lock_state();
        let ticket = state.cache.flights.get_ticket((id % (1 << INDEX_BITS)) as usize);
        let is_confirmed = ticket.filter(|&ticket| self.get_lease_id(ticket) == id).is_some_and(|ticket| {
            match outcome.unwrap_or(Err(Error::Declined)) {
                Ok(item) => {
                    let item = item.start_ttl_at(self.runtime.expiry_time());
                    return state.cache.complete_with_item(ticket, item, self.options.is_client());
                }
                Err(_) if is_renewal => drop(self.grant_lease(&mut state, ticket)),
                Err(error) => state.cache.fail_flight(ticket, error),
            }
            is_renewal
        });
        self.unlock(state);
        if is_confirmed { Status::Lease } else { Status::Declined }
    }

    pub(super) fn accept_lease(&self, client: Arc<GetClient>, id: u64) -> Lease {
        let group =
            GroupDescriptor { has_lease_updates: true, ..self.describe_request("", LoadHints::default()) };
        Lease { client, group, id: Some(id) }
    }

    /// Runs the closure of fetch `ticket`. Also returns whether the owner has stored the value under `lease`.
    pub(super) async fn run_closure(
        self: &Arc<Self>,
        ticket: LoadTicket,
        key: &str,
        lease: Option<Lease>,
    ) -> (Outcome<V>, bool) {
        let (load, waiter) = {
            let mut state = self.lock_state();
            let load = self.start_closure(
                &mut state,
                key,
                None,
                Caller::new(LookupSource::Peer, LoadHints::default()),
            );
            let waiter = self.subscribe(&mut state, load);
            self.unlock(state);
            (load, waiter)
        };
        // A client shares the fetch with no later caller.
        self.options.pool.iter().for_each(Pool::record_dispatch);
        self.getter.driver.iter().for_each(|driver| driver.forward_load(ticket, load));
        self.start_load(vec![(load, key.into())], false);
        let mut outcome = pin!(waiter.wait().map(|outcome| outcome.unwrap_or(Err(Error::Declined))));
        let Some(mut lease) = lease else { return (outcome.await, false) };
        loop {
            let renewal_time = self.runtime.now() + (self.get_lease_duration() / RENEWALS_PER_TIMEOUT).max(1);
            let Some(outcome) = run_with_deadline(&*self.runtime, renewal_time, outcome.as_mut()).await
            else {
                drop(lease.send_update(Status::Heartbeat.into()));
                continue;
            };
            let is_stored = lease.send_update(self.encode_outcome(
                &outcome,
                self.runtime.expiry_time(),
                self.getter.accepts_packed(),
            ));
            lease.id = None;
            let is_stored = is_stored.await;
            if matches!(outcome, Err(Error::Getter(_))) && self.options.stale_if_error > 0 {
                // The owner now serves its stale value, if it has one.
                let group =
                    self.describe_request(key, LoadHints { is_read_only: true, ..LoadHints::default() });
                let stale =
                    lease.client.fetch_key(&group, key).await.filter(|it| it.status() == Status::Value);
                return (
                    stale.and_then(|answer| decode_answer(answer, &self.getter)).unwrap_or(outcome),
                    false,
                );
            }
            return (outcome, is_stored);
        }
    }
}
