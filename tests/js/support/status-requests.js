// Tells the members' status exchanges from their other requests. Runs in every runtime.

const MAGIC = "gee?";
/** The number of `Header.status` in geecache.proto. */
const STATUS_FIELD = 16;
const WireType = { varint: 0, fixed64: 1 };

/** Whether the request `body` is a header with a status, and no changes. */
export function isStatusRequest(body) {
  if (!(body instanceof Uint8Array) || String.fromCharCode(...body.subarray(0, MAGIC.length)) !== MAGIC) return false;
  let offset = MAGIC.length;
  const readVarint = () => {
    let value = 0;
    for (let scale = 1; ; scale *= 128) {
      const byte = body[offset++];
      value += (byte & 0x7f) * scale;
      if ((byte & 0x80) === 0) return value;
    }
  };
  const headerLength = readVarint();
  if (offset + headerLength !== body.length) return false;
  while (offset < body.length) {
    const tag = readVarint();
    if (tag >> 3 === STATUS_FIELD) return true;
    const wireType = tag & 7;
    const value = wireType === WireType.fixed64 ? 8 : readVarint();
    if (wireType !== WireType.varint) offset += value;
  }
  return false;
}
