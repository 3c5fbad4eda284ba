//! Delivers invalidations to the members. `broadcast` describes the rounds.

pub mod apply;
mod broadcast;
pub mod log;
pub mod queue;
pub mod set;
mod unreached;
