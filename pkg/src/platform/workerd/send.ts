import type { PeerRequest, ResponseHandler, Transport } from "../../transport/types.js";
import { RequestScope } from "./request-scope.js";

/**
 * Sends from the latest caller's request, not the current one. Each batch of invalidations is sent when the
 * previous one ends, so under steady writes one request would send them all, until it exceeded its limits.
 */
export function send(transport: Transport, request: PeerRequest, handler: ResponseHandler): () => void {
  const [scope, work] = [RequestScope.findLatestCaller() ?? RequestScope.getCurrent(), {}];
  let cancel: (() => void) | undefined;
  const scopedHandler: ResponseHandler = {
    onHeaders: (status, contentType) => handler.onHeaders(status, contentType),
    onData: (bytes) => handler.onData(bytes),
    onComplete(): void {
      handler.onComplete();
      scope.removeWork(work);
    },
    onError(error): void {
      handler.onError(error);
      scope.removeWork(work);
    },
  };
  const runInScope = (callback: () => void): void =>
    scope.enqueue(() => {
      try {
        callback();
      } catch (error) {
        scopedHandler.onError(error);
      }
    });

  scope.addWork(work);
  runInScope(() => {
    cancel = transport.send(request, scopedHandler);
  });
  return () => {
    runInScope(() => cancel?.());
    scope.removeWork(work);
  };
}
