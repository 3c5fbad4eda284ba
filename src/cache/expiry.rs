//! How long a value is fresh, and how soon a failed reload is repeated.

use super::item::{Item, Outcome};
use crate::limits;
use crate::runtime::Runtime;
use crate::types::{FOREVER, Millis};
use crate::value::{Loaded, Value};

const MIN_RETRY_DELAY: Millis = 100;
const MAX_RETRY_DELAY: Millis = 10_000;

/// The group's options of the same names, and the source of jitter.
pub(crate) struct Expiry {
    pub ttl: Millis,
    pub jitter: f64,
    pub not_found_ttl: Option<Millis>,
    pub stale_while_revalidate: Millis,
    pub stale_if_error: Millis,
    /// Steps by the golden ratio, which spreads consecutive expiries evenly.
    pub jitter_phase: u32,
    /// The last reading of the expiry clock.
    pub last_time: Millis,
}

impl Expiry {
    /// Validates `loaded`, and starts its TTL.
    #[inline(always)]
    pub fn create_item<V: Value>(&mut self, loaded: Loaded<V>, clock: &dyn Runtime) -> Outcome<V> {
        if !loaded.tags.is_empty() {
            limits::check_tags(&loaded.tags)?;
        }
        let not_found_ttl = match &loaded.value {
            None => self.not_found_ttl.or(Some(0)),
            Some(value) => self.not_found_ttl.filter(|_| value.is_null()),
        };
        // Getters often set a TTL before they know whether the row exists, so it cannot extend `not_found_ttl`.
        let ttl = match not_found_ttl {
            Some(max_ttl) => loaded.ttl.unwrap_or(max_ttl).min(max_ttl),
            None => loaded.ttl.unwrap_or(self.ttl),
        };
        let fresh_until = match ttl {
            0 | FOREVER => ttl,
            _ => {
                self.jitter_phase = self.jitter_phase.wrapping_add(0x9e37_79b9);
                let share = self.jitter * f64::from(self.jitter_phase) / 2f64.powi(32);
                self.last_time = clock.expiry_time();
                self.last_time.saturating_add(
                    ttl.saturating_sub((ttl.min(i64::MAX as Millis) as i64 as f64 * share) as i64 as Millis),
                )
            }
        };
        Ok(Item::new(loaded.value, loaded.tags, fresh_until))
    }
}

/// The earliest time for the next reload of a stale entry whose last reload failed.
pub(super) struct Backoff {
    pub retry_at: Millis,
    delay: Millis,
}

impl Backoff {
    /// Doubles the delay of `previous`.
    pub fn new(previous: Option<&Self>, now: Millis) -> Self {
        let delay = previous.map_or(MIN_RETRY_DELAY, |previous| MAX_RETRY_DELAY.min(previous.delay * 2));
        Self { retry_at: now + delay, delay }
    }
}
