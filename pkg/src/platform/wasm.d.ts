/** The build inlines the wasm, compressed, under this name. */
declare module "#packed-wasm" {
  const bytes: Uint8Array<ArrayBuffer>;
  export default bytes;
}
