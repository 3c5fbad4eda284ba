//! Keys and tags arrive through one fixed buffer, which saves an allocation on every call.

use std::cell::{RefCell, UnsafeCell};

use wasm_bindgen::prelude::*;

use crate::limits::KEY_BYTES;
use crate::types::Key;

/// Holds one more character, so that a truncated key is still over the limit.
const SIZE: usize = KEY_BYTES + 4;

thread_local! {
    static BUFFER: UnsafeCell<[u8; SIZE]> = const { UnsafeCell::new([0; SIZE]) };
    static STRINGS: RefCell<Vec<Key>> = const { RefCell::new(Vec::new()) };
}

/// The address of the buffer.
#[wasm_bindgen(js_name = getKeyBuffer)]
pub fn get_key_buffer() -> *mut u8 {
    BUFFER.with(|buffer| buffer.get().cast())
}

/// Passes the first `length` bytes of the buffer to `read`.
#[inline]
pub fn read_key<T>(length: usize, read: impl FnOnce(&str) -> T) -> T {
    // SAFETY: only the host writes the buffer. It writes valid UTF-8, and never during a call from Rust.
    read(unsafe { str::from_utf8_unchecked(std::slice::from_raw_parts(get_key_buffer(), length.min(SIZE))) })
}

/// Appends the buffer's text to the list of keys, tags or URLs that the next call takes.
#[wasm_bindgen(js_name = pushString)]
pub fn push_string(length: usize) {
    STRINGS.with_borrow_mut(|strings| strings.push(read_key(length, |text| text.into())));
}

#[inline]
pub fn take_strings() -> Vec<Key> {
    STRINGS.take()
}
