//! What the status exchanges with one peer have shown.

use std::sync::Arc;

use crate::types::Millis;
use crate::wire::NodeStatus;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Reachability {
    #[default]
    Unknown,
    Reachable,
    /// Its process is not running.
    Refused,
    Silent,
}

#[derive(Clone, Default)]
pub struct Contact {
    pub reachability: Reachability,
    /// Its latest. A node of version 0.1 has none.
    pub status: Option<Arc<NodeStatus>>,
    /// When it last showed that it would deliver invalidations to this node. At first, when it was listed.
    pub connected_at: Millis,
    /// When it last answered a status or sent one.
    pub heard_at: Millis,
    /// When a status last went to it or came from it.
    pub exchanged_at: Millis,
    pub open_request_count: u32,
    /// Whether it is yet to be sent a change of this node's status.
    pub has_unsent_news: bool,
    /// The latest round of this node in which a request to it has ended.
    pub completed_round: u64,
    /// Whether, as far as any member reports, it has applied every invalidation.
    pub is_current: bool,
    /// Whether some member reports undelivered invalidations for it.
    pub is_reported_lagging: bool,
}

impl Contact {
    /// Begins the exchanges at `now`, or ends them. A client would not notice that a status has become outdated.
    pub fn restart(&mut self, now: Millis, keeps_status: bool) {
        self.connected_at = now;
        self.status.take_if(|_| !keeps_status);
    }

    /// Its status, unless the last request to it failed.
    pub fn get_live_status(&self) -> Option<&NodeStatus> {
        self.status.as_deref().filter(|_| self.reachability == Reachability::Reachable)
    }

    /// Whether it has said that it owns no keys: it is a client, is waiting to join, or has left.
    pub fn is_inactive(&self) -> bool {
        self.status.as_ref().is_some_and(|status| !status.is_active)
    }
}
