// The core's keys are strings. docs/protocol.md says how the other keys are encoded as one.

import { MAX_KEY_BYTES } from "../shared/constants.js";
import { CacheError, DECLINED_LOAD } from "../shared/errors.js";
import {
  copyBinaryValue,
  formatNumberOrType,
  getBuiltInName,
  getTypeName,
  isPlainArray,
  isPlainObject,
  type PlainObject,
} from "../shared/type-checks.js";
import type { Key } from "../shared/types.js";
import { Refusal } from "./refusal.js";
import {
  createHiddenStateRefusal,
  hasHiddenIdentity,
  suggestEncoder,
  suggestTypesOption,
  type TypeRegistry,
} from "./registry.js";
import type { TypeDefinition } from "./type-definitions.js";

/** A Unicode noncharacter. A string key that starts with it is escaped by doubling it. */
const JSON_PREFIX = "\uffff";
/** For a key that JSON cannot represent. In its JSON, every array starts with a type's name. */
const TAGGED_PREFIX = `${JSON_PREFIX}!`;
const ARRAY_PREFIX = `${JSON_PREFIX}[`;
/** Within these limits the JSON of an array is shorter than `MAX_KEY_BYTES`. */
const MAX_SIMPLE_PART_COUNT = 16;
const MAX_SIMPLE_PART_LENGTH = 1_024;
/** Control characters, quotes, backslashes and surrogates. */
const MAY_NEED_ESCAPE = /[^ !#-[\]-\ud7ff\ue000-\uffff]/;
const MAX_DEPTH = 64;
/** Limits of one call, whose keys are all in wasm memory at once. */
const MAX_KEY_COUNT = 1_000_000;
const MAX_TOTAL_LENGTH = 64 << 20;
const KEY_FIX =
  "use strings, safe numbers, bigints, Dates, Temporal values, URLs, classes in types, and arrays or plain objects of those";

/** Tells apart the keys that share the encoding of a string. An instance has the id of its type. */
export const KeyType = { string: 0, number: 1, bigint: 2 } as const;

/** Converts between a caller's key and the core's string. */
export interface KeyCodec {
  readonly acceptsNumbers: boolean;
  /** Throws `INVALID_KEY` if `key` has no encoding. The core checks the length. */
  encodeKey(key: unknown): string;
  /** `key` has been encoded. */
  getKeyType(key: unknown): number;
  decodeKey(encodedKey: string, keyType: number): Key;
}

/** Accepts only strings and leaves them unchanged, as Go peers require. */
export const RAW_KEY_CODEC: KeyCodec = {
  acceptsNumbers: false,
  encodeKey: (key) => checkString(key, "a key for Go peers"),
  getKeyType: () => KeyType.string,
  decodeKey: (key) => key,
};

export class NativeKeyCodec implements KeyCodec {
  readonly acceptsNumbers = true;
  /** The latest result of `#encodeSimpleArray` and a copy of its input, so that a miss need not parse its own key. */
  #lastEncodedKey: string | undefined;
  #lastParts: unknown[] = [];

  constructor(readonly registry: TypeRegistry) {}

  encodeKey(key: unknown): string {
    if (typeof key === "string") return checkString(key, "a key").startsWith(JSON_PREFIX) ? JSON_PREFIX + key : key;
    if (typeof key === "bigint" || (typeof key === "number" && Math.abs(key) <= Number.MAX_SAFE_INTEGER))
      return String(key);
    try {
      const simpleKey = isPlainArray(key) ? this.#encodeSimpleArray(key) : undefined;
      if (simpleKey !== undefined) return simpleKey;
      if (typeof key === "number" && Number.isFinite(key))
        throw new Refusal(`${key}, which is not a safe integer`, "use a bigint or a string");
      if (typeof key !== "object" || key === null) throw new Refusal(formatNumberOrType(key));
      const content = this.#findType(key)?.encode(key);
      if (typeof content === "string") return this.encodeKey(content);
      const writer = new KeyWriter(this.registry);
      const json = writer.write(key, 0);
      return writer.isTagged ? TAGGED_PREFIX + writer.write(key, 0) : JSON_PREFIX + json;
    } catch (error) {
      throw Refusal.toError(error, "key", KEY_FIX);
    }
  }

  /** What `KeyWriter` gives for an array of JSON primitives, such as most argument lists. Otherwise `undefined`. */
  #encodeSimpleArray(key: readonly unknown[]): string | undefined {
    if (key.length === 0 || key.length > MAX_SIMPLE_PART_COUNT) return undefined;
    const parts = new Array<unknown>(key.length);
    let encodedKey = "";
    for (let index = 0; index < parts.length; index++) {
      const part = key[index];
      const separator = index === 0 ? ARRAY_PREFIX : ",";
      if (typeof part === "string" && part.length <= MAX_SIMPLE_PART_LENGTH && !MAY_NEED_ESCAPE.test(part))
        encodedKey += `${separator}"${part}"`;
      else if (part === null || typeof part === "boolean" || Number.isFinite(part)) encodedKey += separator + part;
      else return undefined;
      // -0 is encoded as 0.
      parts[index] = part === 0 ? 0 : part;
    }
    this.#lastParts = parts;
    this.#lastEncodedKey = `${encodedKey}]`;
    return this.#lastEncodedKey;
  }

  getKeyType(key: unknown): number {
    if (typeof key !== "object")
      return typeof key === "string" ? KeyType.string : KeyType[typeof key as "number" | "bigint"];
    const type = this.#findType(key as object);
    return type === undefined ? KeyType.string : this.registry.getId(type);
  }

  #findType(key: object): TypeDefinition | undefined {
    return isPlainArray(key) || isPlainObject(key) ? undefined : this.registry.find(key);
  }

  decodeKey(encodedKey: string, keyType: number): Key {
    if (encodedKey === this.#lastEncodedKey) {
      this.#lastEncodedKey = undefined;
      return this.#lastParts;
    }
    let text = encodedKey;
    if (encodedKey[0] === JSON_PREFIX) {
      if (encodedKey.startsWith(TAGGED_PREFIX))
        return this.#readPart(JSON.parse(encodedKey.slice(TAGGED_PREFIX.length))) as Key;
      text = encodedKey.slice(1);
      if (text[0] !== JSON_PREFIX) return JSON.parse(text);
    }
    if (keyType === KeyType.string) return text;
    if (keyType === KeyType.number) return Number(text);
    if (keyType === KeyType.bigint) return BigInt(text);
    return this.#decodeInstance(this.registry.findById(keyType), text) as Key;
  }

  #readPart(part: unknown): unknown {
    if (typeof part !== "object" || part === null) return part;
    if (!Array.isArray(part))
      return Object.fromEntries(Object.entries(part).map(([name, field]) => [name, this.#readPart(field)]));
    const [tag, content] = part;
    if (tag === "Array") return content.map(this.#readPart, this);
    if (tag === "Date") return new Date(content);
    if (tag === "BigInt") return BigInt(content);
    if (tag === "Uint8Array" || tag === "Buffer") return copyBinaryValue(tag, Uint8Array.from(content));
    if (tag === "undefined") return undefined;
    return this.#decodeInstance(this.registry.findByName(content), this.#readPart(part[2]));
  }

  #decodeInstance(type: TypeDefinition | undefined, content: unknown): unknown {
    if (type === undefined) throw DECLINED_LOAD;
    return type.decode(content);
  }
}

/** Writes canonical JSON, and refuses any part for which two different keys would have one encoding. */
class KeyWriter {
  /** Becomes true at the first part that needs a tag. The key must then be written again. */
  isTagged = false;
  #instanceDepth = 0;

  constructor(readonly registry: TypeRegistry) {}

  write(part: unknown, depth: number): string {
    if (typeof part === "string") return JSON.stringify(part);
    if (part === null || typeof part === "boolean" || Number.isFinite(part)) return String(part);
    if (depth === MAX_DEPTH) throw new Refusal(`circular or nested more than ${MAX_DEPTH} deep`, "use a flatter key");
    if (isPlainArray(part) || (Array.isArray(part) && this.registry.find(part) === undefined)) {
      const json = `[${this.#writeMembers(part.keys(), part as unknown as PlainObject, depth)}]`;
      return this.isTagged ? `["Array",${json}]` : json;
    }
    if (isPlainObject(part)) return `{${this.#writeMembers(Object.keys(part).sort(), part, depth)}}`;
    this.isTagged = true;
    if (part === undefined) return '["undefined"]';
    if (typeof part === "bigint") return `["BigInt","${part}"]`;
    if (typeof part !== "object") throw new Refusal(formatNumberOrType(part));
    const type = this.registry.find(part);
    if (type !== undefined && !type.isError && type.name !== "RegExp") return this.#writeInstance(type, part, depth);
    const name = getBuiltInName(part);
    if (name === "Date") {
      if (Number.isNaN(Number(part))) throw new Refusal("an invalid Date", "check the text that it was parsed from");
      return `["Date",${Number(part)}]`;
    }
    const isBytes = this.#instanceDepth > 0 && (name === "Uint8Array" || name === "Buffer");
    if (isBytes) return `["${name}",[${(part as Uint8Array).subarray(0, MAX_KEY_BYTES).join()}]]`;
    throw new Refusal(`an instance of ${getTypeName(part)}`, (type ?? name) ? KEY_FIX : suggestTypesOption(part));
  }

  #writeInstance(type: TypeDefinition, instance: object, depth: number): string {
    if (type.isFieldsOnly && hasHiddenIdentity(instance)) throw createHiddenStateRefusal(type);
    try {
      this.#instanceDepth++;
      return `["Class",${JSON.stringify(type.name)},${this.write(type.encode(instance), depth + 1)}]`;
    } catch (error) {
      throw Refusal.prependPath(error, "", suggestEncoder(type));
    } finally {
      this.#instanceDepth--;
    }
  }

  #writeMembers(names: Iterable<string | number>, container: PlainObject, depth: number): string {
    let json = "";
    for (const name of names) {
      const isField = typeof name === "string";
      const member = container[name];
      if (isField && member === undefined) continue;
      try {
        json += `${json && ","}${isField ? `${JSON.stringify(name)}:` : ""}${this.write(member, depth + 1)}`;
      } catch (error) {
        throw Refusal.prependPath(error, isField ? `.${name}` : `[${name}]`);
      }
      // Checked here too, because repeated references expand exponentially.
      if (json.length > MAX_KEY_BYTES)
        throw createKeyError(`a key's JSON must be at most ${MAX_KEY_BYTES >> 10} KiB in UTF-8`);
    }
    return json;
  }
}

