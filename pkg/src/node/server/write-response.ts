import type { Writable } from "node:stream";
import type { ServiceResponse } from "geecache";

/** A stream that does not drain within this time is destroyed. */
const STALL_TIMEOUT = 30_000;

/** Passes the chunks of `response` to `write`, respecting the backpressure of `stream`, then frees `response`. */
export async function writeResponse(
  response: ServiceResponse,
  stream: Writable,
  write: (chunk: Uint8Array, isLast: boolean) => void,
): Promise<void> {
  try {
    while (!stream.destroyed) {
      const chunk = await response.read();
      const isLast = response.isDone;
      write(chunk, isLast);
      if (isLast) return;
      if (stream.writableNeedDrain) await waitForDrain(stream);
    }
  } finally {
    response.free();
  }
}

function waitForDrain(stream: Writable): Promise<void> {
  return new Promise((resolve) => {
    const timer = setTimeout(() => stream.destroy(), STALL_TIMEOUT);
    const finishWaiting = (): void => {
      clearTimeout(timer);
      stream.off("drain", finishWaiting).off("close", finishWaiting);
      resolve();
    };
    stream.on("drain", finishWaiting).on("close", finishWaiting);
  });
}
