/**
 * The nearest-rank percentile of `samples`, for a `percent` above 0 and at most 100.
 * @type {(samples: number[], percent: number) => number}
 */
export const getPercentile = (samples, percent) =>
  Float64Array.from(samples).sort()[Math.ceil((samples.length * percent) / 100) - 1];

/**
 * Combines records that have the same fields, field by field.
 * @type {(records: Record<string, number>[], combine: (values: number[]) => number) => Record<string, number>}
 */
export const combineFields = (records, combine) =>
  Object.fromEntries(Object.keys(records[0]).map((field) => [field, combine(records.map((record) => record[field]))]));

/** @type {(records: Record<string, number>[]) => Record<string, number>} */
export const sumFields = (records) => combineFields(records, (values) => values.reduce((sum, value) => sum + value));
