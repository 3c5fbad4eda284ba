// What Rust calls. None of it runs user code before returning, since Rust may be holding a lock.

import { utf8Decoder, utf8Encoder } from "../shared/bytes.js";
import { CacheError, type CacheErrorCode, formatMessage } from "../shared/errors.js";
import { scheduleMicrotask } from "../shared/microtasks.js";
import { PeerFailure } from "../values/errors.js";
import type { TypeRegistry } from "../values/registry.js";
import { deserializeValue, serializeValue } from "../values/serialization.js";
import { isClockReal, readMonotonicClock, readWallClock } from "./clock.js";
import { getDelegate } from "./delegates.js";
import { createHandle, getHandleValue, releaseHandle } from "./handles.js";
import type { DriverReference, LoadDriver, PendingLoad } from "./pending-loads.js";
import { abortRequest, sendRequest } from "./requests.js";
import { scheduleFlush, scheduleTick } from "./tick.js";
import { scheduleTimer } from "./timer.js";

const FAILED = -1;
let encoded: string | Uint8Array = "";
let lastWeight = 0;

/** Prepares a value for `writeEncoded`, and returns eight times its length plus its format. */
function encode(handle: number, acceptsPacked: boolean, maxBytes: number): number {
  try {
    const { format, data } = serializeValue(getHandleValue(handle), acceptsPacked);
    if (data.length > maxBytes) return FAILED;
    encoded = data;
    return data.length * 8 + format;
  } catch {
    return FAILED;
  }
}

/** Returns the number of bytes written, or -1 if `into` is too small. */
function writeEncoded(into: Uint8Array): number {
  let length = encoded.length;
  if (typeof encoded === "string") {
    const { read, written } = utf8Encoder.encodeInto(encoded, into);
    if (read < length) return FAILED;
    length = written;
  } else {
    into.set(encoded);
  }
  encoded = "";
  return length;
}

/** Returns a handle to the value, whose weight `decodedWeight` then returns. */
function decode(delegate: number, format: number, bytes: Uint8Array): number {
  try {
    const { value, weight } = deserializeValue(format, bytes, () => getDelegate(delegate)?.registry as TypeRegistry);
    lastWeight = weight;
    return createHandle(value);
  } catch {
    return FAILED;
  }
}

function findLoad(delegate: number, index: number): PendingLoad | undefined {
  return (getHandleValue(delegate) as DriverReference).loads[index];
}

export const host = {
  createHandle,
  releaseHandle,
  getHandleValue,
  encode,
  writeEncoded,
  decode,
  decodedWeight: (): number => lastWeight,
  isClockReal,
  readWallClock,
  readMonotonicClock,
  scheduleFlush,
  scheduleTick,
  scheduleTimer,
  send: sendRequest,
  abortRequest,
  formatMessage,
  remoteError: (name: string, message: string, fields: string, details: Uint8Array): PeerFailure =>
    new PeerFailure([name, message, fields, details.slice()]),
  cacheError: (code: CacheErrorCode, message: string): CacheError => new CacheError(code, message),

  startLoad(delegate: number, indexes: Uint32Array): void {
    const driver = getDelegate<LoadDriver>(delegate);
    if (driver === undefined) return;
    // Several times faster than `Array.from`.
    const loads: PendingLoad[] = [];
    for (const index of indexes) loads.push(driver.getLoad(index));
    driver.startLoads(loads);
  },
  resolveLoad: (delegate: number, index: number, handle: number, hasEnded: boolean): void =>
    findLoad(delegate, index)?.resolve(getHandleValue(handle), hasEnded),
  rejectLoad: (delegate: number, index: number, error: unknown, hasEnded: boolean): void =>
    findLoad(delegate, index)?.reject(error, hasEnded),
  abortLoad: (delegate: number, index: number, hasEnded: boolean): void =>
    findLoad(delegate, index)?.[hasEnded ? "close" : "abort"](),
  resumeLoad: (delegate: number, index: number): void => findLoad(delegate, index)?.onResume?.(),
  isAbortable: (delegate: number, index: number): boolean =>
    getDelegate<LoadDriver>(delegate)?.isAbortable(index) ?? true,
  forwardLoad(delegate: number, from: number, to: number): void {
    const driver = getDelegate<LoadDriver>(delegate);
    const source = driver?.loads[from];
    const target = driver?.getLoad(to);
    target?.setArguments(source?.encodedKey, source?.keyType ?? 0, source?.context);
    if (target !== undefined) target.trace ??= source?.trace;
  },
  isTraced: (delegate: number): boolean => getDelegate<LoadDriver>(delegate)?.observer?.isTraced ?? false,
  getTraceContext(delegate: number, index: number, peerUrl: string): string {
    const trace = findLoad(delegate, index)?.trace;
    if (trace !== undefined) trace.peerUrl = peerUrl;
    return trace?.text ?? "";
  },
  reportAttempt: (delegate: number, index: number, errorType: string): void =>
    findLoad(delegate, index)?.trace?.onAttempt?.(errorType),
  setTraceContext(delegate: number, index: number, line: Uint8Array): void {
    const load = getDelegate<LoadDriver>(delegate)?.getLoad(index);
    if (load !== undefined && line.length > 0) load.trace ??= { text: utf8Decoder.decode(line) };
  },

  event(owner: number, type: string, subject: string, detail: unknown): void {
    const listener = getDelegate(owner);
    scheduleMicrotask(() => listener?.handleEvent?.(type, subject, detail));
  },
};
