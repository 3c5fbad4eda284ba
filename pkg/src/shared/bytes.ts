export function concatBytes(chunks: readonly Uint8Array[], length: number): Uint8Array {
  if (chunks.length === 1) return chunks[0] as Uint8Array;
  const joined = new Uint8Array(length);
  let offset = 0;
  for (const chunk of chunks) {
    joined.set(chunk, offset);
    offset += chunk.length;
  }
  return joined;
}

/** Returns a view of exactly the bytes of `source`. A `Buffer` is often a slice of a larger allocation. */
export function toByteView(source: ArrayBufferView | ArrayBuffer): Uint8Array {
  if (!ArrayBuffer.isView(source)) return new Uint8Array(source);
  return new Uint8Array(source.buffer, source.byteOffset, source.byteLength);
}

/** Preserves a leading byte order mark, and throws on invalid UTF-8. */
export const utf8Decoder = new TextDecoder("utf-8", { ignoreBOM: true, fatal: true });
export const utf8Encoder = new TextEncoder();
