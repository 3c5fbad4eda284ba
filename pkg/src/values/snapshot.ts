// Deep-copies a value into its stored form and estimates its weight in bytes, in one pass.

import { toByteView } from "../shared/bytes.js";
import { retainHiddenClass } from "../shared/hidden-classes.js";
import {
  getBuiltInName,
  getTypeName,
  isBinaryTypeName,
  isPlainArray,
  isPlainObject,
  type PlainObject,
} from "../shared/type-checks.js";
import { type CollectionType, createCollection, createReadOnlyDate, getItems } from "./read-only.js";
import { Refusal } from "./refusal.js";
import {
  createHiddenStateRefusal,
  hasOnlyHiddenState,
  suggestEncoder,
  suggestTypesOption,
  type TypeRegistry,
} from "./registry.js";
import { findShape } from "./shapes.js";
import { BinaryTemplate, CloneTemplate, InstanceTemplate, ListTemplate, ObjectTemplate } from "./templates.js";
import type { TypeDefinition } from "./type-definitions.js";
import {
  ARRAY,
  BINARY,
  DATE,
  HANDLE,
  MAX_DEPTH,
  MAX_OBJECTS,
  MAX_WEIGHT,
  MIN_SLICE_LENGTH,
  OBJECT,
  SLOT,
  TABLE,
  TABLE_SLOT,
  TEMPLATE,
  weighBigInt,
  weighCollection,
  weighNumber,
  weighString,
} from "./weights.js";

const CODEC_FIX = "leave it out, or set a codec";
const SIZE_FIX = "cache its parts under separate keys";

export interface Snapshot {
  value: unknown;
  weight: number;
}

export function createSnapshot(value: unknown, registry: TypeRegistry, maxWeight = MAX_WEIGHT): Snapshot {
  if (typeof value === "string") return createTextSnapshot(flattenString(value));
  return new SnapshotBuilder(registry, false, maxWeight).build(value);
}

/** `text` must not be a slice of another string. */
export function createTextSnapshot(text: string): Snapshot {
  return { value: text, weight: HANDLE + weighString(text) };
}

export function createBytesSnapshot(bytes: Uint8Array): Snapshot {
  const value = new BinaryTemplate("Uint8Array", new Uint8Array(bytes));
  return { value, weight: HANDLE + TEMPLATE + BINARY + bytes.length };
}

/** A sliced string retains its parent. This concatenation becomes an independent copy when `weighString` scans it. */
function flattenString(text: string): string {
  return text.length < MIN_SLICE_LENGTH ? text : text[0] + text.slice(1);
}

export class SnapshotBuilder {
  #weight = HANDLE;
  /** The ancestors of the current object, indexed by depth. */
  readonly #ancestors: object[] = [];
  #objectCount = 0;

  constructor(
    readonly registry: TypeRegistry,
    /** Whether the input has just been parsed, so that its strings and objects need no copy. */
    readonly isOwned: boolean,
    readonly maxWeight = MAX_WEIGHT,
  ) {}

