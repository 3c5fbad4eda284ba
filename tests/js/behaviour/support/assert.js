// Assertions for runtimes that have none.

import { CacheError } from "geecache";

/** Spells out a value with all its types, so that two values are alike exactly when their spellings are. */
export function show(value) {
  if (typeof value === "string") return JSON.stringify(value);
  if (typeof value === "bigint") return `${value}n`;
  if (typeof value !== "object" || value === null) return Object.is(value, -0) ? "-0" : String(value);
  const type = Object.getPrototypeOf(value)?.constructor.name ?? "bare";
  if (value instanceof Date) return `${type}(${value.getTime()})`;
  if (value instanceof Error) return `${type}(${value.message} ${show({ ...value, cause: value.cause })})`;
  if (/^(URL|RegExp|Money|Instant|Plain\w+|Duration|Zoned\w+)$/.test(type)) return `${type}(${value})`;
  if (value instanceof ArrayBuffer) return `${type}(${new Uint8Array(value)})`;
  if (ArrayBuffer.isView(value)) return `${type}(${new Uint8Array(value.buffer, value.byteOffset, value.byteLength)})`;
  if (Symbol.iterator in value) return `${type}[${Array.from(value, show)}]`;
  return `${type}{${Object.keys(value).map((name) => `${show(name)}:${show(value[name])}`)}}`;
}

export function ok(holds, message = "expected it to hold") {
  if (!holds) throw new Error(message);
}

function differ(actual, expected, note) {
  return new Error(`${note ? `${note}: ` : ""}expected ${expected.slice(0, 500)}, got ${actual.slice(0, 500)}`);
}

/** The very same value. */
export function same(actual, expected, note) {
  if (!Object.is(actual, expected)) throw differ(show(actual), `the very same ${show(expected)}`, note);
}

/** The same types and contents, in the same order. */
export function equal(actual, expected, note) {
  if (show(actual) !== show(expected)) throw differ(show(actual), show(expected), note);
}

/** Equal in the fields that `expected` names. */
export function has(actual, expected, note) {
  equal(Object.fromEntries(Object.keys(expected).map((name) => [name, actual[name]])), expected, note);
}

export function matches(text, pattern) {
  if (!pattern.test(text)) throw differ(show(text), String(pattern));
}

/** What a promise rejects with. */
export function rejection(promise) {
  return promise.then(
    (value) => Promise.reject(differ(show(value), "a rejection")),
    (error) => error,
  );
}

export function isCacheError(error, code, pattern = /./) {
  if (!(error instanceof CacheError) || error.code !== code) throw differ(`${error?.code} ${show(error)}`, code);
  matches(error.message, pattern);
}

/** The promise rejects with a `CacheError` of that code. */
export async function rejects(promise, code, pattern) {
  isCacheError(await rejection(promise), code, pattern);
}

/** The function throws a `CacheError` of that code. */
export function throws(work, code, pattern) {
  try {
    work();
  } catch (error) {
    return isCacheError(error, code, pattern);
  }
  throw differ("no error", `${code} from ${work}`);
}
