// How much memory all groups of a process may use together.

/** V8's heap limit includes up to this much young generation, which holds no long-lived value. */
const YOUNG_GENERATION_BYTES = 96 << 20;
/** For browsers that do not report their limit. */
const DEFAULT_HEAP_LIMIT = 2 ** 31;
/** Keys and bookkeeping live in wasm memory, which ends at 4 GiB. */
export const MAX_BYTES = 3 * 2 ** 30;

/** Half of the JavaScript heap limit. */
export function getProcessMaxBytes(): number {
  const heapLimit =
    globalThis.process?.getBuiltinModule?.("node:v8").getHeapStatistics().heap_size_limit ||
    (performance as { memory?: { jsHeapSizeLimit: number } }).memory?.jsHeapSizeLimit ||
    DEFAULT_HEAP_LIMIT;
  return Math.min(Math.max(heapLimit - YOUNG_GENERATION_BYTES, heapLimit / 8) / 2, MAX_BYTES);
}
