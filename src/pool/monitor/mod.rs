//! Members exchange their status about once a second, and at once when it changes. From that the monitor derives
//! this node's [role], its [continuity], and which peers it may copy from for long.

mod continuity;
mod role;
mod view;

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use futures::FutureExt;
use futures::channel::oneshot;

use self::continuity::Continuity;
use self::role::Role;
use self::view::{TICKS_PER_TIMEOUT, View};
use super::context::PeerObserver;
use super::freshness::MAX_STALENESS;
use super::handoff::Handoff;
use super::lifecycle::Phase;
use super::membership::Membership;
use super::options::Topology;
use super::peer::contact::{Contact, Reachability};
use super::peer::{Peer, PeerStatus};
use crate::sync::work_tracker::WorkGuard;
use crate::types::{FOREVER, Key, Millis, lock};
use crate::wire::{Header, Kind, NodeStatus};

const HEARTBEAT_INTERVAL: Millis = 1_000;
const MAX_TICK_INTERVAL: Millis = HEARTBEAT_INTERVAL / 4;
/// For one peer. Further changes are coalesced, so that changes which cause each other cannot multiply.
const MAX_OPEN_STATUS_REQUESTS: u32 = 8;

pub(super) struct Monitor {
    membership: Arc<Membership>,
    handoff: Arc<Handoff>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    role: Role,
    continuity: Continuity,
    last_round: u64,
    last_status_sequence: u64,
    /// What every peer has last been sent.
    published: Summary,
    /// The peers that it has reported as lagging to a third node.
    reported_urls: Vec<Key>,
    is_ticking: bool,
}

/// The parts of the status whose change is sent to every peer at once.
#[derive(Clone, Copy, Default, PartialEq)]
struct Summary {
    is_active: bool,
    is_current: bool,
    is_taking_over: bool,
    round: u64,
}

impl Monitor {
    pub fn new(membership: Arc<Membership>, handoff: Arc<Handoff>) -> Arc<Self> {
        let monitor = Arc::new(Self { membership, handoff, state: Mutex::default() });
        let _ = monitor.membership.context.observer.set(Arc::downgrade(&monitor) as _);
        monitor
    }

