// The STRUCTURED format of docs/protocol.md: JSON in which every array starts with a type's name,
// followed by the bytes of the value's binary parts.

import { concatBytes, utf8Decoder, utf8Encoder } from "../shared/bytes.js";
import { isBinaryTypeName, type PlainObject } from "../shared/type-checks.js";
import { getItems, isReadOnlyDate } from "./read-only.js";
import type { TypeRegistry } from "./registry.js";
import { type Snapshot, SnapshotBuilder } from "./snapshot.js";
import { BinaryTemplate, getCollectionType, InstanceTemplate, ListTemplate, ObjectTemplate } from "./templates.js";

/** Terminates the JSON, which never contains this byte. */
const SEPARATOR = 0;

function isJsonNumber(value: number): boolean {
  return Number.isFinite(value) && !Object.is(value, -0);
}

function isJsonPrimitive(value: unknown): boolean {
  return typeof value === "number"
    ? isJsonNumber(value)
    : typeof value === "string" || typeof value === "boolean" || value === null;
}

/** Whether `stored` survives a JSON round trip unchanged. */
export function isJson(stored: unknown): boolean {
  if (typeof stored !== "object" || stored === null) return isJsonPrimitive(stored);
  if (Array.isArray(stored)) return stored.every(isJson);
  return Object.getPrototypeOf(stored) === Object.prototype && Object.values(stored).every(isJson);
}

/** Returns a string if `stored` has no binary parts. */
export function encodeStructured(stored: unknown): string | Uint8Array {
  const blobs: Uint8Array[] = [];
  let blobBytes = 0;

  function encodePart(part: unknown): unknown {
    if (isJsonPrimitive(part)) return part;
    if (part === undefined) return ["undefined"];
    if (typeof part === "bigint") return ["BigInt", String(part)];
    if (typeof part === "number") return ["Number", part === 0 ? "-0" : String(part)];
    if (isReadOnlyDate(part)) return ["Date", part.getTime()];
    const prototype = Object.getPrototypeOf(part);
    if (prototype === Object.prototype) return encodeFields(part as PlainObject);
    if (prototype === null) return ["Object", encodeFields(part as PlainObject)];
    if (part instanceof ObjectTemplate) return encodePart(part.fields);
    if (part instanceof ListTemplate) return [part.type, part.items.map(encodePart)];
    if (part instanceof InstanceTemplate)
      return [part.type.isError ? "Error" : "Class", part.type.name, encodePart(part.content)];
    if (part instanceof BinaryTemplate) {
      blobs.push(part.bytes);
      blobBytes += part.bytes.length;
      return [part.type, part.bytes.length];
    }
    const type = getCollectionType(part as object);
    return [type, getItems(type, part as unknown[]).map(encodePart)];
  }

  function encodeFields(fields: PlainObject): PlainObject {
    let encoded = fields;
    for (const name in fields) {
      const field = fields[name];
      if (isJsonPrimitive(field) || !Object.hasOwn(fields, name)) continue;
      if (encoded === fields) encoded = { ...fields };
      encoded[name] = encodePart(field);
    }
    return encoded;
  }

  const json = JSON.stringify(encodePart(stored));
  if (blobs.length === 0) return json;
  const head = utf8Encoder.encode(json + String.fromCharCode(SEPARATOR));
  return concatBytes([head, ...blobs], head.length + blobBytes);
}

/**
 * Throws if `bytes` is not in this format, or names a class that `registry` lacks. With `isLenient`, an error of such a
 * class becomes an `Error`, and another instance `undefined`.
 */
export function decodeStructured(bytes: Uint8Array, registry: TypeRegistry, isLenient = false): Snapshot {
  const separator = bytes.indexOf(SEPARATOR);
  const jsonEnd = separator < 0 ? bytes.length : separator;
  const json = JSON.parse(utf8Decoder.decode(bytes.subarray(0, jsonEnd)));
  return new StructuredReader(registry, bytes.subarray(jsonEnd + 1), isLenient).build(json);
}

class StructuredReader extends SnapshotBuilder {
  #offset = 0;

  constructor(
    registry: TypeRegistry,
    readonly blobs: Uint8Array,
    readonly isLenient: boolean,
  ) {
    super(registry, true);
  }

  protected override copyObject(part: object, depth: number): unknown {
    if (!Array.isArray(part)) return this.copyFields(part as PlainObject, true, depth);
    const tag = part[0];
    const content = part[1];
    switch (tag) {
      case "Date":
        return this.copyDate(content ?? Number.NaN);
      case "undefined":
        return undefined;
      case "BigInt":
        return this.copyValue(BigInt(content), depth);
      case "Number":
        return Number(content);
      case "Object":
        return this.copyFields(content, false, depth);
      case "Array":
      case "Set":
      case "Map":
        if (!Array.isArray(content)) throw new TypeError(`the content of ${tag} is not an array`);
        return this.copyList(tag, content, depth);
      case "Class":
      case "Error":
        return this.#readInstance(tag, content, part[2], depth);
    }
    if (
      !isBinaryTypeName(tag) ||
      !Number.isInteger(content) ||
      content < 0 ||
      this.#offset + content > this.blobs.length
    ) {
      throw new TypeError(`invalid binary part in a structured value: type ${tag}, length ${content}`);
    }
    this.#offset += content;
    return this.copyBinary(tag, this.blobs.subarray(this.#offset - content, this.#offset));
  }

  #readInstance(tag: string, name: string, content: unknown, depth: number): unknown {
    const type = this.registry.findByName(name);
    if (type !== undefined && Boolean(type.isError) === (tag === "Error"))
      return this.copyInstance(type, content, depth);
    if (!this.isLenient) throw new TypeError(`types has no ${name}`);
    const template = this.copyInstance(this.registry.findForError({}), content, depth);
    return tag === "Error" ? template : undefined;
  }
}
