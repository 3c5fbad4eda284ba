//! Notices that this member may have missed invalidations, through a pause or a partition, and decides whether
//! its entries survive that.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use futures::channel::oneshot;

use super::view::{Round, View};
use crate::pool::context::PoolContext;
use crate::pool::freshness::MAX_STALENESS;
use crate::pool::peer::Peer;
use crate::pool::peer::contact::{Contact, Reachability};
use crate::types::{FOREVER, Key, Millis};

/// Without a quorum for this long, a member counts as isolated. It is more than two heartbeats.
const ISOLATION_DELAY: Millis = 3_000;
/// Leaves time for a late tick and a slow message.
const CLEAR_INTERVAL: Millis = MAX_STALENESS - 1_500;

/// Half of the default `peer_timeout`, after which a sender that has not raised it stops waiting for this node.
const MAX_UNDETECTED_PAUSE: Millis = 500;

/// A peer before the gap.
struct Baseline {
    url: Key,
    contact: Contact,
}

struct CatchUp {
    round: Round,
    /// The pauses that the round covers.
    pause_count: u64,
}

#[derive(Default)]
pub struct Continuity {
    /// The expiry time of the last tick, if this node is watching for pauses.
    last_tick: Option<Millis>,
    pause_count: u64,
    /// Set from the start of a gap until this node has caught up.
    baselines: Option<Vec<Baseline>>,
    catch_up: Option<CatchUp>,
    /// Each get that waits, with the pause count at its start.
    waiters: Vec<(u64, oneshot::Sender<()>)>,
    is_isolated: bool,
    /// After a pause, a peer that was silent before it is not waited for. After a partition, all were.
    must_await_all: bool,
    last_clear: Millis,
    /// This node's `NodeStatus.gap_count`.
    pub gap_count: u64,
}

impl Continuity {
    pub fn is_current(&self) -> bool {
        self.baselines.is_none()
    }

    pub fn is_isolated(&self) -> bool {
        self.is_isolated
    }

    pub fn get_round(&mut self) -> Option<&mut Round> {
        Some(&mut self.catch_up.as_mut()?.round)
    }

    /// Must precede everything that this node learns after a pause, so that the baselines are from before it.
    pub fn detect_pause(&mut self, context: &PoolContext, create_view: impl FnOnce() -> View) {
        let now = context.runtime.expiry_time();
        if self.last_tick.is_some_and(|tick| now >= get_pause_deadline(context, tick)) {
            self.last_tick = Some(now);
            if context.runtime.is_clock_real() {
                self.pause_count += 1;
                self.begin_gap(&create_view());
                context.freshness.pause_deadline.store(0, SeqCst);
            }
        }
    }

    /// The event loop has had a turn, so requests that were waiting have been read.
    pub fn record_tick(&mut self, context: &PoolContext) {
        self.last_tick = self.last_tick.map(|_| context.runtime.expiry_time());
    }

    fn begin_gap(&mut self, view: &View) {
        let create_baseline = |(peer, contact): &(Arc<Peer>, Contact)| Baseline {
            url: peer.url.clone(),
            contact: contact.clone(),
        };
        self.baselines.get_or_insert_with(|| view.listed().iter().map(create_baseline).collect());
    }

    /// Resolves once the invalidations that finished before this call have been applied.
    pub fn subscribe(&mut self) -> oneshot::Receiver<()> {
        let (sender, receiver) = oneshot::channel();
        self.waiters.push((self.pause_count, sender));
        receiver
    }

    /// `holds_entries` is false for a node that has nothing to keep current.
    pub fn update(&mut self, context: &PoolContext, view: &View, holds_entries: bool, last_round: &mut u64) {
        if !holds_entries {
            *self = Self { gap_count: self.gap_count + u64::from(!self.is_current()), ..Self::default() };
            return context.freshness.pause_deadline.store(FOREVER, SeqCst);
        }
        let (now, was_isolated) = (context.runtime.now(), self.is_isolated);
        let is_paused = self.catch_up.is_none() && context.freshness.pause_deadline.load(SeqCst) == 0;
        let mut must_catch_up = is_paused;
        let was_responsive = |url: &Key| {
            self.must_await_all
                || !self
                    .baselines
                    .iter()
                    .flatten()
                    .any(|it| it.url == *url && it.contact.reachability == Reachability::Silent)
        };
        if let Some(CatchUp { round, pause_count }) =
            self.catch_up.take_if(|it| it.round.has_ended(view, &was_responsive))
        {
            if view.is_self_lagging() || !self.is_confirmed(view, &round) {
                self.drop_entries(context);
            }
            self.waiters.retain(|(count, _)| *count > pause_count);
            self.baselines = None;
            // A process that stalls again and again still answers the gets of each round.
            must_catch_up = pause_count < self.pause_count;
        }
        if self.catch_up.is_none() && !must_catch_up {
            let quorum_time = view.get_quorum_time(now);
            self.is_isolated = now >= quorum_time + ISOLATION_DELAY && context.runtime.is_clock_real();
            must_catch_up = was_isolated && !self.is_isolated;
            if self.is_isolated {
                self.begin_gap(view);
                if now >= quorum_time.max(self.last_clear) + CLEAR_INTERVAL {
                    self.drop_entries(context);
                }
            }
        }
        if must_catch_up {
            self.begin_gap(view);
            (self.is_isolated, self.must_await_all) = (false, was_isolated);
            self.catch_up = Some(CatchUp { round: Round::start(last_round), pause_count: self.pause_count });
            // Without peers the round has ended already.
            return self.update(context, view, holds_entries, last_round);
        }
        let is_watching = !view.peers.is_empty();
        self.last_tick = is_watching.then(|| self.last_tick.unwrap_or_else(|| context.runtime.expiry_time()));
        let deadline = self.last_tick.map_or(FOREVER, |tick| get_pause_deadline(context, tick));
        context.freshness.pause_deadline.store(if self.catch_up.is_some() { 0 } else { deadline }, SeqCst);
        if self.catch_up.is_none() {
            self.waiters.clear();
        }
    }

    fn drop_entries(&mut self, context: &PoolContext) {
        (self.last_clear, self.gap_count) = (context.runtime.now(), self.gap_count + 1);
        context.registry.clear_groups();
    }

    /// Whether every invalidation of the gap is known to a peer that has delivered it. A peer that ran throughout
    /// and missed nothing knows them all, and so do all the peers together if none was replaced.
    fn is_confirmed(&self, view: &View, round: &Round) -> bool {
        let (mut has_witness, mut are_all_same) = (false, true);
        for Baseline { url, contact } in self.baselines.iter().flatten() {
            let current = view.find_contact(url).filter(|contact| round.is_completed(contact));
            let statuses = contact.status.as_deref().zip(current.and_then(Contact::get_live_status));
            let statuses =
                statuses.filter(|(old, new)| old.incarnation == new.incarnation && new.lists_receiver);
            has_witness |= statuses.is_some_and(|(old, new)| {
                old.is_active && new.is_active && new.is_current && old.gap_count == new.gap_count
            });
            are_all_same &= statuses.is_some();
        }
        has_witness || are_all_same
    }
}

fn get_pause_deadline(context: &PoolContext, last_tick: Millis) -> Millis {
    last_tick.saturating_add(context.options.peer_timeout.div_ceil(2).min(MAX_UNDETECTED_PAUSE))
}
