// All gets on one signal share a listener, because Node warns of a leak above ten listeners.

type Subscription = { handlers: Set<() => void>; listener: () => void };

const subscriptions = new WeakMap<AbortSignal, Subscription>();

/** Calls `handler` when `signal` aborts. Returns the function that removes `handler`. */
export function addAbortHandler(signal: AbortSignal, handler: () => void): () => void {
  const { handlers, listener } = subscriptions.get(signal) ?? subscribeToSignal(signal);
  handlers.add(handler);
  return () => {
    handlers.delete(handler);
    if (handlers.size > 0) return;
    signal.removeEventListener("abort", listener);
    subscriptions.delete(signal);
  };
}

function subscribeToSignal(signal: AbortSignal): Subscription {
  const handlers = new Set<() => void>();
  const listener = (): void => {
    for (const handler of handlers) handler();
    handlers.clear();
  };
  signal.addEventListener("abort", listener, { once: true });
  subscriptions.set(signal, { handlers, listener });
  return { handlers, listener };
}
