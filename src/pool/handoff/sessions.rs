//! The giving side of a transfer: walks a group's entries from the most recently used, one page for each request.

use std::sync::Mutex;

use crate::limits::PEERS;
use crate::pool::membership::{Members, Membership};
use crate::pool::registry::EntryCursor;
use crate::ring::Ring;
use crate::types::{Key, Millis, lock};
use crate::wire::{Header, Page, Transfer};

const IDLE_TIMEOUT: Millis = 10_000;
/// Sessions that start this close together share one snapshot of the group's order.
const SNAPSHOT_LIFETIME: Millis = 200;
const MAX_SESSIONS: usize = 4 * PEERS;

struct Session {
    /// The requester's `Header.sender` and `Transfer.id`.
    id: (u64, u64),
    group: Key,
    cursor: EntryCursor,
    ring: Ring,
    /// By index on `ring`: whether the requester counts that member as an owner.
    is_owner: Vec<bool>,
    requester_index: Option<usize>,
    snapshot_time: Millis,
    last_used: Millis,
}

#[derive(Default)]
pub struct Sessions(Mutex<Vec<Session>>);

impl Sessions {
    /// `None` if this node has nothing more for the requester.
    pub fn create_page(&self, membership: &Membership, header: &Header) -> Option<Page> {
        let (context, transfer) = (&membership.context, header.transfer.as_deref()?);
        let group = context.registry.find_group(&header.group).filter(|_| context.has_handoff())?;
        group.check_version(Some(&header.version)).ok()?;
        if context.freshness.may_be_stale(&*context.runtime, None) {
            return Some(Page::default());
        }
        let (id, now, mut sessions) = ((header.sender, transfer.id), context.runtime.now(), lock(&self.0));
        let mut session = match sessions.iter().position(|session| session.id == id) {
            Some(index) => sessions.swap_remove(index),
            None if sessions.len() >= MAX_SESSIONS => return None,
            None => {
                let is_recent =
                    |it: &&Session| it.group == header.group && now < it.snapshot_time + SNAPSHOT_LIFETIME;
                let (cursor, snapshot_time) = sessions.iter().find(is_recent).map_or_else(
                    || (group.create_cursor(), now),
                    |session| (EntryCursor { index: 0, ..session.cursor.clone() }, session.snapshot_time),
                );
                let (ring, is_owner, requester_index) = find_ring(&membership.members(), transfer);
                let group = Key::new(&header.group);
                Session { id, group, cursor, ring, is_owner, requester_index, snapshot_time, last_used: now }
            }
        };
        drop(sessions);
        let Session { ring, is_owner, requester_index, cursor, .. } = &mut session;
        let is_requested = |key: &str| {
            let owner = ring.owner(key).filter(|&index| is_owner[index]);
            owner.or_else(|| ring.owners(key).find(|&index| is_owner[index])) == *requester_index
        };
        let page = group.read_page(cursor, &is_requested, header.accepts_packed);
        if !page.is_last {
            lock(&self.0).push(Session { last_used: now, ..session });
        }
        Some(page)
    }

    pub fn remove_idle(&self, now: Millis) {
        lock(&self.0).retain(|session| now < session.last_used + IDLE_TIMEOUT);
    }
}

/// Skipping members of a ring equals a ring without them, so this node's own serves whenever it has all the owners.
fn find_ring(members: &Members, transfer: &Transfer) -> (Ring, Vec<bool>, Option<usize>) {
    let mut urls: Vec<&str> = members.listed().iter().map(|peer| peer.url.as_str()).collect();
    let mut ring = members.ring.clone();
    if !transfer.owners.iter().all(|url| urls.contains(&url.as_str())) {
        urls = transfer.owners.iter().map(String::as_str).collect();
        ring = Ring::new(&urls);
    }
    let is_owner = urls.iter().map(|url| transfer.owners.iter().any(|owner| owner == url)).collect();
    (ring, is_owner, urls.iter().position(|url| *url == transfer.url))
}
