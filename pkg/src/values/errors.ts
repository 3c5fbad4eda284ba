// A getter's error between peers: its name, message and primitive fields, and as much of the whole as fits.

import { utf8Encoder } from "../shared/bytes.js";
import { MAX_ERROR_BYTES } from "../shared/constants.js";
import { isError, isPlainArray, isPlainObject, type PlainObject } from "../shared/type-checks.js";
import type { TypeRegistry } from "./registry.js";
import { createSnapshot, type Snapshot } from "./snapshot.js";
import { decodeStructured, encodeStructured } from "./structured.js";
import { copyMutable, InstanceTemplate } from "./templates.js";
import { COMMON_FIELDS, defineFields } from "./type-definitions.js";

/** Above the length at which the core truncates, but bounds what is copied into wasm. */
const MAX_TEXT_LENGTH = 2 * MAX_ERROR_BYTES;
/** Keeps the fields within `MAX_ERROR_BYTES`, above which the core omits them all, at 3 bytes per UTF-16 unit. */
const MAX_FIELDS_LENGTH = MAX_ERROR_BYTES / 3 - 1_024;
/** A weight counts two bytes for a character that takes three in UTF-8. */
const MAX_DETAILS_WEIGHT = (MAX_ERROR_BYTES * 2) / 3;
const FIELD_WEIGHT = 8;
const MAX_DEPTH = 64;
/** A longer array is sent whole or not at all. */
const MAX_PRUNED_ITEMS = 100;
const SUMMARY_FIELDS = [...COMMON_FIELDS, "statusText", "message"];
const EXCLUDED_FIELDS = ["name", "message", "stack"];

export type SerializedError = [name: string, message: string, fields: string, details: Uint8Array];
export const EMPTY_ERROR: SerializedError = ["", "", "", new Uint8Array(0)];

function isPrimitive(value: unknown): boolean {
  return value === null || ["string", "number", "bigint", "boolean"].includes(typeof value);
}

/** Omits each field that exceeds the remaining length, such as a long query, so that `code` is still sent. */
function serializeFields(error: PlainObject): string {
  const fields: PlainObject = Object.create(null);
  let remainingLength = MAX_FIELDS_LENGTH;
  for (const name of [...COMMON_FIELDS, ...Object.keys(error)]) {
    const value = EXCLUDED_FIELDS.includes(name) ? undefined : error[name];
    const length = isPrimitive(value) ? encodeStructured({ [name]: value }).length : Infinity;
    if (length > remainingLength) continue;
    remainingLength -= length;
    fields[name] = value;
  }
  return encodeStructured({ ...fields }) as string;
}

/** Copies an error into the stored form, without the parts that are unsupported, circular or too large. */
class ErrorPruner {
  readonly #ancestors = new Set<unknown>();

  constructor(readonly registry: TypeRegistry) {}

  prune(part: unknown, maxWeight: number): Snapshot | undefined {
    if (this.#ancestors.has(part) || this.#ancestors.size > MAX_DEPTH) return undefined;
    this.#ancestors.add(part);
    try {
      const snapshot = this.#copyPart(part, maxWeight);
      return snapshot !== undefined && snapshot.weight <= maxWeight ? snapshot : undefined;
    } catch {
      return undefined;
    } finally {
      this.#ancestors.delete(part);
    }
  }

  #copyPart(part: unknown, maxWeight: number): Snapshot | undefined {
    if (isError(part) || this.#ancestors.size === 1) {
      const type = this.registry.findForError(part as object);
      const content = type.encode(part as object);
      const { value, weight } = type.isError
        ? this.#copyFields(content as PlainObject, maxWeight)
        : createSnapshot(content, this.registry, maxWeight);
      return { value: new InstanceTemplate(type, value), weight };
    }
    if (isPlainObject(part)) return this.#copyFields(part, maxWeight);
    try {
      if (!isPlainArray(part) || !part.some(isError)) return createSnapshot(part, this.registry, maxWeight);
    } catch (error) {
      if (typeof part !== "object" || (Array.isArray(part) && part.length > MAX_PRUNED_ITEMS)) throw error;
    }
    if (Array.isArray(part)) {
      const { value, weight } = this.#copyFields({ ...part } as unknown as PlainObject, maxWeight);
      return { value: Array.from({ ...(value as PlainObject), length: part.length }), weight };
    }
    // An instance of an unknown class, such as a `Response` or a socket, has too many internals to send them all.
    const summary = SUMMARY_FIELDS.map((name) => [name, (part as PlainObject)[name]]).filter(([, field]) =>
      isPrimitive(field),
    );
    return summary.length > 0 ? this.#copyFields(Object.fromEntries(summary), maxWeight) : undefined;
  }

