// Measures a Node process's memory. Import this module before the first Group or PeerPool is created.

// `process.memoryUsage()` omits wasm memory, so it is read from each instance.
const wasmMemories = [];
WebAssembly.Instance = new Proxy(WebAssembly.Instance, {
  construct(Instance, args) {
    const instance = new Instance(...args);
    const { memory } = instance.exports;
    if (memory instanceof WebAssembly.Memory) wasmMemories.push(new WeakRef(memory));
    return instance;
  },
});

/** Returns the bytes used by the heap, buffers and wasm memory. Throws if it has observed no wasm instance. */
export function getMemoryUsage() {
  if (wasmMemories.length === 0) throw new Error("no WebAssembly.Instance was created after memory.js was imported");
  const wasmBytes = wasmMemories.reduce((sum, memory) => sum + (memory.deref()?.buffer.byteLength ?? 0), 0);
  const { heapUsed, external } = process.memoryUsage();
  return heapUsed + external + wasmBytes;
}
