//! The handles of JavaScript's `undefined` and `null`, which are never counted or released.

pub const UNDEFINED: u32 = 0;
pub const NULL: u32 = 1;
