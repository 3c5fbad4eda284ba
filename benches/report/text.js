// Figures in words, and the results as the terminal shows them.

/**
 * @typedef {import("../measure.js").Summary} Summary
 * @typedef {Summary & { gauge: import("../gauges.js").Gauge, isMet: boolean }} Reading
 */

/** @param {number} number */
export const rounded = (number) => number.toLocaleString("en", { maximumSignificantDigits: 3 });

/**
 * Rounded down, so that a missed target never looks met.
 * @param {number} ratio
 */
export function multiple(ratio) {
  if (ratio < 0.01) return `1/${rounded(1 / ratio)}`;
  return `${ratio < 10 ? (Math.floor(ratio * 100) / 100).toFixed(2) : Math.floor(ratio)}×`;
}

/** @param {number} ns */
export function duration(ns) {
  if (ns < 0) return `-${duration(-ns)}`;
  if (ns < 1e3) return `${rounded(ns)} ns`;
  return ns < 1e6 ? `${rounded(ns / 1e3)} µs` : `${rounded(ns / 1e6)} ms`;
}

/** @type {Record<string, { title: string, format(value: number): string }>} */
export const METRICS = {
  loadPercent: { title: "Origin loads", format: (percent) => `${percent.toFixed(2)}%` },
  cpuPerCall: { title: "App CPU per call", format: duration },
  p50: { title: "p50", format: duration },
  p99: { title: "p99", format: duration },
  idleLatency: { title: "Latency without a transfer", format: duration },
  medianDelay: { title: "Median delay", format: duration },
  worstDelay: { title: "Worst delay", format: duration },
  requestCount: { title: "Requests", format: rounded },
  socketsPerMember: { title: "Sockets per member", format: rounded },
  deleteLatency: { title: "Latency", format: duration },
};

/** @param {import("../rows.js").Row} row */
export const formatTitle = ({ title, column }) => (column ? `${title}, ${column}` : title);

/** @param {import("../measure.js").LimitCheck} check */
export const formatLimit = ({ metric, limit, rival }) =>
  `at most ${METRICS[metric].format(limit)}${rival ? `, as ${rival}` : ""}`;

/** @param {Summary} summary */
export const spreadOf = ({ spread, rounds }) => (rounds > 1 ? ` ±${Math.round(100 * spread)}%` : "");

/** @param {Reading} reading */
export const amountOf = (reading) => `${rounded(reading.median)} ${reading.gauge.unit}${spreadOf(reading)}`;

/** @param {Reading} reading */
export function boundsOf({ gauge: { bounds } }) {
  if (bounds[1] === Infinity) return "none";
  return bounds[0] > 0 ? bounds.join(" to ") : `at most ${bounds[1]}`;
}

/** @param {{ isMet: boolean }} verdict */
const outcome = ({ isMet }) => (isMet ? "met" : "MISSED");

/** @param {import("../measure.js").Result} result */
export function describeResult({ row, times, metrics, verdicts, limitChecks }) {
  const lines = Object.entries(times).map(([name, time]) => {
    const ratio =
      times.geecache && name !== "geecache" ? `geecache ${multiple(time.median / times.geecache.median)}` : "";
    return `${name.padEnd(21)}${duration(time.median).padStart(9)}${spreadOf(time).padEnd(8)}${ratio}`.trimEnd();
  });
  const targets = verdicts.map(
    (verdict) => `${outcome(verdict)}: ${multiple(verdict.ratio)} ${verdict.rival} (target ${verdict.target}×)`,
  );
  const metricLines = Object.entries(metrics).map(([name, values]) => {
    const figures = Object.entries(values).map(
      ([key, value]) => `${METRICS[key].title}: ${METRICS[key].format(value)}`,
    );
    return name.padEnd(21) + figures.join("; ");
  });
  const limits = limitChecks.map((check) => {
    const { title, format } = METRICS[check.metric];
    return `${outcome(check)}: ${title} ${format(check.actual)} (target ${formatLimit(check)})`;
  });
  return [`${row.name}: ${formatTitle(row)}`, ...lines, ...metricLines, ...targets, ...limits].join("\n  ");
}

/** @param {Reading} reading */
export function describeReading(reading) {
  const { name, title } = reading.gauge;
  return `${name}: ${title}\n  ${outcome(reading)}: ${amountOf(reading)} (target ${boundsOf(reading)})`;
}
