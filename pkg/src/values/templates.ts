// The stored form of a value. Its read-only parts are shared between callers. Binary data and instances, and each
// container that holds one, are stored as templates, from which a caller's value is created.

import { copyBinaryValue, type PlainObject } from "../shared/type-checks.js";
import {
  type CollectionType,
  createCollection,
  getItems,
  isReadOnlyDate,
  ReadOnlyMap,
  ReadOnlySet,
} from "./read-only.js";
import type { TypeDefinition } from "./type-definitions.js";

export abstract class CloneTemplate {
  /** The one value of a shareable template. It is created on first use, since that may run user code. */
  shared: unknown;

  /** `isShareable` means that all of its instances are immutable, and that it has no binary data. */
  constructor(readonly isShareable: boolean) {}

  abstract createCopy(isMutable: boolean): unknown;
}

/** Returns the read-only value that a caller receives for `stored`. */
export function materializeValue(stored: unknown): unknown {
  if (!(stored instanceof CloneTemplate)) return stored;
  if (!stored.isShareable) return stored.createCopy(false);
  stored.shared ??= stored.createCopy(false);
  return stored.shared;
}

/** Returns a copy of `stored` that shares only immutable instances with it. */
export function copyMutable(stored: unknown): unknown {
  if (typeof stored !== "object" || stored === null) return stored;
  if (isReadOnlyDate(stored)) return new Date(stored.getTime());
  const prototype = Object.getPrototypeOf(stored);
  if (prototype === Object.prototype || prototype === null) {
    const copy = copyFields(stored as PlainObject);
    for (const name in copy) {
      const field = copy[name];
      if (typeof field === "object" && Object.hasOwn(copy, name)) copy[name] = copyMutable(field);
    }
    return copy;
  }
  if (stored instanceof CloneTemplate) return stored.createCopy(true);
  const type = getCollectionType(stored);
  return createCollection(type, getItems(type, stored as unknown[]).map(copyMutable), true);
}

/** The type of a stored object that is not plain, a date or a template. */
export function getCollectionType(stored: object): CollectionType {
  return stored instanceof ReadOnlyMap ? "Map" : stored instanceof ReadOnlySet ? "Set" : "Array";
}

/** A spread makes even `__proto__` an own field, so assigning to the copy's fields is safe. */
function copyFields(fields: PlainObject): PlainObject {
  return Object.getPrototypeOf(fields) === null ? { __proto__: null, ...fields } : { ...fields };
}

export class BinaryTemplate extends CloneTemplate {
  constructor(
    readonly type: string,
    readonly bytes: Uint8Array<ArrayBuffer>,
  ) {
    super(false);
  }

  createCopy(): unknown {
    return copyBinaryValue(this.type, this.bytes);
  }
}

export class InstanceTemplate extends CloneTemplate {
  constructor(
    readonly type: TypeDefinition,
    /** The stored form of what `type.encode` returned. */
    readonly content: unknown,
  ) {
    super(type.isImmutable);
  }

  createCopy(isMutable: boolean): unknown {
    return isMutable && this.isShareable ? materializeValue(this) : this.type.decode(copyMutable(this.content));
  }
}

export class ListTemplate extends CloneTemplate {
  constructor(
    readonly type: CollectionType,
    readonly items: readonly unknown[],
    isShareable: boolean,
  ) {
    super(isShareable);
  }

  createCopy(isMutable: boolean): unknown {
    return createCollection(this.type, this.items.map(isMutable ? copyMutable : materializeValue), isMutable);
  }
}

export class ObjectTemplate extends CloneTemplate {
  constructor(
    readonly fields: PlainObject,
    /** The names of the `fields` that are templates. */
    readonly templateFields: readonly string[],
    isShareable: boolean,
  ) {
    super(isShareable);
  }

  createCopy(isMutable: boolean): unknown {
    if (isMutable) return copyMutable(this.fields);
    const copy = copyFields(this.fields);
    for (const name of this.templateFields) copy[name] = materializeValue(copy[name]);
    return Object.freeze(copy);
  }
}