  /** Primitives come first. Each object then gets an equal share of what remains, so that a large one displaces none. */
  #copyFields(source: PlainObject, maxWeight: number): Snapshot {
    const entries = Object.entries(source);
    const objects = entries.filter(([, field]) => Object(field) === field);
    const copies = new Map<string, unknown>();
    let weight = FIELD_WEIGHT;
    const copyField = ([name, field]: [string, unknown], shareCount: number): void => {
      const nameWeight = FIELD_WEIGHT + 2 * name.length;
      const share = (maxWeight - weight) / shareCount - nameWeight;
      const copy = share > 0 ? this.prune(field, share) : undefined;
      if (copy === undefined) return;
      weight += nameWeight + copy.weight;
      copies.set(name, copy.value);
    };
    for (const entry of entries) if (Object(entry[1]) !== entry[1]) copyField(entry, 1);
    for (const [index, entry] of objects.entries()) copyField(entry, objects.length - index);
    const keptEntries = entries.filter(([name]) => copies.has(name)).map(([name]) => [name, copies.get(name)]);
    return { value: Object.fromEntries(keptEntries), weight };
  }
}

export function serializeError(thrown: unknown, registry: TypeRegistry): SerializedError {
  try {
    const error = (typeof thrown === "object" && thrown !== null ? thrown : { message: String(thrown) }) as PlainObject;
    const truncateText = (text: unknown): string => String(text).slice(0, MAX_TEXT_LENGTH);
    const pruned = new ErrorPruner(registry).prune(error, MAX_DETAILS_WEIGHT);
    const details = pruned === undefined ? "" : encodeStructured(pruned.value);
    const detailBytes = typeof details === "string" ? utf8Encoder.encode(details) : details;
    return [
      truncateText(error.name ?? "Error"),
      truncateText(error.message ?? ""),
      serializeFields(error),
      detailBytes,
    ];
  } catch {
    return ["Error", "the getter threw a value that cannot be serialized", "", EMPTY_ERROR[3]];
  }
}

/** An error from a peer, until it can be decoded: that needs the group's types, and may run user code. */
export class PeerFailure {
  #error: unknown;

  constructor(readonly serialized: SerializedError) {}

  toError(registry: TypeRegistry): unknown {
    this.#error ??= this.#decode(registry);
    return this.#error;
  }

  #decode(registry: TypeRegistry): unknown {
    const [name, message, json, details] = this.serialized;
    const parse = (bytes: Uint8Array): object | undefined => {
      try {
        return Object(copyMutable(decodeStructured(bytes, registry, true).value) ?? undefined);
      } catch {
        return undefined;
      }
    };
    const detailed = parse(details);
    if (detailed !== undefined && !isPlainObject(detailed) && !isError(detailed)) return detailed;
    const error = isError(detailed)
      ? detailed
      : registry.findByName(name === "CacheError" ? name : "Error")?.decode({});
    // They are missing if they were too large for the details, or if the peer sent none.
    const isMissing = ([field]: [string, unknown]): boolean => !Object.hasOwn(error as Error, field);
    const fields = Object.entries(parse(utf8Encoder.encode(json)) ?? {}).filter(([, value]) => isPrimitive(value));
    defineFields(error as Error, Object.fromEntries(fields.filter(isMissing)), true);
    return defineFields(error as Error, Object.fromEntries(Object.entries({ name, message }).filter(isMissing)), false);
  }
}