    /// Locks the state, and first checks for a pause.
    fn lock_state(&self) -> MutexGuard<'_, State> {
        let (context, mut state) = (&self.membership.context, lock(&self.state));
        state.continuity.detect_pause(context, || View::new(self.membership.members()));
        state
    }

    /// Runs `change`, which may alter the member list or the phase, and acts on the result.
    pub fn update<T>(self: &Arc<Self>, change: impl FnOnce() -> T) -> T {
        let mut state = self.lock_state();
        let result = change();
        self.evaluate(&mut state);
        result
    }

    /// Resolves once this node has applied the invalidations that it may have missed before this call.
    pub fn catch_up(self: &Arc<Self>) -> oneshot::Receiver<()> {
        let mut state = self.lock_state();
        let caught_up = state.continuity.subscribe();
        if state.continuity.get_round().is_none() {
            self.evaluate(&mut state);
        }
        caught_up
    }

    /// Resolves when the next owners have taken this node's entries. `None` if it is not leaving.
    pub fn subscribe_to_handoff(&self) -> Option<oneshot::Receiver<()>> {
        let Role::Leaving { waiters, .. } = &mut lock(&self.state).role else { return None };
        let (sender, receiver) = oneshot::channel();
        waiters.push(sender);
        Some(receiver)
    }

    /// Records the `status` in a request, and whether that `is_late_delivery` of invalidations.
    pub fn handle_status(self: &Arc<Self>, status: Option<NodeStatus>, is_late_delivery: bool) {
        let (mut state, members) = (self.lock_state(), self.membership.members());
        if let Some(peer) =
            members.others().find(|peer| status.as_ref().is_some_and(|status| peer.url == status.url))
        {
            self.record_status(&state.role, peer, status, self.membership.context.runtime.now());
        }
        if is_late_delivery {
            let State { role, continuity, .. } = &mut *state;
            // This node can no longer confirm that another has missed nothing.
            continuity.gap_count += 1;
            role.get_round().into_iter().chain(continuity.get_round()).for_each(|round| round.tick_count = 0);
        }
        self.evaluate(&mut state);
    }

    /// The status for the node at `url`.
    pub fn get_status(&self, url: &str) -> Option<NodeStatus> {
        let mut state = self.lock_state();
        self.create_status(&mut state, url)
    }

    fn evaluate(self: &Arc<Self>, state: &mut State) {
        let Self { membership, handoff, .. } = &**self;
        let (context, State { role, continuity, last_round, .. }) = (&membership.context, &mut *state);
        if context.topology != Topology::Failover {
            let is_active =
                membership.members().self_index.is_some() && context.lifecycle.phase() == Phase::Open;
            if membership.set_active(is_active) != is_active {
                context.registry.clear_groups();
            }
            return;
        }
        membership.remove_departed();
        let mut view = View::new(membership.members());
        if role.update(membership, handoff, &view, last_round) {
            view = View::new(view.members);
        }
        update_current_peers(&view);
        continuity.update(context, &view, role.holds_entries(), last_round);

        let is_answered = |contact: &Contact| contact.reachability != Reachability::Unknown;
        if !matches!(role, Role::Starting { .. }) {
            context.freshness.end_startup();
        }
        let has_all_reports = view.listed().iter().all(|(_, contact)| {
            is_answered(contact)
                && (contact.reachability == Reachability::Refused || contact.get_live_status().is_some())
        });
        let max_copy_ttl = match continuity.is_isolated() {
            true => 0,
            false if has_all_reports && !role.is_joining() => FOREVER,
            false => MAX_STALENESS,
        };
        context.freshness.max_copy_ttl.store(max_copy_ttl, SeqCst);

        let is_running = role.holds_entries() || role.is_joining();
        let summary = self.summarize(state);
        let previous = std::mem::replace(&mut state.published, summary);
        // A report of a lagging peer stops transfers from it, so its end must not wait for a heartbeat.
        let has_caught_up =
            |url: &Key| !view.peers.iter().any(|(peer, _)| peer.url == *url && peer.is_lagging());
        let has_outdated_report = state.reported_urls.iter().any(has_caught_up);
        if has_outdated_report {
            state.reported_urls.clear();
        }
        let has_news = summary != previous || has_outdated_report;
        for (peer, contact) in
            view.peers.iter().filter(|_| is_running || previous.is_active || previous.is_current)
        {
            let is_new = contact.open_request_count == 0 && contact.completed_round == 0;
            if has_news && contact.open_request_count >= MAX_OPEN_STATUS_REQUESTS {
                peer.update_contact(|contact| contact.has_unsent_news = true);
            } else if has_news
                || is_new
                || (contact.has_unsent_news && contact.open_request_count < MAX_OPEN_STATUS_REQUESTS)
            {
                self.send_status(state, peer);
            }
        }
        if is_running && !view.peers.is_empty() && !std::mem::replace(&mut state.is_ticking, true) {
            context.runtime.spawn(Self::run_ticker(Arc::downgrade(self)).boxed());
        }
    }

    fn summarize(&self, state: &State) -> Summary {
        Summary {
            is_active: state.role.is_active(),
            is_current: state.continuity.is_current() && state.role.is_established(),
            is_taking_over: self.handoff.is_taking_over(),
            round: state.last_round,
        }
    }

    fn create_status(&self, state: &mut State, receiver_url: &str) -> Option<NodeStatus> {
        let (context, members) = (&self.membership.context, self.membership.members());
        let Summary { is_active, is_current, is_taking_over, round } = self.summarize(state);
        let receiver = members.others().find(|peer| peer.url == receiver_url);
        let lagging: Vec<&Key> =
            members.others().filter(|peer| peer.is_lagging()).map(|peer| &peer.url).collect();
        for &url in &lagging {
            if url != receiver_url && !state.reported_urls.contains(url) {
                state.reported_urls.push(url.clone());
            }
        }
        state.last_status_sequence += 1;
        (context.topology == Topology::Failover).then(|| NodeStatus {
            incarnation: context.id,
            sequence: state.last_status_sequence,
            url: members.own_url.as_deref().unwrap_or_default().into(),
            round,
            is_active,
            is_current,
            gap_count: state.continuity.gap_count,
            lagging: lagging.iter().map(|url| url.as_str().into()).collect(),
            lists_receiver: receiver.is_some(),
            is_receiver_down: receiver.is_some_and(|peer| peer.status() == PeerStatus::Down),
            has_handoff: context.has_handoff() && state.role.is_established(),
            is_receiver_source: context.has_handoff()
                && (matches!(state.role, Role::Starting { .. }) || self.handoff.has_source(receiver_url)),
            is_taking_over,
        })
    }

    /// Sends an empty `DROP` with this node's status. Its failure does not mark `peer` down.
    fn send_status(self: &Arc<Self>, state: &mut State, peer: &Arc<Peer>) {
        self.send_status_with(state, peer, String::new(), None);
    }

    /// `guard` is held until the request ends.
    fn send_status_with(
        self: &Arc<Self>,
        state: &mut State,
        peer: &Arc<Peer>,
        announcement: String,
        guard: Option<WorkGuard>,
    ) {
        let context = &self.membership.context;
        let (monitor, peer, round, sent_at) =
            (Arc::downgrade(self), peer.clone(), state.last_round, context.runtime.now());
        let status = self.create_status(state, &peer.url).map(Box::new);
        peer.update_contact(|contact| {
            (contact.exchanged_at, contact.open_request_count) = (sent_at, contact.open_request_count + 1);
            contact.has_unsent_news = false;
        });
        let header = Header { kind: Kind::Drop.into(), announcement, status, ..Header::default() };
        let task = peer.request_ack(context.encode_header(header)).map(move |result| {
            let Some(monitor) = monitor.upgrade() else { return };
            let mut state = monitor.lock_state();
            match result {
                Ok(ack) => {
                    monitor.record_status(&state.role, &peer, ack.status.map(|status| *status), sent_at)
                }
                // A status may have come from it since.
                Err(error) => peer.update_contact(|contact| {
                    if contact.heard_at <= sent_at || contact.completed_round < round {
                        contact.reachability =
                            if error.is_refusal { Reachability::Refused } else { Reachability::Silent };
                    }
                }),
            }
            peer.update_contact(|contact| {
                contact.open_request_count -= 1;
                contact.completed_round = contact.completed_round.max(round);
            });
            monitor.evaluate(&mut state);
            drop(guard);
        });
        context.runtime.spawn(task.boxed());
    }

    /// `peer` had `status` at `time` or later.
    fn record_status(&self, role: &Role, peer: &Arc<Peer>, status: Option<NodeStatus>, time: Millis) {
        if let Role::Client = role {
            return;
        }
        let (context, old) = (&self.membership.context, peer.get_contact().status);
        let is_restarted =
            old.as_ref().map(|old| old.incarnation) != status.as_ref().map(|new| new.incarnation);
        let is_outdated = !is_restarted
            && old.as_ref().zip(status.as_ref()).is_some_and(|(old, new)| new.sequence < old.sequence);
        let status = if is_outdated { old.clone() } else { status.map(Arc::new) };
        peer.update_contact(|contact| {
            if status.as_ref().is_none_or(|status| status.lists_receiver && !status.is_receiver_down) {
                contact.connected_at = contact.connected_at.max(time);
            }
            (contact.reachability, contact.status) = (Reachability::Reachable, status.clone());
            (contact.heard_at, contact.exchanged_at) =
                (context.runtime.now(), contact.exchanged_at.max(time));
        });
        let Some(status) = status else { return };
        context.freshness.restart_count.fetch_add(is_restarted.into(), SeqCst);
        if is_restarted || old.as_ref().is_some_and(|old| old.round != status.round) {
            peer.resume_invalidations();
        }
        let is_leaving = |status: &NodeStatus| status.has_handoff && !status.is_active;
        if is_leaving(&status) && !old.is_some_and(|old| is_leaving(&old)) {
            // An earlier leaver may hold keys that were meant for this one.
            self.handoff.start_pulls(None, &|peer| peer.get_contact().is_inactive() || peer.is_departing());
        }
    }

    /// Sends `url` to each peer, unless the previous announcement to it is still in flight. Returns those peers.
    pub fn announce(self: &Arc<Self>, url: &str) -> Vec<Arc<Peer>> {
        let (mut state, members) = (self.lock_state(), self.membership.members());
        let send_announcement = |peer: &Arc<Peer>| {
            let guard = peer.announcements.try_track_work(1, 1)?;
            self.send_status_with(&mut state, peer, url.into(), Some(guard));
            Some(peer.clone())
        };
        members.others().filter_map(send_announcement).collect()
    }

    async fn run_ticker(monitor: Weak<Self>) {
        let Some(context) = monitor.upgrade().map(|monitor| monitor.membership.context.clone()) else {
            return;
        };
        let interval = (context.options.peer_timeout / TICKS_PER_TIMEOUT).clamp(1, MAX_TICK_INTERVAL);
        loop {
            context.runtime.sleep_in_background(context.runtime.now() + interval).await;
            // A timer alone does not show that the event loop is serving requests.
            context.runtime.yield_now().await;
            if !monitor.upgrade().is_some_and(|monitor| monitor.handle_tick()) {
                return;
            }
        }
    }

    /// Returns whether to keep ticking.
    fn handle_tick(self: &Arc<Self>) -> bool {
        let (context, mut state) = (&self.membership.context, self.lock_state());
        let (now, members, State { role, continuity, .. }) =
            (context.runtime.now(), self.membership.members(), &mut *state);
        continuity.record_tick(context);
        role.get_round().into_iter().chain(continuity.get_round()).for_each(|round| round.tick_count += 1);
        lock(&context.invalidation_log).remove_old_records(now);
        self.handoff.remove_idle_sessions();
        self.evaluate(&mut state);
        state.is_ticking =
            (state.role.holds_entries() || state.role.is_joining()) && members.others().next().is_some();
        for peer in members.others() {
            let Contact { exchanged_at, open_request_count, status, .. } = peer.get_contact();
            // One exchange serves both nodes, so the one with the higher id lets the other start it.
            let delay = status
                .filter(|status| status.is_active && status.incarnation < context.id)
                .map_or(0, |_| 2 * MAX_TICK_INTERVAL);
            if state.is_ticking && open_request_count == 0 && now >= exchanged_at + HEARTBEAT_INTERVAL + delay
            {
                self.send_status(&mut state, peer);
            }
        }
        state.is_ticking
    }
}

