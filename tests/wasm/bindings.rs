//! The exports, driven as `pkg/src/bindings` drives them, by a host that only records its calls.

use geecache::wasm::{LookupKind, RawGroup, get_key_buffer, install};
use wasm_bindgen::prelude::*;
use wasm_bindgen_test::wasm_bindgen_test as test;

#[wasm_bindgen(inline_js = "
    const calls = new Map();
    const results = { isAbortable: true, formatMessage: '' };
    const record = (method) => (...args) => calls.set(method, args) && (results[method] ?? 0);
    export const createHost = () => new Proxy({}, { get: (_, method) => record(method) });
    export const clearCalls = () => calls.clear();
    export const getArgument = (method, index) => calls.get(method)?.[index];
")]
extern "C" {
    #[wasm_bindgen(js_name = createHost)]
    fn create_host() -> JsValue;
    #[wasm_bindgen(js_name = clearCalls)]
    fn clear_calls();
    /// Argument `index` of the last call of the host's `method`.
    #[wasm_bindgen(js_name = getArgument)]
    fn get_argument(method: &str, index: u32) -> JsValue;
}

const DELEGATE: u32 = 100;
const VALUE: u32 = 101;

fn create_group() -> RawGroup {
    install(create_host().unchecked_into());
    clear_calls();
    let options = js_sys::JSON::parse(r#"{ "getterKind": "single" }"#).unwrap();
    RawGroup::new(DELEGATE, options.unchecked_ref()).unwrap()
}

fn lookup(group: &RawGroup, key: &str) -> i32 {
    // SAFETY: the buffer is far longer than these keys, and nothing reads it meanwhile.
    unsafe { get_key_buffer().copy_from(key.as_ptr(), key.len()) };
    group.lookup(key.len(), f64::NAN, 0)
}

fn encode_miss(kind: LookupKind, index: i32) -> i32 {
    !(index << 2 | kind as i32)
}

#[test]
fn the_first_caller_leads_the_second_joins_and_the_third_hits() {
    let group = create_group();
    assert_eq!(lookup(&group, "Tom"), encode_miss(LookupKind::Lead, 0));
    assert_eq!(lookup(&group, "Tom"), encode_miss(LookupKind::Join, 0));
    assert_eq!(group.get_key(0), "Tom");
    assert!(group.complete(0, VALUE, 10.0, f64::NAN, f64::NAN));
    assert_eq!(lookup(&group, "Tom"), VALUE as i32);

    assert!(get_argument("releaseHandle", 0).is_undefined());
    group.close();
    assert_eq!(get_argument("releaseHandle", 0), VALUE);
}

#[test]
fn a_released_load_is_aborted_and_its_late_value_is_freed() {
    let group = create_group();
    lookup(&group, "Tom");
    assert_eq!(lookup(&group, "Sam"), encode_miss(LookupKind::Lead, 1));
    group.release(1);
    assert_eq!(get_argument("abortLoad", 1), 1);
    assert!(!group.complete(1, VALUE, 10.0, f64::NAN, f64::NAN));
    assert_eq!(get_argument("releaseHandle", 0), VALUE);
}

#[test]
fn an_empty_key_is_an_error_and_not_a_trap() {
    assert_eq!(lookup(&create_group(), ""), encode_miss(LookupKind::Error, 0));
    assert_eq!(get_argument("cacheError", 0), "INVALID_KEY");
}
