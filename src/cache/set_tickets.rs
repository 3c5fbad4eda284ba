//! Sets in progress. An invalidation revokes a set's ticket, so that a delayed set cannot undo it.

use crate::types::{Hasher, Key, KeyMap, Millis, Scope};

/// An older ticket belongs to a setter that has exited.
const LIFETIME: Millis = 60_000;

struct SetTicket {
    number: u64,
    /// The batch of changes that requested it. Later rounds of that batch do not revoke it.
    batch: u64,
    tags: Vec<Key>,
    issued_at: Millis,
}

pub(crate) struct SetTickets {
    tickets: KeyMap<SetTicket>,
    last_number: u64,
    swept_at: Millis,
}

impl SetTickets {
    /// Numbers start at `seed`, so that a restarted node does not accept those of its predecessor.
    pub fn new(seed: u64) -> Self {
        Self { tickets: KeyMap::with_hasher(Hasher::with_seed(seed)), last_number: seed >> 1, swept_at: 0 }
    }

    /// Replaces the ticket of `key`, and returns the new number, which is never zero.
    pub fn issue_ticket(&mut self, key: &str, tags: Vec<Key>, batch: u64, now: Millis) -> u64 {
        if now - self.swept_at > LIFETIME {
            self.swept_at = now;
            self.retain(&|ticket| now - ticket.issued_at < LIFETIME);
        }
        self.last_number += 1;
        self.tickets.insert(key.into(), SetTicket { number: self.last_number, batch, tags, issued_at: now });
        self.last_number
    }

    /// Removes the ticket of `key` if it has `number`, and returns when it was issued.
    pub fn consume_ticket(&mut self, key: &str, number: u64) -> Option<Millis> {
        self.tickets.get(key).filter(|ticket| ticket.number == number)?;
        self.tickets.remove(key).map(|ticket| ticket.issued_at)
    }

    /// Revokes the tickets that `scope` and `name` cover, except those of `batch`.
    pub fn revoke_tickets(&mut self, scope: Scope, name: &str, batch: Option<u64>) {
        let is_exempt = |ticket: &SetTicket| Some(ticket.batch) == batch;
        match scope {
            _ if self.tickets.is_empty() => {}
            Scope::Key if self.tickets.get(name).is_some_and(is_exempt) => {}
            Scope::Key => drop(self.tickets.remove(name)),
            Scope::Tag => {
                self.retain(&|ticket| is_exempt(ticket) || !ticket.tags.iter().any(|tag| tag == name))
            }
            Scope::All => self.retain(&is_exempt),
        }
    }

    fn retain(&mut self, should_keep: &dyn Fn(&SetTicket) -> bool) {
        self.tickets.retain(|_, ticket| should_keep(ticket));
    }
}
