//! A value with its tags and expiry: what flights deliver, the store keeps and peers exchange.

use std::sync::Arc;

use bytes::Bytes;

use crate::error::Error;
use crate::types::{Key, Millis};
use crate::value::Format;

#[derive(Clone)]
pub(crate) struct Item<V> {
    pub value: Option<V>,
    tags: Option<Arc<[Key]>>,
    /// Zero for a value that must not be stored.
    pub fresh_until: Millis,
    /// The form in which peers receive `value`, if they ask for it often.
    pub encoded: Option<Arc<(Format, Bytes)>>,
}

pub(crate) type Outcome<V> = Result<Item<V>, Error>;

impl<V> Item<V> {
    #[inline]
    pub fn new(value: Option<V>, tags: Vec<Key>, fresh_until: Millis) -> Self {
        Self { value, tags: (!tags.is_empty()).then(|| tags.into()), fresh_until, encoded: None }
    }

    /// For an item from a peer, whose `fresh_until` is a duration. `start_time` must precede the peer's answer.
    pub fn start_ttl_at(mut self, start_time: Millis) -> Self {
        if self.fresh_until > 0 {
            self.fresh_until = self.fresh_until.saturating_add(start_time);
        }
        self
    }

    #[inline]
    pub fn tags(&self) -> &[Key] {
        self.tags.as_deref().unwrap_or_default()
    }
}
