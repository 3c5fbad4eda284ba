/** A map that outlives the evaluation of this module, which a development server may repeat. */
export function getProcessMap<T>(name: string): Map<string, T> {
  const state = globalThis as unknown as Record<symbol, Map<string, T>>;
  const key = Symbol.for(`geecache.${name}`);
  state[key] ??= new Map();
  return state[key];
}
