//! Generates the JavaScript glue for a wasm file. It accepts a subset of the options of `wasm-bindgen-cli`, produces
//! the same output, and compiles from a quarter of the crates.

use std::env;
use std::error::Error;

use wasm_bindgen_cli_support::Bindgen;

const USAGE: &str = "usage: geecache-bindgen INPUT --target web --out-dir DIRECTORY [OPTION...]";

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = env::args().skip(1);
    let mut output_directory = None;
    let mut bindgen = Bindgen::new();
    bindgen.input_path(arguments.next().ok_or(USAGE)?).typescript(true);
    while let Some(option) = arguments.next() {
        match option.as_str() {
            "--out-dir" => output_directory = arguments.next(),
            "--target" if arguments.next().as_deref() == Some("web") => _ = bindgen.web(true)?,
            "--debug" => _ = bindgen.debug(true),
            "--experimental-reset-state-function" => _ = bindgen.reset_state_function(true),
            "--force-enable-abort-handler" => _ = bindgen.force_enable_abort_handler(true),
            "--omit-default-module-path" => _ = bindgen.omit_default_module_path(true),
            "--ts-typed-array-buffers" => _ = bindgen.ts_typed_array_buffers(true),
            _ => return Err(format!("unsupported option or value: {option}; {USAGE}").into()),
        }
    }
    Ok(bindgen.generate(output_directory.ok_or(USAGE)?)?)
}
