// How the instances of a class become data and back: for the built-in classes, and for those in `types` by default.

import { CacheError } from "../shared/errors.js";
import type { PlainObject } from "../shared/type-checks.js";
import type { Class } from "../shared/types.js";

export interface TypeDefinition {
  /** Identifies the class between peers. */
  readonly name: string;
  readonly class: Class;
  /** Whether callers may share one instance. */
  readonly isImmutable: boolean;
  /** Whether it encodes to an `ErrorContent`, from which a node that lacks the class can create an `Error`. */
  readonly isError?: boolean;
  /** Whether it encodes to its own enumerable fields, which may not be all of its state. */
  readonly isFieldsOnly?: boolean;
  encode(instance: object): unknown;
  /** It may keep `content`. */
  decode(content: unknown): unknown;
}

interface ErrorContent {
  fields: PlainObject;
  /** The fields that are inherited or not enumerable. */
  hidden: PlainObject;
}

/** Often inherited, so they are not among an error's own keys. */
export const COMMON_FIELDS = ["code", "status", "statusCode"];
const HIDDEN_ERROR_FIELDS = ["name", "message", ...COMMON_FIELDS, "errors", "error", "suppressed", "cause"];
const ERROR_NAMES =
  "Error AggregateError EvalError RangeError ReferenceError SuppressedError SyntaxError TypeError URIError DOMException".split(
    " ",
  );
const TEMPORAL_NAMES =
  "Duration Instant PlainDate PlainDateTime PlainMonthDay PlainTime PlainYearMonth ZonedDateTime".split(" ");

/** An instance is its own enumerable fields. Its constructor and setters do not run again. */
export function defineFieldsType(name: string, Type: Class): TypeDefinition {
  return {
    name,
    class: Type,
    isImmutable: false,
    isFieldsOnly: true,
    encode: (instance) => ({ ...instance }),
    decode: (fields) => Object.setPrototypeOf(fields, Type.prototype as object),
  };
}

/** The stack is left out, since it describes another call. */
export function defineErrorType(name: string, Type: Class): TypeDefinition {
  const encode = (error: object): ErrorContent => {
    const { stack: _, ...fields } = error as PlainObject;
    const hidden = HIDDEN_ERROR_FIELDS.filter(
      (field) => field in error && !Object.hasOwn(fields, field) && typeof Reflect.get(error, field) !== "function",
    );
    return { fields, hidden: Object.fromEntries(hidden.map((field) => [field, Reflect.get(error, field)])) };
  };
  const decode = ({ fields, hidden }: ErrorContent): Error => {
    const error: Error = Reflect.construct(Error, [], Type as ErrorConstructor);
    return defineFields(defineFields(error, hidden, false), fields, true);
  };
  return { name, class: Type, isImmutable: false, isError: true, encode, decode };
}

/** Defined, not assigned, so that neither a setter nor a field named `__proto__` has an effect. */
export function defineFields<T extends object>(target: T, fields: object | undefined, enumerable: boolean): T {
  for (const [name, value] of Object.entries(fields ?? {})) {
    Object.defineProperty(target, name, { value, enumerable, writable: true, configurable: true });
  }
  return target;
}

export function defineBuiltInTypes(): TypeDefinition[] {
  const { Temporal } = globalThis as unknown as { Temporal?: Record<string, Class & { from(text: unknown): object }> };
  const temporalTypes = TEMPORAL_NAMES.flatMap((name) => {
    const Type = Temporal?.[name];
    const decode = (text: unknown): unknown => Object.freeze(Type?.from(text));
    return Type ? { name: `Temporal.${name}`, class: Type, isImmutable: true, encode: String, decode } : [];
  });
  return [
    ...temporalTypes,
    ...ERROR_NAMES.filter((name) => name in globalThis).map((name) =>
      defineErrorType(name, Reflect.get(globalThis, name)),
    ),
    defineErrorType("CacheError", CacheError),
    { name: "URL", class: URL, isImmutable: false, encode: String, decode: (href: string) => new URL(href) },
    {
      name: "RegExp",
      class: RegExp,
      isImmutable: false,
      encode: ({ source, flags }: RegExp) => [source, flags],
      decode: ([source, flags]: [string, string]) => new RegExp(source, flags),
    },
  ];
}
