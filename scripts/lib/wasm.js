// Compiles the core and its bindings to WebAssembly, with the JavaScript glue for each build.

import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { root, say, setUp, setUpAsync } from "./shell.js";
import { minifyLinkNames, orderFunctionsBySimilarity, removeUnusedData } from "./shrink.js";
import { buildBindgen, needRust, readBindgenVersion, WASM_TARGET } from "./tools.js";

const target = join(root, "target");
export const glue = join(target, "glue");

/**
 * Node gets the fast build. Where the wasm is downloaded or counts against a limit, the small one serves better.
 * `maxInlineSize` is Binaryen's limit for a function with one caller; -1 is no limit.
 */
const BUILDS = {
  // Inlining past this adds a tenth to the size for next to no speed.
  fast: { features: "socket-bindings", optLevel: "2", maxInlineSize: -1, flags: ["-Cllvm-args=-inline-threshold=60"] },
  // `removeUnusedData` needs a data segment for each constant.
  small: { features: "bindings", optLevel: "z", maxInlineSize: 40, flags: ["-Clink-arg=--no-merge-data-segments"] },
};
/** A panic's message is never shown in wasm, which just traps. Trapping at once drops the code that formats it. */
const PANICS = [
  /^core\S*::(panicking::|cell::panic_already_|\w+::(unwrap|expect)_failed|\S*(slice_index|slice_error|len_mismatch)_fail)/,
  /^alloc\S*::(alloc::handle_alloc_error|raw_vec::(handle_error|capacity_overflow))/,
  /^(bytes|std)\S*::panic_(advance|access_error)/,
  /^<(std\S*::panicking::panic_handler::|core\S*::(fmt::builders::|cell::Borrow(Mut)?Error|slice::index::RangeError))/,
  /fmt::Debug>::fmt/,
];
/** It adds the names of a message and a field to an error of prost, whose text the core never reads. */
const ERROR_CONTEXT = /prost\S*::DecodeError>::push/;
/** They remove the arguments of calls that only trap, and fold no additions. */
const DEAD_CODE_PASSES = ["dce", "remove-unused-module-elements", "dae", "simplify-locals", "vacuum"];
/** Options of wasm-bindgen. scripts/bindgen/src/main.rs lists those that are supported. */
const BINDGEN_OPTIONS = ["--target", "web", "--omit-default-module-path", "--experimental-reset-state-function"];

/**
 * Writes the wasm and the glue of one build to the directory `name` under `glue`.
 * @param {keyof typeof BUILDS} name
 */
export async function buildWasm(name) {
  const { features, optLevel, flags } = BUILDS[name];
  needRust();
  setUp("cargo", ["fetch", "--quiet", "--locked", "--target", WASM_TARGET]);
  // With SIMD a small struct moves in a few instructions. `memory.copy` is a call into the engine.
  const rustFlags = ["-Ctarget-feature=+simd128", ...flags, ...getPathRemapFlags()];
  // Both builds use one profile, so that the procedural macros compile once.
  const env = {
    ...process.env,
    CARGO_ENCODED_RUSTFLAGS: rustFlags.join("\x1f"),
    CARGO_PROFILE_WASM_OPT_LEVEL: optLevel,
  };
  const library = ["--lib", "--crate-type", "cdylib", "--features", features, "--locked", "--profile", "wasm"];
  say(`compiling the ${name} build of the core to WebAssembly`);
  const [bindgen] = await Promise.all([
    buildBindgen(readBindgenVersion()),
    setUpAsync(
      "cargo",
      ["rustc", ...library, "--target", WASM_TARGET, "--target-dir", target, "--", "--cfg=npm_package"],
      { env },
    ),
  ]);
  const compiled = join(target, WASM_TARGET, "wasm", "geecache.wasm");
  setUp(bindgen, [compiled, ...BINDGEN_OPTIONS, "--out-dir", join(glue, name)]);
  await optimizeWasm(name);
}

/** @param {keyof typeof BUILDS} name */
async function optimizeWasm(name) {
  const { default: binaryen } = await import("binaryen");
  const [wasmPath, gluePath] = [join(glue, name, "geecache_bg.wasm"), join(glue, name, "geecache.js")];
  const isSmall = name === "small";
  let module = binaryen.readBinary(readFileSync(wasmPath));
  /** @param {string} text */
  const replaceModule = (text) => {
    const features = module.getFeatures();
    module.dispose();
    module = binaryen.parseText(text);
    module.setFeatures(features);
  };
  binaryen.setOptimizeLevel(3);
  binaryen.setShrinkLevel(isSmall ? 1 : 0);
  binaryen.setOneCallerInlineMaxSize(BUILDS[name].maxInlineSize);
  binaryen.setDebugInfo(Boolean(process.env.GEECACHE_PROFILE));
  // Only the far end of the stack is down there, so additions to an address can become offsets.
  binaryen.setLowMemoryUnused(true);

  const linkedText = isSmall ? module.emitText() : "";
  /** @type {typeof module.Function} Binaryen's types put it on the module. */
  const { getName, setBody } = Reflect.get(binaryen, "Function");
  for (let index = 0; index < module.getNumFunctions(); index++) {
    const fn = module.getFunctionByIndex(index);
    if (PANICS.some((pattern) => pattern.test(getName(fn)))) setBody(fn, module.unreachable());
    else if (ERROR_CONTEXT.test(getName(fn))) setBody(fn, module.nop());
  }
  if (isSmall) {
    module.runPasses([...DEAD_CODE_PASSES, ...DEAD_CODE_PASSES]);
    replaceModule(removeUnusedData(module.emitText(), linkedText));
  }
  module.optimize();
  if (isSmall) module.optimize();
  // Like functions side by side compress better.
  module.runPasses(["strip-producers", "reorder-functions-by-name"]);
  if (isSmall) {
    const { text, glueSource } = minifyLinkNames(module.emitText(), readFileSync(gluePath, "utf8"));
    replaceModule(orderFunctionsBySimilarity(text));
    writeFileSync(gluePath, glueSource);
  }
  writeFileSync(wasmPath, module.emitBinary());
  module.dispose();
}

/** Panic locations would otherwise carry the builder's directories into the package. */
function getPathRemapFlags() {
  const sources = join(process.env.CARGO_HOME ?? join(homedir(), ".cargo"), "registry", "src");
  const registries = existsSync(sources) ? readdirSync(sources) : [];
  return registries.map((registry) => `--remap-path-prefix=${join(sources, registry)}=`);
}
