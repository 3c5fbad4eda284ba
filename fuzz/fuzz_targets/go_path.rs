//! Any text, as a key, as the target of a Go peer's request and as the body of its response.
#![no_main]

use std::cell::RefCell;

use geecache::{Bytes, GoDialect, Protocol};
use geecache_fuzz::Node;

const DIALECT: GoDialect = GoDialect::Groupcache;

thread_local! {
    static NODE: RefCell<Node> = RefCell::new(Node::new(Protocol::Go(DIALECT)));
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some(value) = DIALECT.decode(Bytes::copy_from_slice(input)) {
        assert_eq!(DIALECT.decode(DIALECT.encode(value.clone()).into()), Some(value));
    }

    let text = String::from_utf8_lossy(input);
    if let Some(path) = DIALECT.path("g", &text) {
        assert_eq!(DIALECT.parse(&path), Some(("g".into(), text.to_string())));
    }

    let target = [DIALECT.base_path(), &text].concat();
    let named = DIALECT.parse(&target);
    assert_eq!(named, parse_by_hand(&text));
    let check = |status, body| match named {
        None => assert_eq!(status, 400),
        Some((group, _)) if group != "g" => assert_eq!(status, 404),
        Some((_, key)) if key.is_empty() || key.starts_with(['!', '-', '~']) => assert_ne!(status, 200),
        Some((_, key)) => assert_eq!((status, DIALECT.decode(body)), (200, Some(key.into()))),
    };
    NODE.with_borrow_mut(|node| node.request(target, Bytes::new(), check));
});

/// A second opinion, byte by byte.
fn parse_by_hand(path: &str) -> Option<(String, String)> {
    let mut bytes = path.bytes().take_while(|&byte| byte != b'?');
    let mut decoded = Vec::new();
    while let Some(byte) = bytes.next() {
        let mut digit = || char::from(bytes.next()?).to_digit(16);
        decoded.push(match byte {
            b'%' => (digit()? * 16 + digit()?) as u8,
            b'+' => b' ',
            _ => byte,
        });
    }
    let (group, key) = str::from_utf8(&decoded).ok()?.split_once('/')?;
    Some((group.into(), key.into()))
}
