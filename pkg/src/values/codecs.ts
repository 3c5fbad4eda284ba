// A codec converts a getter's value to plain data before it is stored, and back for each caller.

import { toByteView } from "../shared/bytes.js";
import { Format } from "../shared/constants.js";
import { CacheError } from "../shared/errors.js";
import { copyBinaryValue, getBuiltInTag, getTypeName, isPlainObject } from "../shared/type-checks.js";
import type { Codec, CustomCodec } from "../shared/types.js";
import { createOptionError } from "../shared/validation.js";
import { type KeyCodec, NativeKeyCodec, RAW_KEY_CODEC } from "./keys.js";
import type { TypeRegistry } from "./registry.js";
import { SnapshotBuilder } from "./snapshot.js";
import { BinaryTemplate, copyMutable, materializeValue } from "./templates.js";

/** A group's resolved `codec` option. */
export interface ValueCodec {
  /** `value` is never `null` or `undefined`. */
  encodeValue(value: unknown): unknown;
  decodeValue(stored: unknown): unknown;
  /** Whether `decodeValue` runs user code. */
  runsUserCode: boolean;
  /** The `Format` of a Go peer's response, which does not declare one. */
  goFormat: number;
}

/** How the groups of a pool encode keys and values. The pool's protocol selects it. */
export interface Encoding {
  createKeyCodec(registry: TypeRegistry): KeyCodec;
  createValueCodec(codec: Codec<unknown> | undefined, registry: TypeRegistry, isMutable: boolean): ValueCodec;
}

export const NATIVE_ENCODING: Encoding = {
  createKeyCodec: (registry) => new NativeKeyCodec(registry),
  createValueCodec(codec, { runsUserCode }, isMutable): ValueCodec {
    const base = { decodeValue: isMutable ? copyMutable : materializeValue, runsUserCode, goFormat: Format.bytes };
    if (codec === undefined) return { ...base, encodeValue: (value) => value };
    if (codec === "bytes") return { ...base, encodeValue: (value) => checkBytes(value, BYTES_REQUIREMENT) };
    if (codec === "text") return { ...base, encodeValue: checkText, goFormat: Format.text };
    if (codec === "json")
      return { ...base, encodeValue: (value) => JSON.parse(encodeJson(value)), goFormat: Format.json };
    return createCustomCodec(codec, (data) =>
      typeof data === "string" ? data : checkBytes(data, "codec.encode must return a string or bytes"),
    );
  },
};

export const GO_ENCODING: Encoding = {
  createKeyCodec: () => RAW_KEY_CODEC,
  createValueCodec(codec, registry, isMutable): ValueCodec {
    if (codec === undefined) throw createOptionError("the Go protocols need a codec");
    if (typeof codec !== "string") {
      return createCustomCodec(codec, (data) => checkBytes(data, "codec.encode must return bytes for Go peers"));
    }
    if (codec !== "json") return NATIVE_ENCODING.createValueCodec(codec, registry, isMutable);
    // Stored as JSON text: a parsed string value would be sent without its quotes, which is not JSON.
    const decodeValue = (stored: unknown): unknown => {
      const value = typeof stored === "string" ? JSON.parse(stored) : stored;
      return isMutable ? value : new SnapshotBuilder(registry, true).build(value).value;
    };
    return { encodeValue: encodeJson, decodeValue, runsUserCode: false, goFormat: Format.text };
  },
};

const BYTES_REQUIREMENT = 'the "bytes" codec needs a Uint8Array, a Buffer or an ArrayBuffer';

function createCustomCodec(codec: CustomCodec<unknown>, checkEncoded: (data: unknown) => unknown): ValueCodec {
  const decodeValue = (stored: unknown): unknown => {
    if (stored === undefined || stored === null) return stored;
    if (!(stored instanceof BinaryTemplate)) return codec.decode(materializeValue(stored));
    // A `Buffer` where available, because `Uint8Array.toString()` returns a list of numbers instead of text.
    return codec.decode(copyBinaryValue("Buffer", stored.bytes));
  };
  const encodeValue = (value: unknown): unknown => checkEncoded(codec.encode(value));
  return { encodeValue, decodeValue, runsUserCode: true, goFormat: Format.bytes };
}

function throwValueError(requirement: string, value: unknown): never {
  throw new CacheError("INVALID_VALUE", `${requirement}, not ${getTypeName(value)}`);
}

function checkBytes(value: unknown, requirement: string): Uint8Array {
  const isBinary = ArrayBuffer.isView(value) || getBuiltInTag(value) === "ArrayBuffer";
  return isBinary ? toByteView(value as ArrayBuffer) : throwValueError(requirement, value);
}

function checkText(value: unknown): string {
  if (typeof value === "string" && value.isWellFormed()) return value;
  return throwValueError('the "text" codec needs a well-formed string', value);
}

function encodeJson(value: unknown): string {
  let json: string | undefined;
  try {
    json = JSON.stringify(value);
  } catch (cause) {
    if (/bigint/i.test(String(cause))) checkJsonParts(value);
    throw new CacheError("INVALID_VALUE", `the "json" codec cannot encode the value: ${cause}`, { cause });
  }
  if (json?.includes("{}")) checkJsonParts(value);
  return json ?? throwValueError('the "json" codec needs a JSON value', value);
}

/** Refuses a bigint, and an instance that has neither fields nor `toJSON`, such as a `Map`, whose contents JSON would lose. */
function checkJsonParts(value: unknown): void {
  const paths = new Map<unknown, string>();
  JSON.stringify(value, function (name, part) {
    if (Object(part) !== part && typeof part !== "bigint") return part;
    const parentPath = paths.get(this);
    const path = parentPath === undefined ? "value" : parentPath + (Array.isArray(this) ? `[${name}]` : `.${name}`);
    const isInstance = typeof part === "object" && !Array.isArray(part) && !isPlainObject(part);
    if (
      typeof part === "bigint" ||
      (isInstance && JSON.stringify(part, (_, field) => (typeof field === "bigint" ? 0 : field)) === "{}")
    ) {
      const message = `${path} is ${isInstance ? "an instance of" : "a"} ${getTypeName(part)}, which the "json" codec cannot represent`;
      throw new CacheError("INVALID_VALUE", `${message}; convert it, or remove codec: "json"`);
    }
    paths.set(part, path);
    return part;
  });
}
