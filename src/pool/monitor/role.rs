//! When a listed node starts to own keys, and how it stops.
//!
//! A new member owns its keys at once. If it then learns that another member does not list it, and so sends it no
//! invalidations, it acts as a client until all do. A member that leaves sets its entries aside for their next owners.

use std::sync::atomic::Ordering::SeqCst;

use futures::channel::oneshot;

use super::view::{Round, View};
use crate::limits::HANDOFF_TIMEOUT;
use crate::pool::context::COPY_FENCE_DURATION;
use crate::pool::handoff::Handoff;
use crate::pool::lifecycle::Phase;
use crate::pool::membership::Membership;
use crate::pool::peer::contact::Contact;
use crate::types::Millis;

/// After this long, a node that some member does not list owns its keys anyway.
const MAX_ADMISSION_DELAY: Millis = 30_000;

#[derive(Default)]
pub enum Role {
    #[default]
    Client,
    /// It owns its keys, and asks whether the others know that.
    Starting {
        round: Round,
        /// When it began to wait, if it has.
        waiting_since: Option<Millis>,
    },
    Waiting {
        since: Millis,
    },
    Member,
    Leaving {
        round: Round,
        deadline: Millis,
        /// Dropped when its entries have been taken.
        waiters: Vec<oneshot::Sender<()>>,
    },
}

impl Role {
    pub fn is_active(&self) -> bool {
        matches!(self, Self::Starting { .. } | Self::Member)
    }

    pub fn holds_entries(&self) -> bool {
        self.is_active() || matches!(self, Self::Leaving { .. })
    }

    /// Whether it holds entries that other members can rely on.
    pub fn is_established(&self) -> bool {
        matches!(self, Self::Member | Self::Leaving { .. })
    }

    pub fn is_joining(&self) -> bool {
        matches!(self, Self::Starting { .. } | Self::Waiting { .. })
    }

    pub fn get_round(&mut self) -> Option<&mut Round> {
        if let Self::Starting { round, .. } | Self::Leaving { round, .. } = self { Some(round) } else { None }
    }

    /// Returns whether the role has changed.
    pub fn update(
        &mut self,
        membership: &Membership,
        handoff: &Handoff,
        view: &View,
        last_round: &mut u64,
    ) -> bool {
        let mut has_changed = false;
        while let Some(next) = self.find_next(membership, view, last_round) {
            let context = &membership.context;
            (*self, has_changed) = (next, true);
            membership.set_active(self.is_active());
            // A client receives no invalidations, so entries must not cross a change of role.
            match self {
                Self::Leaving { .. } => context.registry.retire_groups(),
                Self::Member => handoff.start_pulls(None, &|_| true),
                _ => context.registry.clear_groups(),
            }
            if let Self::Starting { .. } | Self::Client = self {
                view.peers.iter().for_each(|(peer, _)| {
                    peer.update_contact(|contact| contact.restart(context.runtime.now(), self.is_active()))
                });
            }
            if let Self::Starting { .. } = self {
                context.freshness.startup_deadline.store(context.runtime.now() + COPY_FENCE_DURATION, SeqCst);
            }
        }
        has_changed
    }

    fn find_next(&self, membership: &Membership, view: &View, last_round: &mut u64) -> Option<Self> {
        let (context, now) = (&membership.context, membership.context.runtime.now());
        let is_listed = view.members.self_index.is_some() && context.lifecycle.phase() == Phase::Open;
        let find_objector = || {
            let objects = |contact: &Contact| {
                contact
                    .get_live_status()
                    .is_some_and(|it| it.is_active && (!it.lists_receiver || it.is_taking_over))
            };
            view.listed().iter().find(|(_, contact)| objects(contact))
        };
        let is_wait_over = |since: Millis| now >= since + MAX_ADMISSION_DELAY;
        let mut start = |waiting_since| Self::Starting { round: Round::start(last_round), waiting_since };
        match self {
            Self::Client | Self::Leaving { .. } if is_listed => Some(start(None)),
            Self::Client => None,
            Self::Leaving { round, deadline, .. } => {
                let is_taken = |(_, contact): &(_, Contact)| {
                    round.is_completed(contact)
                        && !contact.get_live_status().is_some_and(|it| it.is_receiver_source)
                };
                (now >= *deadline || view.peers.iter().all(is_taken)).then_some(Self::Client)
            }
            _ if !is_listed
                && self.is_active()
                && context.has_handoff()
                && context.registry.has_entries() =>
            {
                let (round, deadline) = (Round::start(last_round), now + HANDOFF_TIMEOUT);
                Some(Self::Leaving { round, deadline, waiters: Vec::new() })
            }
            _ if !is_listed => Some(Self::Client),
            Self::Starting { waiting_since, .. }
                if !waiting_since.is_some_and(is_wait_over) && find_objector().is_some() =>
            {
                Some(Self::Waiting { since: waiting_since.unwrap_or(now) })
            }
            Self::Starting { round, .. } => round.has_ended(view, &|_| true).then_some(Self::Member),
            Self::Waiting { since } => {
                (is_wait_over(*since) || find_objector().is_none()).then(|| start(Some(*since)))
            }
            Self::Member => None,
        }
    }
}
