//! Generates `pkg/src/shared/constants.ts`, and checks that the committed file is current.

use std::{env, fs};

use geecache::limits::*;
use geecache::wire::{CONTENT_TYPE, Scope, UPGRADE_PROTOCOL};
use geecache::{Format, PoolOptions};

#[path = "../../src/wasm/reserved_handles.rs"]
mod reserved_handles;

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/pkg/src/shared/constants.ts");
const COMMAND: &str = "GEECACHE_WRITE_CONSTANTS=1 cargo test --test core constants";

/// Formats the variants of `T`, whose discriminants count from 0, as a TypeScript object.
fn format_enum<T: TryFrom<i32> + std::fmt::Debug>() -> String {
    let fields: Vec<_> = (0..)
        .map_while(|value| Some(format!("{:?}: {value}", T::try_from(value).ok()?).to_lowercase()))
        .collect();
    format!("{{ {} }} as const", fields.join(", "))
}

#[test]
fn typescript_constants_match_the_crate() {
    let mut expected = format!("// Generated from the crate by `{COMMAND}`. Do not edit.\n\n");
    for (name, value) in [
        ("Format", format_enum::<Format>()),
        ("Scope", format_enum::<Scope>()),
        ("CONTENT_TYPE", format!("{CONTENT_TYPE:?}")),
        ("UPGRADE_PROTOCOL", format!("{UPGRADE_PROTOCOL:?}")),
        ("UNDEFINED_HANDLE", reserved_handles::UNDEFINED.to_string()),
        ("NULL_HANDLE", reserved_handles::NULL.to_string()),
        ("MAX_KEY_BYTES", KEY_BYTES.to_string()),
        ("MAX_TAGS", TAGS.to_string()),
        ("DEFAULT_LOAD_TIMEOUT", geecache::Options::default().load_timeout.to_string()),
        ("MAX_VALUE_BYTES", VALUE_BYTES.to_string()),
        ("MAX_MESSAGE_BYTES", MESSAGE_BYTES.to_string()),
        ("MAX_ERROR_BYTES", ERROR_BYTES.to_string()),
        ("MAX_PEERS", PEERS.to_string()),
        ("MAX_URL_BYTES", URL_BYTES.to_string()),
        ("DEFAULT_PEER_TIMEOUT", PoolOptions::new(Vec::new()).peer_timeout.to_string()),
        ("DRAIN_TIMEOUT", DRAIN_TIMEOUT.to_string()),
    ] {
        expected += &format!("export const {name} = {value};\n");
    }
    if env::var_os("GEECACHE_WRITE_CONSTANTS").is_some() {
        fs::write(PATH, &expected).unwrap();
    }
    assert_eq!(fs::read_to_string(PATH).unwrap(), expected, "{PATH} is outdated; run `{COMMAND}`");
}
