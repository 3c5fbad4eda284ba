// Reaches peers through `fetch`.

import type { Fetch } from "../shared/types.js";
import type { PeerRequest, ResponseHandler, Transport } from "./types.js";

export function createFetchTransport(fetch: Fetch = (url, init) => globalThis.fetch(url, init)): Transport {
  return {
    send({ url, method, headers, body }: PeerRequest, handler: ResponseHandler): () => void {
      const controller = new AbortController();
      let reader: ReadableStreamDefaultReader<Uint8Array> | undefined;

      const readResponse = async (): Promise<void> => {
        // Workers reject `redirect: "error"`.
        const response = await fetch(url, {
          method,
          headers,
          body: body ?? null,
          redirect: "manual",
          signal: controller.signal,
        });
        reader = response.body?.getReader();
        if (controller.signal.aborted) return reader?.cancel();
        // An injected `fetch` may have followed a redirect regardless.
        if (response.redirected) throw new Error(`request to ${url} was redirected`);
        handler.onHeaders(response.status, response.headers.get("content-type") ?? "");
        for (let chunk = await reader?.read(); chunk?.done === false; chunk = await reader?.read()) {
          handler.onData(chunk.value);
        }
        handler.onComplete();
      };
      readResponse()
        .catch((error: unknown) => handler.onError(error))
        .catch(() => handler.onError("fetch threw a value that cannot be converted to a string"));

      return () => {
        controller.abort();
        reader?.cancel().catch(() => {});
      };
    },
    close(): void {},
  };
}
