// Rewrites the marked parts of docs/performance.md, and its chart.

import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { availableParallelism, cpus, machine, totalmem, type } from "node:os";
import { join } from "node:path";
import { bin, fail, root, say, setUp } from "../../scripts/lib/shell.js";
import { GAUGES } from "../gauges.js";
import { versions } from "../hosts/versions.js";
import { ROWS } from "../rows.js";
import { drawChart } from "./chart.js";
import { amountOf, boundsOf, duration, formatLimit, formatTitle, METRICS, multiple, spreadOf } from "./text.js";

/** @typedef {import("../measure.js").Result} Result */

const RIVALS = [
  "lru-cache",
  "async-cache-dedupe",
  "bentocache",
  "cache-manager",
  "layered-loader",
  "p-memoize",
  "@keyv/redis",
  "redis",
];

/** @type {<T>(items: T[]) => T[]} */
const distinct = (items) => [...new Set(items)];
/** @param {import("../measure.js").Summary} [time] */
const cell = (time) => (time === undefined ? "" : duration(time.median) + spreadOf(time));
/** @param {{ isMet: boolean }} verdict */
const met = ({ isMet }) => (isMet ? "yes" : "**no**");

/** @type {(head: string[], lines: string[][]) => string} */
function table(head, lines) {
  return [head, head.map(() => "---"), ...lines].map((cells) => `| ${cells.join(" | ")} |`).join("\n");
}

/** @param {Result[]} results */
function byContestant(results) {
  const names = distinct(results.flatMap(({ times }) => Object.keys(times)));
  const lines = results.map(({ row, times }) => [row.title, ...names.map((name) => cell(times[name]))]);
  return table(["Time per call", ...names], lines);
}

/** @param {Result[]} results */
function byColumn(results) {
  const columns = distinct(results.map(({ row }) => row.column));
  const both = (/** @type {string} */ title, /** @type {string} */ column) => {
    const { times = {} } = results.find(({ row }) => row.title === title && row.column === column) ?? {};
    const rival = times["lru-cache"] ?? times["node-redis"];
    return cell(times.geecache) + (rival ? ` (${cell(rival)})` : "");
  };
  const titles = distinct(results.map(({ row }) => row.title));
  const lines = titles.map((title) => [title, ...columns.map((column) => both(title, column))]);
  const rivals = distinct(results.flatMap(({ row }) => row.contestants)).filter((name) => name !== "geecache");
  return table([`geecache (${rivals.join(" or ")})`, ...columns], lines);
}

/** @type {(results: Result[], heading: string, keys: string[]) => string} */
function renderMetricsByContestant(results, heading, keys) {
  const measured = results.filter(({ metrics }) => "geecache" in metrics);
  const names = distinct(measured.flatMap(({ metrics }) => Object.keys(metrics)));
  const lines = measured.map(({ row, metrics }) => [
    row.title,
    ...names.map((name) =>
      name in metrics ? keys.map((key) => METRICS[key].format(metrics[name][key])).join(" / ") : "",
    ),
  ]);
  return table([heading, ...names], lines);
}

/** @param {Result[]} results */
function renderOwnMetrics(results) {
  const keys = Object.keys(results[0].metrics.geecache);
  const lines = results.map(({ row, metrics }) => [
    row.title,
    ...keys.map((key) => METRICS[key].format(metrics.geecache[key])),
  ]);
  return table(["", ...keys.map((key) => METRICS[key].title)], lines);
}

/** @param {Result[]} results */
function renderLimits(results) {
  const lines = results.flatMap(({ row, limitChecks }) =>
    limitChecks.map((check) => [row.title, METRICS[check.metric].format(check.actual), formatLimit(check), met(check)]),
  );
  return table(["", METRICS[results[0].limitChecks[0].metric].title, "Target", "Met"], lines);
}

/** @param {Result[]} results */
const renderJob = (results) => `${renderStore(results)}\n\n${renderLimits(results)}`;

/** @param {Result[]} results */
const renderStore = (results) =>
  [
    byContestant(results),
    renderMetricsByContestant(results, "Origin loads / app CPU per call", ["loadPercent", "cpuPerCall"]),
  ].join("\n\n");

/** @param {Result[]} results */
const renderPeers = (results) =>
  `${byContestant(results)}\n\n${renderMetricsByContestant(results, "Latency, p50 / p99", ["p50", "p99"])}`;

