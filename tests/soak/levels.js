// Whether a process's use of a resource stays level.

/** How far the last third of a run may stand above the middle one. The first is warm-up. */
const SLACK = { kilobytes: 1_024, descriptors: 12, handles: 12 };

/** Low, because work in progress only ever adds to a sample, while a leak lifts them all. */
function lowerQuartile(numbers) {
  return numbers.toSorted((a, b) => a - b)[Math.floor(numbers.length / 4)];
}

/** For each resource: its level in each third of the samples, its peak, and the verdict. */
export function levels(samples) {
  const third = Math.floor(samples.length / 3);
  const rows = Object.entries(SLACK).map(([resource, slack]) => {
    const all = samples.map((sample) => sample[resource]);
    const [first, middle, last] = [all.slice(0, third), all.slice(third, -third), all.slice(-third)].map(lowerQuartile);
    return [resource, { first, middle, last, peak: Math.max(...all), isLevel: last <= middle + slack }];
  });
  return Object.fromEntries(rows);
}
