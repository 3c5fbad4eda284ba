// Converts stored values to and from the bytes that peers exchange. Runs no user code.

import { utf8Decoder } from "../shared/bytes.js";
import { Format } from "../shared/constants.js";
import { decodePacked, encodePacked } from "./packed.js";
import type { TypeRegistry } from "./registry.js";
import { createBytesSnapshot, createTextSnapshot, type Snapshot, SnapshotBuilder } from "./snapshot.js";
import { decodeStructured, encodeStructured, isJson } from "./structured.js";
import { BinaryTemplate, CloneTemplate } from "./templates.js";

/**
 * Text is returned as a string, so that it can be encoded as UTF-8 directly into its destination. Bytes are valid only
 * until the next call.
 */
export function serializeValue(stored: unknown, acceptsPacked: boolean): { format: number; data: string | Uint8Array } {
  if (typeof stored === "string" && stored.isWellFormed()) return { format: Format.text, data: stored };
  if (stored instanceof BinaryTemplate && stored.type === "Uint8Array")
    return { format: Format.bytes, data: stored.bytes };
  // A value that contains a template is itself one.
  if (acceptsPacked && typeof stored === "object" && stored !== null && !(stored instanceof CloneTemplate)) {
    const data = encodePacked(stored);
    if (data !== undefined) return { format: Format.packed, data };
  }
  if (isJson(stored)) return { format: Format.json, data: JSON.stringify(stored) };
  return { format: Format.structured, data: encodeStructured(stored) };
}

/** Throws if `bytes` is not valid in `format`, or names a class that the registry lacks. */
export function deserializeValue(format: number, bytes: Uint8Array, getRegistry: () => TypeRegistry): Snapshot {
  if (format === Format.packed) return decodePacked(bytes);
  if (format === Format.bytes) return createBytesSnapshot(bytes);
  if (format === Format.structured) return decodeStructured(bytes, getRegistry());
  const text = utf8Decoder.decode(bytes);
  return format === Format.text
    ? createTextSnapshot(text)
    : new SnapshotBuilder(getRegistry(), true).build(JSON.parse(text));
}
