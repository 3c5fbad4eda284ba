//! Reads options from JavaScript.

use wasm_bindgen::prelude::*;

use crate::types::Millis;

#[wasm_bindgen]
extern "C" {
    /// Options whose types JavaScript has checked. Reading them with serde would add 20 KB of error formatting.
    pub type JsOptions;

    #[wasm_bindgen(method, indexing_getter)]
    pub fn get_number(this: &JsOptions, name: &str) -> Option<f64>;
    #[wasm_bindgen(method, indexing_getter)]
    pub fn get_string(this: &JsOptions, name: &str) -> Option<String>;
}

/// A duration that JavaScript has checked. `Infinity` saturates to [`FOREVER`](crate::FOREVER).
pub fn to_millis(duration: f64) -> Millis {
    duration.ceil() as Millis
}
