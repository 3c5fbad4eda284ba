//! A group's part in handoff: it reads and stores pages, and asks other holders for a key before the getter.

use std::pin::pin;
use std::sync::Arc;

use futures::StreamExt;
use prost::Message;

use super::answers::{decode_answer, encode_item};
use super::state::{GroupInner, State};
use crate::cache::flights::{FlightKind, Phase};
use crate::cache::item::Item;
use crate::cache::transfer::Holding;
use crate::limits::check_key;
use crate::lru::table::{LIST_COUNT, Position};
use crate::pool::{AdmitEntry, EntryCursor, GroupDescriptor, Pool, TransferFence};
use crate::runtime::run_with_deadline;
use crate::types::{Key, LoadHints, LoadTicket, Millis};
use crate::value::Value;
use crate::wire::Page;

// Each bounds the time for which one page holds the event loop.
const PAGE_BYTES: usize = 256 << 10;
const PAGE_ENTRIES: usize = 2_000;
const PAGE_SLOTS: usize = 10_000;
/// A load waits for other holders for at most `peer_timeout` divided by this.
const RECOVERY_TIMEOUT_DIVISOR: Millis = 5;
/// A new member is sent a `clear` by each peer, which blocks the values that are on their way.
const RECOVERY_ATTEMPTS: u32 = 3;

impl<V: Value> GroupInner<V> {
    pub(super) fn read_entries(
        &self,
        cursor: &mut EntryCursor,
        is_requested: &dyn Fn(&str) -> bool,
        accepts_packed: bool,
    ) -> Page {
        let (mut page, mut bytes, now) =
            (Page { has_progress: true, ..Page::default() }, 0, self.runtime.expiry_time());
        for _ in 0..PAGE_SLOTS {
            cursor.index = cursor.links[cursor.index as usize];
            // The lists are circular, and each starts at its own number.
            if cursor.index < LIST_COUNT {
                cursor.index += 1;
                page.is_last = cursor.index == LIST_COUNT;
            } else if let entry = self.lock_state().cache.read_slot(cursor.index, now, is_requested)
                && let Some((key, item)) = entry
            {
                let answer = encode_item(&item, now, &self.getter, accepts_packed);
                bytes += key.len() + answer.encoded_len();
                page.keys.push(key.as_str().into());
                page.values.push(answer);
            }
            if page.is_last || bytes >= PAGE_BYTES || page.keys.len() == PAGE_ENTRIES {
                break;
            }
        }
        page
    }

    /// Returns false once the group is full.
    pub(super) fn store_entries(
        self: &Arc<Self>,
        page: Page,
        start_time: Millis,
        admit_entry: AdmitEntry<'_>,
    ) -> bool {
        for (key, answer) in page.keys.into_iter().map(Key::from).zip(page.values) {
            let holding = self.lock_state().cache.get_holding(&key);
            if holding == Holding::Entry || answer.fresh_ms == 0 || check_key(&key).is_err() {
                continue;
            }
            let Some(Ok(item)) = decode_answer(answer, &self.getter) else { continue };
            let is_full = self.update(|cache| {
                cache.is_closed()
                    || (cache.get_holding(&key) != Holding::Entry
                        && admit_entry(&key, item.tags())
                        && !cache.store_transferred(&key, item.start_ttl_at(start_time)))
            });
            if is_full {
                return false;
            }
        }
        true
    }

    /// Whether a node may hold `key`, which this one is about to load: this node as a copy, or a peer.
    #[inline]
    pub(super) fn may_have_holder(
        &self,
        state: &mut State<V>,
        key: &str,
        position: Position,
        pool: &Pool,
    ) -> bool {
        let holding = if position.is_ok() { state.cache.get_holding(key) } else { Holding::Nothing };
        // An entry here is being refreshed.
        holding != Holding::Entry
            && pool.has_handoff()
            && (pool.handoff().may_have_holder(&self.options.name, key)
                || ((holding == Holding::Copy || pool.is_client())
                    && state.cache.read_key(key, self.runtime.expiry_time(), pool.is_client()).is_some()))
    }

    /// Starts a load that takes the value of `key` from a holder if there is one: this node's own copy, or a peer's.
    #[cold]
    pub(super) fn start_recovery(
        self: &Arc<Self>,
        state: &mut State<V>,
        key: &str,
        position: Position,
        hints: LoadHints,
        pool: &Pool,
    ) -> LoadTicket {
        let ticket =
            state.cache.start_flight(key, Some(position), FlightKind::Load, hints, self.options.load_timeout);
        state.cache.flights.get(ticket).into_iter().for_each(|flight| flight.phase = Phase::Recovering);
        let (group, key, pool) = (self.clone(), Key::new(key), pool.clone());
        state.spawn_for(ticket, async move {
            let timeout =
                (pool.peer_timeout() / RECOVERY_TIMEOUT_DIVISOR).min(group.options.load_timeout / 4);
            let deadline = group.runtime.now() + timeout;
            for attempt in 1..=RECOVERY_ATTEMPTS {
                let found =
                    run_with_deadline(&*group.runtime, deadline, pin!(group.find_holder(&key, &pool)))
                        .await
                        .flatten();
                let has_ended = group.update(|cache| {
                    let is_blocked = found.as_ref().is_some_and(|(item, fence)| {
                        !fence.admit_entry(&group.options.name, &key, item.tags())
                    });
                    let has_ended = !is_blocked || attempt == RECOVERY_ATTEMPTS;
                    if has_ended {
                        cache.complete_recovery(
                            ticket,
                            found.filter(|_| !is_blocked).map(|(item, _)| item),
                            pool.is_client(),
                        );
                    }
                    has_ended
                });
                if has_ended {
                    return;
                }
            }
        });
        ticket
    }

    async fn find_holder(&self, key: &str, pool: &Pool) -> Option<(Item<V>, TransferFence)> {
        let (fence, start_time) = (pool.handoff().create_fence().await, self.runtime.expiry_time());
        let own_item = self.lock_state().cache.read_key(key, start_time, pool.is_client());
        if let Some(item) = own_item.filter(|_| !pool.may_be_stale(Some(start_time))) {
            return Some((item, fence));
        }
        let group =
            GroupDescriptor { is_cached_only: true, ..self.describe_request(key, LoadHints::default()) };
        let mut answers = pool.handoff().ask_holders(&group, key);
        while let Some(answer) = answers.next().await {
            if let Some(Ok(item)) = answer.and_then(|answer| decode_answer(answer, &self.getter)) {
                return Some((item.start_ttl_at(start_time), fence));
            }
        }
        None
    }
}
