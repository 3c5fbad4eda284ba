// Type checks that also work on values from other realms.

export type PlainObject = Record<string, unknown>;

/** Whether `value` is an object literal or has no prototype, as opposed to an instance of a class. */
export function isPlainObject(value: unknown): value is PlainObject {
  if (typeof value !== "object" || value === null) return false;
  const prototype = Object.getPrototypeOf(value);
  if (prototype === Object.prototype || prototype === null) return true;
  // Another realm's literal, or the empty prototype that query-string parsers use.
  const isBare = Object.getPrototypeOf(prototype) === null && Object.keys(prototype).length === 0;
  return isBare && (prototype.constructor?.name ?? "Object") === "Object";
}

/** Every realm's `Array.prototype` is itself an array. That of a subclass is not. */
export function isPlainArray(value: unknown): value is unknown[] {
  return Array.isArray(value) && Array.isArray(Object.getPrototypeOf(value));
}

/** Returns the built-in type that `value` is or extends, such as `Date`. */
export function getBuiltInTag(value: unknown): string {
  return Object.prototype.toString.call(value).slice("[object ".length, -1);
}

/** Returns the type name of `value` if it is built in. A subclass has none, because a copy would lose its methods. */
export function getBuiltInName(value: object): string | undefined {
  const name = value.constructor?.name;
  const tag = getBuiltInTag(value);
  return name === tag || (name === "Buffer" && tag === "Uint8Array") ? name : undefined;
}

export function isBinaryTypeName(name: string): boolean {
  return /^(?:(?:Array)?Buffer|DataView|(?:Big)?(?:Int|Uint|Float)\d+(?:Clamped)?Array)$/.test(name);
}

/** Copies `bytes` into the type called `name`. Without a global `Buffer`, "Buffer" falls back to `Uint8Array`. */
export function copyBinaryValue(name: string, bytes: Uint8Array<ArrayBuffer>): unknown {
  // These two avoid `.buffer`, which moves a small array out of V8's heap at several times the cost of the copy.
  if (name === "Uint8Array") return bytes.slice();
  if (name === "Buffer") {
    const buffer = globalThis.Buffer?.allocUnsafeSlow(bytes.length) ?? new Uint8Array(bytes.length);
    buffer.set(bytes);
    return buffer;
  }
  const { buffer } = bytes.slice();
  return name === "ArrayBuffer" ? buffer : new (Reflect.get(globalThis, name) as Uint8ArrayConstructor)(buffer);
}

export function isError(value: unknown): value is Error {
  return typeof value === "object" && (value instanceof Error || getBuiltInTag(value) === "Error");
}

/** Returns the type of `value` for an error message, which must not disclose the value. */
export function getTypeName(value: unknown): string {
  if (value === null) return "null";
  return typeof value === "object" ? Object.getPrototypeOf(value)?.constructor?.name || "object" : typeof value;
}

/** Like `getTypeName`, but prints a number, for errors about its range. */
export function formatNumberOrType(value: unknown): string {
  return typeof value === "number" ? String(value) : getTypeName(value);
}
