//! The clock for TTLs: the wall clock counts a suspended machine's sleep, and the monotonic clock counts the time
//! that a step back of the wall clock hides.

use crate::types::Millis;

/// Two clocks that are read in whole milliseconds can differ by this much without a step.
const ROUNDING_ERROR: i64 = 2;

#[derive(Clone, Copy)]
pub(crate) struct ExpiryClock {
    wall_time: i64,
    pub monotonic_time: Millis,
    pub time: Millis,
}

impl ExpiryClock {
    pub const fn new(wall_time: i64, monotonic_time: Millis) -> Self {
        Self { wall_time, monotonic_time, time: 0 }
    }

    /// Advances by as much as the faster of the two clocks has since the last call.
    pub fn advance(self, wall_time: i64, monotonic_time: Millis) -> Self {
        let wall_elapsed = wall_time.saturating_sub(self.wall_time);
        let monotonic_elapsed = monotonic_time.saturating_sub(self.monotonic_time) as i64;
        let has_stepped_back = wall_elapsed < (monotonic_elapsed - ROUNDING_ERROR).max(0);
        let elapsed = if has_stepped_back { monotonic_elapsed } else { wall_elapsed };
        Self { wall_time, monotonic_time, time: self.time.saturating_add(elapsed as Millis) }
    }
}