/// Marks the peers that are reachable, have caught up, and that no member has undelivered invalidations for.
fn update_current_peers(view: &View) {
    let reports = view.peers.iter().filter(|(_, contact)| contact.reachability != Reachability::Refused);
    let lagging: Vec<&String> =
        reports.flat_map(|(_, contact)| &contact.status).flat_map(|status| &status.lagging).collect();
    for (peer, contact) in &view.peers {
        let is_reported_lagging = lagging.iter().any(|url| **url == peer.url);
        let is_current = !is_reported_lagging
            && contact.get_live_status().is_some_and(|status| status.is_current && status.lists_receiver);
        peer.update_contact(|contact| {
            (contact.is_current, contact.is_reported_lagging) = (is_current, is_reported_lagging)
        });
    }
}

impl PeerObserver for Monitor {
    fn create_delivery_header(&self, url: &Key) -> Header {
        let status = self.get_status(url).map(Box::new);
        // A member reports the lagging peers until they have caught up. A client may exit, so the receiver takes over.
        let missed =
            status.iter().filter(|_| self.membership.is_client()).flat_map(|status| status.lagging.clone());
        let last_sequence = self.membership.context.last_sequence.load(SeqCst);
        Header { missed: missed.collect(), status, last_sequence, ..Header::default() }
    }

    fn handle_change(self: Arc<Self>, url: &Key) {
        let (mut state, members) = (self.lock_state(), self.membership.members());
        let is_waiting = |contact: Contact| {
            contact.get_live_status().is_some_and(|status| !status.is_current || !status.is_active)
        };
        if let Some(peer) = members.others().find(|peer| peer.url == *url && is_waiting(peer.get_contact())) {
            self.send_status(&mut state, peer);
        }
        self.evaluate(&mut state);
    }
}
