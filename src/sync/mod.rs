//! Synchronization primitives that work on any executor.

pub mod work_tracker;
