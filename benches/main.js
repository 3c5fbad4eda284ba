// Runs geecache beside its rivals. docs/performance.md gives the method.

import { resolve } from "node:path";
import { parseArgs } from "node:util";
import { fail, say } from "../scripts/lib/shell.js";
import { GAUGES } from "./gauges.js";
import { measure, summarise } from "./measure.js";
import { writeDocs } from "./report/docs.js";
import { describeReading, describeResult } from "./report/text.js";
import { ROWS } from "./rows.js";

const USAGE = `npm run bench -- [ROW...] [OPTIONS]

  ROW                 a row or a table, from --list; * stands for anything
  --only A,B          only these contestants
  --rounds N          timed rounds for each contestant (5)
  --traces FOLDER     where the cache2k traces are
  --node-option=FLAG  passed to each Node process, such as --cpu-prof
  --quick             tiny counts: checks the harness, and its figures mean nothing
  --write             rewrites these rows' tables in docs/performance.md, and the chart
  --list              names the rows`;

function readArguments() {
  const flag = { type: "boolean", default: false };
  const options = {
    only: { type: "string" },
    rounds: { type: "string" },
    traces: { type: "string" },
    "node-option": { type: "string", multiple: true, default: [] },
    quick: flag,
    write: flag,
    list: flag,
  };
  try {
    return parseArgs({ options, allowPositionals: true });
  } catch (error) {
    return fail(`${error.message}\n\n${USAGE}`);
  }
}

const { values: options, positionals: patterns } = readArguments();
const { quick } = options;
const rounds = Number(options.rounds ?? (quick ? 1 : 5));
const only = options.only?.split(",").map((name) => name.trim());
const settings = {
  rounds,
  quick,
  traces: options.traces && resolve(options.traces),
  nodeOptions: options["node-option"],
};

/** @type {(pattern: string, row: { name: string, table: string }) => boolean} */
function matches(pattern, { name, table }) {
  const expression = new RegExp(`^${pattern.replace(/[^\w*-]/g, "\\$&").replaceAll("*", ".*")}$`);
  return expression.test(name) || table === pattern;
}

/** @param {{ name: string, table: string }} row */
const isChosen = (row) => patterns.length === 0 || patterns.some((pattern) => matches(pattern, row));

const everything = [...ROWS, ...GAUGES];
for (const pattern of patterns) {
  if (!everything.some((row) => matches(pattern, row))) fail(`no row is called "${pattern}"; see --list`);
}
for (const name of only ?? []) {
  if (!ROWS.some((row) => row.contestants.includes(name))) fail(`no contestant is called "${name}"; see --list`);
}
if (!Number.isInteger(rounds) || rounds < 1) fail("--rounds must be a whole number, 1 or more");
if (options.write && (quick || only)) fail("--write needs real counts and every contestant");

if (options.list) {
  for (const { table, name, contestants = [] } of everything.filter(isChosen)) {
    console.log(`${table.padEnd(10)} ${name.padEnd(22)} ${contestants.join(", ")}`);
  }
  process.exit();
}

const results = [];
for (const row of ROWS.filter(isChosen)) {
  const contestants = row.contestants.filter((name) => only?.includes(name) ?? true);
  if (row.trace !== undefined && settings.traces === undefined) {
    say(`SKIPPING ${row.name}: pass --traces with a folder that holds ${row.trace}`);
  } else if (contestants.length > 0) {
    const tiny = quick && { entries: Math.min(row.entries, 1_000), roundMs: 2, warmUpMs: 2 };
    const tinyReplay = quick && row.roundCalls !== undefined && { warmUpCalls: 500, roundCalls: 500 };
    try {
      results.push(await measure({ ...row, ...tiny, ...tinyReplay }, contestants, settings));
      console.log(describeResult(results.at(-1)));
    } catch (error) {
      say(`${row.name} FAILED: ${error.message}`);
      process.exitCode = 1;
    }
  }
}

const readings = GAUGES.filter(isChosen).map((gauge) => {
  const summary = summarise(Array.from({ length: gauge.varies ? 2 * rounds + 1 : 1 }, () => gauge.read(quick)));
  const [least, most] = gauge.bounds;
  const reading = { gauge, ...summary, isMet: least <= summary.median && summary.median <= most };
  console.log(describeReading(reading));
  return reading;
});

const verdicts = [...results.flatMap((result) => [...result.verdicts, ...result.limitChecks]), ...readings];
if (verdicts.length > 0)
  console.log(`\nTargets met: ${verdicts.filter(({ isMet }) => isMet).length} of ${verdicts.length}`);
if (options.write) writeDocs(results, readings, rounds);