function createKeyError(message: string): CacheError {
  return new CacheError("INVALID_KEY", message);
}

/** Returns `text` if it is a well-formed string. `label` names it in the error. */
export function checkString(text: unknown, label: string): string {
  if (typeof text !== "string") throw createKeyError(`${label} must be a string, not ${getTypeName(text)}`);
  if (!text.isWellFormed()) throw createKeyError(`${label} must be well-formed Unicode, without lone surrogates`);
  return text;
}

/** Accepts one tag or an array of them. */
export function checkTags(tags: unknown): string[] {
  return Array.isArray(tags) ? encodeKeys(tags, TAG_CODEC) : [checkString(tags, "a tag")];
}

const TAG_CODEC = { encodeKey: (tag: unknown): string => checkString(tag, "a tag") };

export function encodeKeys(keys: unknown, keyCodec: Pick<KeyCodec, "encodeKey">): string[] {
  if (!Array.isArray(keys)) throw createKeyError(`keys must be an array, not ${getTypeName(keys)}`);
  const encodedKeys: string[] = [];
  let totalLength = 0;
  for (const key of keys) {
    const encodedKey = keyCodec.encodeKey(key);
    totalLength += encodedKey.length;
    if (encodedKeys.push(encodedKey) > MAX_KEY_COUNT || totalLength > MAX_TOTAL_LENGTH) {
      throw createKeyError(`keys (${keys.length}) exceeds the limit of 1,000,000 keys or 64 Mi characters per call`);
    }
  }
  return encodedKeys;
}
