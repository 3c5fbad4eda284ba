// Runs a row's contestants in turn, and compares them.

import { HOSTS } from "./hosts/index.js";
import { stopAll, timed } from "./hosts/processes.js";
import { combineFields } from "./statistics.js";

/**
 * @typedef {{ median: number, spread: number, rounds: number }} Summary The spread is half the range, over the median.
 * @typedef {{ rival: string, ratio: number, target: number, isMet: boolean }} Verdict
 * @typedef {{ metric: string, limit: number, rival?: string, actual: number, isMet: boolean }} LimitCheck
 * @typedef {object} Result
 * @property {import("./rows.js").Row} row
 * @property {Record<string, Summary>} times By contestant. Empty if the row measures no throughput.
 * @property {Record<string, import("./hosts/processes.js").Metrics>} metrics By contestant.
 * @property {Verdict[]} verdicts
 * @property {LimitCheck[]} limitChecks
 * @typedef {import("./hosts/processes.js").Player} Player
 */

/** A contestant that has had this long for each round asked for sits out the rest. Only long traces get there. */
const MAX_MS_PER_ROUND = 1_200;
/** Contestants warm up in turns, because V8 shrinks the heap and discards optimized code in a process that is idle. */
const WARM_UP_ROUNDS = 20;

/** @type {(samples: number[]) => Summary} */
export function summarise(samples) {
  const sorted = samples.toSorted((a, b) => a - b);
  const median = (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
  return { median, spread: (sorted.at(-1) - sorted[0]) / 2 / median, rounds: sorted.length };
}

/**
 * Warms a contestant up, and finds how many steps fill a round.
 * @type {(player: Player, row: import("./rows.js").Row) => Promise<number>}
 */
async function warmUp({ run, width }, { roundMs, warmUpMs = Math.max(150, 2 * roundMs), lanes = 1 }) {
  // A trace has warmed up already, and one step of a long one is more than a round.
  if (width > 1_000_000) return 1;
  let steps = lanes;
  // The first steps compile and connect, and say nothing of the pace.
  await run(steps);
  for (let spent = 0, ms = 0; spent < warmUpMs || ms < roundMs / 2;) {
    ms = await timed(() => run(steps));
    spent += ms;
    steps = Math.max(lanes, Math.ceil(steps * Math.min(8, roundMs / ms)));
  }
  return steps;
}

/** @type {(times: Result["times"]) => string | undefined} */
function findFastestRival(times) {
  const rivals = Object.keys(times).filter((name) => !name.startsWith("geecache"));
  return rivals.sort((a, b) => times[a].median - times[b].median)[0];
}

/** @type {(row: import("./rows.js").Row, times: Result["times"]) => Verdict[]} */
function judge({ targets = {}, contestants }, times) {
  const isComplete = contestants.every((name) => name in times);
  const best = findFastestRival(times);
  return Object.entries(targets).flatMap(([against, target]) => {
    const rival = against === "best" ? best : against;
    if (!(rival in times && "geecache" in times)) return [];
    const ratio = times[rival].median / times.geecache.median;
    const note = against === "best" ? (isComplete ? ", the best rival" : ", the best that ran") : "";
    return [{ rival: rival + note, ratio, target, isMet: ratio >= target }];
  });
}

/** @type {(row: import("./rows.js").Row, times: Result["times"], metrics: Result["metrics"]) => LimitCheck[]} */
function checkLimits({ limits = {} }, times, metrics) {
  return Object.entries(limits).flatMap(([metric, bound]) => {
    const rival = bound === "best" ? findFastestRival(times) : undefined;
    const limit = bound === "best" ? metrics[rival]?.[metric] : bound;
    const actual = metrics.geecache?.[metric];
    if (actual === undefined || limit === undefined) return [];
    return [{ metric, limit, rival, actual, isMet: actual <= limit }];
  });
}

/**
 * Yields each of `entrants` once per round, in an order that reverses each round.
 * @type {<T>(entrants: T[], roundCount: number) => Generator<T>}
 */
function* interleaveRounds(entrants, roundCount) {
  for (let round = 0; round < roundCount; round++) yield* round % 2 === 0 ? entrants : entrants.toReversed();
}

/**
 * Times are nanoseconds per call.
 * @param {import("./rows.js").Row} row
 * @param {string[]} contestants
 * @param {{ rounds: number, [setting: string]: unknown }} settings
 * @returns {Promise<Result>}
 */
export async function measure(row, contestants, settings) {
  const entrants = [];
  const isTimed = row.isTimed ?? true;
  const metrics = {};
  try {
    for (const contestant of contestants) {
      const player = await HOSTS[row.host]({ ...row, ...settings, contestant });
      if (player === undefined) continue;
      const steps = isTimed ? (row.roundCalls ?? (await warmUp(player, row))) : 0;
      entrants.push({ contestant, ...player, steps, spent: 0, samples: [], metricSamples: [] });
    }
    for (const entrant of interleaveRounds(entrants, WARM_UP_ROUNDS)) {
      await entrant.warmUp?.(row.warmUpCalls / WARM_UP_ROUNDS);
    }
    for (const entrant of interleaveRounds(entrants, isTimed ? settings.rounds : 0)) {
      if (row.roundCalls === undefined && entrant.spent > MAX_MS_PER_ROUND * settings.rounds) continue;
      const ms = await entrant.run(entrant.steps);
      entrant.spent += ms;
      entrant.samples.push((1e6 * ms) / (entrant.steps * entrant.width));
    }
    for (const { sampleMetrics, metricSamples } of interleaveRounds(entrants, settings.rounds)) {
      if (sampleMetrics) metricSamples.push(await sampleMetrics());
    }
    for (const { contestant, readMetrics, sampleMetrics, metricSamples } of entrants) {
      if (readMetrics) metrics[contestant] = await readMetrics();
      if (sampleMetrics) metrics[contestant] = combineFields(metricSamples, (values) => summarise(values).median);
    }
  } finally {
    await stopAll();
  }
  const timedEntrants = isTimed ? entrants : [];
  const times = Object.fromEntries(timedEntrants.map(({ contestant, samples }) => [contestant, summarise(samples)]));
  return { row, times, metrics, verdicts: judge(row, times), limitChecks: checkLimits(row, times, metrics) };
}
