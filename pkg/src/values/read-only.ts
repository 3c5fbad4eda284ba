// Dates, Maps and Sets that callers can share. Each is a real one, whose prototype overrides the mutating methods.

/** Leaves `constructor` as `Base`, so that libraries which copy a value through it get a mutable one. */
function blockMutation(prototype: object, Base: { name: string; prototype: object }, mutators: RegExp): void {
  const { name } = Base;
  Object.defineProperty(prototype, "constructor", { value: Base, writable: true, configurable: true });
  for (const method of Object.getOwnPropertyNames(Base.prototype).filter((method) => mutators.test(method))) {
    const throwReadOnly = (): never => {
      throw new TypeError(
        `cannot call ${method} on a cached ${name}, which is read-only; copy it with new ${name}(value), or give the group mutable: true`,
      );
    };
    Object.defineProperty(prototype, method, { value: throwReadOnly, writable: true, configurable: true });
  }
}

/** Fake timers may have replaced `Date` with a subclass. */
const NativeDate: DateConstructor = Object.hasOwn(Date.prototype, "setTime") ? Date : Object.getPrototypeOf(Date);

class ReadOnlyDate extends NativeDate {}
export class ReadOnlyMap extends Map<unknown, unknown> {}
export class ReadOnlySet extends Set<unknown> {}

blockMutation(ReadOnlyDate.prototype, NativeDate, /^set/);
blockMutation(ReadOnlyMap.prototype, Map, /^(set|delete|clear|getOrInsert.*)$/);
blockMutation(ReadOnlySet.prototype, Set, /^(add|delete|clear)$/);

export function createReadOnlyDate(time: number): Date {
  return Object.freeze(new ReadOnlyDate(time));
}

export function isReadOnlyDate(value: unknown): value is Date {
  return value instanceof ReadOnlyDate;
}

export type CollectionType = "Array" | "Set" | "Map";

/** The `items` of a map alternate between keys and values. */
export function createCollection(type: CollectionType, items: unknown[], isMutable: boolean): unknown {
  if (type === "Array") return isMutable ? items : Object.freeze(items);
  const collection = type === "Set" ? new Set(items) : new Map<unknown, unknown>();
  if (collection instanceof Map) {
    for (let index = 0; index < items.length; index += 2) collection.set(items[index], items[index + 1]);
  }
  if (isMutable) return collection;
  return Object.freeze(Object.setPrototypeOf(collection, (type === "Set" ? ReadOnlySet : ReadOnlyMap).prototype));
}

/** The inverse of `createCollection`. */
export function getItems(type: CollectionType, collection: Iterable<unknown>): unknown[] {
  return type === "Map" ? [...collection].flat() : [...collection];
}
