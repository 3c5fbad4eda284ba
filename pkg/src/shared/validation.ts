// Checks the types of options, so that nothing of the wrong type crosses into wasm.

import { CacheError } from "#errors";
import { formatNumberOrType, getTypeName } from "./type-checks.js";

/** The description of a valid value, for error messages, its predicate, and a parser if it may be given as text. */
export type Validator = readonly [
  expected: string,
  isValid: (value: unknown) => boolean,
  parse?: (text: string) => unknown,
];

/** Only decimal notation, since `Number` takes an empty environment variable for 0. */
export function parseNumber(text: string): number | undefined {
  return /^(-?(\d+\.?\d*|\.\d+)(e\+?\d+)?|Infinity)$/.test(text) ? Number(text) : undefined;
}

/** Options whose text has been parsed. */
export type Parsed<T> = {
  [Name in keyof T]: Name extends "version"
    ? T[Name]
    : number extends T[Name]
      ? unknown extends T[Name]
        ? T[Name]
        : Exclude<T[Name], string>
      : T[Name];
};

const MAX_QUOTED_LENGTH = 40;

export const ANYTHING: Validator = ["anything", () => true];
export const FUNCTION: Validator = ["a function", (value) => typeof value === "function"];
export const STRING: Validator = ["a string", (value) => typeof value === "string" && value.isWellFormed()];
export const BOOLEAN: Validator = ["true or false", (value) => typeof value === "boolean"];
export const COUNT: Validator = [
  "a whole number, 1 or more",
  (value) => value === Infinity || (Number.isInteger(value) && Number(value) > 0),
  parseNumber,
];
export const SIGNAL: Validator = [
  "an AbortSignal",
  (value) => typeof (value as AbortSignal | null)?.removeEventListener === "function" && "aborted" in Object(value),
];

export function createRangeValidator(min: number, max: number): Validator {
  const isInRange = (value: unknown): boolean =>
    Number.isInteger(value) && Number(value) >= min && Number(value) <= max;
  return [`a whole number from ${min} to ${max}`, isInRange, parseNumber];
}

/** Unlike `throwIfAborted`, this also works on the signals of polyfills. */
export function checkSignal(signal: AbortSignal | undefined): void {
  if (signal?.aborted) throw signal.reason;
}

export function createOptionError(message: string): Error {
  return new CacheError("INVALID_OPTION", message);
}

/**
 * Rejects unknown and invalid `options`; `undefined` counts as omitted. Returns a parsed copy, so that an accessor
 * cannot return another value after validation.
 */
export function checkOptions<T>(
  functionName: string,
  options: T,
  validators: Readonly<Record<string, Validator>>,
): Parsed<T> {
  if (typeof options !== "object" || options === null || Array.isArray(options)) {
    throw createOptionError(`the options of ${functionName} must be an object, not ${getTypeName(options)}`);
  }
  for (const name in options) {
    if (!Object.hasOwn(validators, name)) {
      throw createOptionError(`${functionName} has no option "${name}"; it has ${Object.keys(validators).join(", ")}`);
    }
  }
  const checked: Record<string, unknown> = {};
  for (const name in validators) {
    const value = (options as Record<string, unknown>)[name];
    if (value !== undefined) checked[name] = checkOption(name, value, validators[name] as Validator);
  }
  return checked as Parsed<T>;
}

export function checkOption(name: string, value: unknown, [expected, isValid, parse]: Validator): unknown {
  const isText = typeof value === "string" && parse !== undefined;
  const parsed = isText ? parseText(value, parse) : value;
  if (isValid(parsed)) return parsed;
  const actual = isText ? JSON.stringify(value.slice(0, MAX_QUOTED_LENGTH)) : formatNumberOrType(value);
  throw createOptionError(`${name} must be ${expected}, not ${actual}`);
}

function parseText(text: string, parse: (text: string) => unknown): unknown {
  try {
    return parse(text.trim());
  } catch {
    return undefined;
  }
}