  build(value: unknown): Snapshot {
    try {
      return { value: this.copyValue(value, 0), weight: this.#weight };
    } catch (error) {
      throw Refusal.toError(error, "value", CODEC_FIX);
    }
  }

  protected copyValue(value: unknown, depth: number): unknown {
    if (typeof value === "string") {
      const text = this.isOwned ? value : flattenString(value);
      this.#weight += weighString(text);
      this.#checkWeightLimit(0);
      return text;
    }
    if (typeof value === "object") return value === null ? value : this.copyObject(value, depth + 1);
    if (typeof value === "number") this.#weight += weighNumber(value);
    else if (typeof value === "bigint") this.#weight += weighBigInt(value);
    else if (typeof value === "function" || typeof value === "symbol") throw new Refusal(`a ${typeof value}`);
    return value;
  }

  #checkWeightLimit(bytes: number): void {
    if (this.#weight + bytes > this.maxWeight) throw new Refusal("past the limit of 512 MiB for a value", SIZE_FIX);
  }

  protected copyObject(value: object, depth: number): unknown {
    if (++this.#objectCount > MAX_OBJECTS)
      throw new Refusal(`past the limit of ${MAX_OBJECTS} objects in a value`, SIZE_FIX);
    if (value instanceof Date && value.constructor === Date) return this.copyDate(value.getTime());
    const prototype = Object.getPrototypeOf(value);
    if (depth > MAX_DEPTH) throw new Refusal(`nested more than ${MAX_DEPTH} deep`, SIZE_FIX);
    this.#ancestors[depth - 1] = value;
    for (let index = 0; index < depth - 1; index++) {
      if (this.#ancestors[index] === value) throw new Refusal("a cycle", CODEC_FIX);
    }
    if (prototype === Object.prototype || isPlainObject(value))
      return this.copyFields(value as PlainObject, prototype !== null, depth);
    if (isPlainArray(value)) {
      // Before the copy, because a sparse array can be far longer than its allocation.
      this.#checkWeightLimit(SLOT * value.length);
      return this.copyList("Array", this.isOwned ? value : [...value], depth);
    }
    const type = this.registry.find(value);
    if (type?.isFieldsOnly && hasOnlyHiddenState(value)) throw createHiddenStateRefusal(type);
    if (type !== undefined) return this.copyInstance(type, type.encode(value), depth);
    const name = getBuiltInName(value) ?? "";
    if (name === "Date") return this.copyDate((value as Date).getTime());
    if (name === "Set" || name === "Map") return this.copyList(name, getItems(name, value as Set<unknown>), depth);
    if (isBinaryTypeName(name)) return this.copyBinary(name, toByteView(value as ArrayBuffer));
    throw new Refusal(`an instance of ${getTypeName(value)}`, suggestTypesOption(value));
  }

  protected copyDate(time: number): Date {
    this.#weight += DATE;
    return createReadOnlyDate(time);
  }

  protected copyBinary(type: string, bytes: Uint8Array): BinaryTemplate {
    this.#checkWeightLimit(bytes.length);
    this.#weight += TEMPLATE + BINARY + bytes.length;
    return new BinaryTemplate(type, bytes.slice());
  }

  protected copyInstance(type: TypeDefinition, content: unknown, depth: number): InstanceTemplate {
    const startWeight = this.#weight;
    try {
      const template = new InstanceTemplate(type, this.copyValue(content, depth));
      // A shared instance is assumed to be a few objects with the same data.
      this.#weight += TEMPLATE + (type.isImmutable ? TABLE + this.#weight - startWeight : 0);
      return template;
    } catch (error) {
      throw Refusal.prependPath(error, "", suggestEncoder(type));
    }
  }

  /** Takes ownership of `items`. */
  protected copyList(type: CollectionType, items: unknown[], depth: number): unknown {
    const weight = weighCollection(type, items.length);
    let hasTemplate = false;
    let isShareable = true;
    let index = 0;
    this.#weight += weight;
    try {
      for (; index < items.length; index++) {
        const copy = this.copyValue(items[index], depth);
        items[index] = copy;
        if (!(copy instanceof CloneTemplate)) continue;
        hasTemplate = true;
        isShareable &&= copy.isShareable;
      }
    } catch (error) {
      throw Refusal.prependPath(
        error,
        type === "Array" ? `[${index}]` : `.<${type} entry ${type === "Map" ? index >> 1 : index}>`,
      );
    }
    if (!hasTemplate) return createCollection(type, items, false);
    this.#weight += TEMPLATE + (isShareable ? weight : 0);
    return new ListTemplate(type, items, isShareable);
  }

  protected copyFields(source: PlainObject, hasPrototype: boolean, depth: number): unknown {
    const shape = hasPrototype ? findShape(source, depth) : undefined;
    // V8 stores an object without a prototype as a hash table, which needs no hidden class.
    const fields: PlainObject = shape === undefined ? Object.create(null) : this.isOwned ? source : new shape.Record();
    let weight = shape === undefined ? TABLE : OBJECT + SLOT * shape.names.length;
    let templateFields: string[] | undefined;
    let isShareable = true;
    let path = "";
    try {
      for (const name in source) {
        path = name;
        if (shape === undefined) {
          if (!Object.hasOwn(source, name)) continue;
          weight += TABLE_SLOT + weighString(name);
        }
        const field = source[name];
        const copy = this.copyValue(field, depth);
        if (fields !== source || typeof field === "object") fields[name] = copy;
        if (typeof copy !== "object" || !(copy instanceof CloneTemplate)) continue;
        isShareable &&= copy.isShareable;
        if (templateFields === undefined) templateFields = [name];
        else templateFields.push(name);
      }
    } catch (error) {
      throw Refusal.prependPath(error, `.${path}`);
    }
    if (hasPrototype && shape === undefined) Object.setPrototypeOf(fields, Object.prototype);
    this.#weight += weight;
    if (templateFields === undefined) return Object.freeze(fields);
    this.#weight += TEMPLATE + ARRAY + SLOT * templateFields.length + (isShareable ? weight : 0);
    return new ObjectTemplate(fields, templateFields, isShareable);
  }
}

retainHiddenClass(new SnapshotBuilder({} as TypeRegistry, false));
