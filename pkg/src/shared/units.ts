// Durations and sizes, which may be text.

import bytes from "bytes-iec";
import ms from "ms";
import { createRangeValidator, parseNumber, type Validator } from "./validation.js";

export function parseDuration(text: string): number | undefined {
  return parseNumber(text) ?? ms(text as ms.StringValue);
}

function parseSize(text: string): number | null {
  return parseNumber(text) ?? bytes.parse(text);
}

export const DURATION: Validator = [
  'a duration of 0 or more, in milliseconds or as text such as "5m"',
  (value) => typeof value === "number" && value >= 0,
  parseDuration,
];

export function createDurationValidator(min: number, max: number): Validator {
  return [`a duration from ${min} to ${max} ms`, createRangeValidator(min, max)[1], parseDuration];
}

export function createSizeValidator(maxGibibytes: number): Validator {
  const isInRange = (value: unknown): boolean =>
    typeof value === "number" && value >= 0 && value <= maxGibibytes * 2 ** 30;
  return [`a size from 0 to ${maxGibibytes} GiB, in bytes or as text such as "64 MiB"`, isInRange, parseSize];
}
