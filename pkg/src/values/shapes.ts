// Distinguishes records, whose field names many objects share, from dictionaries. V8 stores a record's names once,
// but would allocate a hidden class for each dictionary, or an element slot for every integer up to its largest key.

import { utf8Encoder } from "../shared/bytes.js";
import type { PlainObject } from "../shared/type-checks.js";

/** A shape becomes common when it occurs this often among `SAMPLE_WINDOW` objects of uncommon shapes. */
export const MIN_SHAPE_COUNT = 8;
const SAMPLE_WINDOW = 1_024;
/** V8 stores an object with more fields as a hash table. */
const MAX_FIELDS = 1_000;

/** The field names of a record. */
export class Shape {
  /** Creates an empty plain object. V8 sizes the objects of each constructor for the fields that they get. */
  readonly Record: new () => PlainObject;
  /** Retains the hidden classes. Assignments by computed name follow those, but would not create more than a dozen. */
  readonly example: PlainObject;
  #encodedNames: Uint8Array | undefined;
  /** Its index among the shapes of the last packed value that had it. */
  packedIndex = 0;
  /** The other shape that last followed it at the same depth. */
  successor: Shape | undefined;

  constructor(
    readonly names: readonly string[],
    readonly hash: number,
  ) {
    function Record(): void {}
    Record.prototype = Object.prototype;
    this.Record = Record as never;
    this.example = new this.Record();
    for (const name of names) {
      Object.defineProperty(this.example, name, { value: null, enumerable: true, writable: true, configurable: true });
    }
  }

  /** `names` as JSON in UTF-8. */
  get encodedNames(): Uint8Array {
    this.#encodedNames ??= utf8Encoder.encode(JSON.stringify(this.names));
    return this.#encodedNames;
  }

  /** Whether `for...in` yields exactly `names` for `source`. It allocates nothing, unlike `Object.keys`. */
  matches(source: PlainObject): boolean {
    let index = 0;
    for (const name in source) if (name !== this.names[index++]) return false;
    return index === this.names.length;
  }
}

/** Both are keyed by `hashNames`. */
export const commonShapes = new Map<number, Shape>();
const shapeCounts = new Map<number, number>();
/** By depth: the last common shape, which the next object there usually has too. */
const recentShapes: (Shape | undefined)[] = [];
let sampleCount = 0;
/** Limits common shapes to about 1 MB: no entry's weight includes them, and a reloaded dictionary can become one. */
let remainingFields = 8_192;

/** Returns `undefined` if `source` is a dictionary. An uncommon shape's count increases by `occurrenceCount`. */
export function findShape(source: PlainObject, depth: number, occurrenceCount = 1): Shape | undefined {
  const recent = recentShapes[depth];
  if (recent?.matches(source)) return recent;
  let shape = recent?.successor;
  if (!shape?.matches(source)) {
    shape = recordNames(Object.keys(source), occurrenceCount);
    if (!shape?.matches(source)) return undefined;
    if (recent !== undefined) recent.successor = shape;
  }
  recentShapes[depth] = shape;
  return shape;
}

function recordNames(names: readonly string[], occurrenceCount: number): Shape | undefined {
  // Integer keys come first.
  const firstCharCode = names[0]?.charCodeAt(0) ?? 0;
  if ((firstCharCode >= 0x30 && firstCharCode <= 0x39) || names.length > MAX_FIELDS) return undefined;
  const hash = hashNames(names);
  if (commonShapes.has(hash)) return commonShapes.get(hash);
  // Assigning to `__proto__` would set the prototype.
  if (occurrenceCount === 0 || names.length > remainingFields || names.includes("__proto__")) return undefined;
  if (++sampleCount % SAMPLE_WINDOW === 0) shapeCounts.clear();
  const count = (shapeCounts.get(hash) ?? 0) + occurrenceCount;
  shapeCounts.set(hash, count);
  if (count < MIN_SHAPE_COUNT) return undefined;
  remainingFields -= names.length;
  return commonShapes.set(hash, new Shape(names, hash)).get(hash);
}

export function hashNames(names: readonly string[]): number {
  let hash = names.length;
  for (const name of names) {
    for (let index = 0; index < name.length; index++) hash = Math.imul(hash ^ name.charCodeAt(index), 0x01000193);
  }
  // Fits a small integer, which V8 does not allocate.
  return hash >> 1;
}