/** @param {Result[]} results */
function targets(results) {
  const lines = results.flatMap(({ row, verdicts }) =>
    verdicts.map((verdict) => [
      formatTitle(row),
      verdict.rival,
      multiple(verdict.ratio),
      `${verdict.target}×`,
      met(verdict),
    ]),
  );
  return table(["Work", "Beside", "Throughput", "Target", "Met"], lines);
}

/** @param {Result[]} results */
function losses(results) {
  const lines = results.flatMap(({ row, times }) => {
    const faster = Object.entries(times)
      .filter(([name, { median }]) => !name.startsWith("geecache") && median < times.geecache.median)
      .map(([name, { median }]) => `${name} ${multiple(times.geecache.median / median)}`);
    return faster.length > 0 ? [[formatTitle(row), faster.join(", ")]] : [];
  });
  return lines.length > 0 ? table(["Work", "Faster than geecache"], lines) : "No rival was faster in these rows.";
}

/** @param {import("./text.js").Reading[]} readings */
function footprint(readings) {
  const lines = readings.map((reading) => [reading.gauge.title, amountOf(reading), boundsOf(reading), met(reading)]);
  return table(["", "Measured", "Target", "Met"], lines);
}

/** @type {Record<string, (results: Result[]) => string>} */
const TABLE_RENDERERS = {
  job: renderJob,
  local: byContestant,
  store: renderStore,
  memoize: byContestant,
  peers: renderPeers,
  delay: (results) => `${renderOwnMetrics(results)}\n\n${renderLimits(results)}`,
  members: renderOwnMetrics,
  crate: byContestant,
  runtimes: byColumn,
  calls: byColumn,
  sizes: byColumn,
  mutable: byContestant,
};

function hardware() {
  const memory = `${Math.round(totalmem() / 2 ** 30)} GiB`;
  return `${cpus()[0].model.trim()}, ${availableParallelism()} cores, ${memory}, ${type()} ${machine()}`;
}

function software() {
  const manifest = (/** @type {string} */ name) => join(root, "benches", "node_modules", name, "package.json");
  const packages = RIVALS.map((name) => [
    name === "redis" ? "node-redis" : name,
    JSON.parse(readFileSync(manifest(name), "utf8")).version,
  ]);
  return [...versions, ...packages].map((pair) => pair.join(" ")).join(", ");
}

/**
 * A part is rewritten only if all its rows ran, so that a partial run drops no figures.
 * @type {(results: Result[], readings: import("./text.js").Reading[], rounds: number) => void}
 */
export function writeDocs(results, readings, rounds) {
  const whole = results.filter(({ row, times, metrics }) =>
    row.contestants.every((name) => name in times || name in metrics),
  );
  /** @type {<T>(isIncluded: (row: Result["row"]) => boolean, render: (results: Result[]) => T) => T | undefined} */
  const ifWhole = (isIncluded, render) => {
    const ran = whole.filter(({ row }) => isIncluded(row));
    return ran.length === ROWS.filter(isIncluded).length ? render(ran) : undefined;
  };
  const hasTargets = (/** @type {Result["row"]} */ row) => row.targets !== undefined;
  const setting = `Medians of ${rounds} rounds on ${hardware()}.`;
  const parts = {
    machine: ifWhole(
      () => true,
      () => `${setting} ${software()}.`,
    ),
    targets: ifWhole(hasTargets, targets),
    losses: ifWhole(hasTargets, losses),
    ...Object.fromEntries(
      Object.entries(TABLE_RENDERERS).map(([name, render]) => [name, ifWhole((row) => row.table === name, render)]),
    ),
    footprint: readings.length === GAUGES.length ? footprint(readings) : undefined,
  };

  const path = join(root, "docs", "performance.md");
  let page = readFileSync(path, "utf8");
  for (const [name, text] of Object.entries(parts)) {
    const marked = new RegExp(`(<!-- ${name} -->).*?(<!-- /${name} -->)`, "s");
    if (!marked.test(page)) fail(`docs/performance.md has no <!-- ${name} --> and <!-- /${name} -->`);
    if (text === undefined) say(`leaving "${name}" in docs/performance.md as it is: not all of its rows ran`);
    else page = page.replace(marked, (_, open, close) => `${open}\n\n${text}\n\n${close}`);
  }
  writeFileSync(path, page);
  setUp(bin("biome"), ["format", "--write", path]);

  ifWhole(hasTargets, (ran) => {
    mkdirSync(join(root, "docs", "images"), { recursive: true });
    const chart = drawChart(ran, `${setting} Node ${versions.get("Node")}.`);
    writeFileSync(join(root, "docs", "images", "performance.svg"), chart);
  });
}
