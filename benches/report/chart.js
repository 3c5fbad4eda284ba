// Each target's ratio as a bar, on a logarithmic scale around 1.

import { formatTitle, multiple } from "./text.js";

const WIDTH = 880;
const [LEFT, RIGHT, TOP, LINE] = [500, 815, 92, 24];

// It brings its own background, so it stays legible where the page's theme is not the system's.
const STYLE = `
  svg { --paper: #fff; --ink: #1f2328; --faint: #59636e; --rule: #d8dee4; --ahead: #0969da; --behind: #bc4c00; }
  @media (prefers-color-scheme: dark) {
    svg { --paper: #0d1117; --ink: #e6edf3; --faint: #9198a1; --rule: #30363d; --ahead: #4493f8; --behind: #f0883e; }
  }
  text { font: 13px system-ui, sans-serif; fill: var(--ink); }
  .title { font-size: 17px; font-weight: 600; }
  .faint { font-size: 12px; fill: var(--faint); }
  .paper { fill: var(--paper); } .rule { fill: var(--rule); } .ink { fill: var(--ink); }
  .ahead { fill: var(--ahead); } .behind { fill: var(--behind); }
`;

/** @type {(x: number, y: number, words: string, kind?: string, anchor?: string) => string} */
function text(x, y, words, kind = "", anchor = "start") {
  const escaped = words.replaceAll("&", "&amp;").replaceAll("<", "&lt;");
  return `<text x="${x}" y="${y}" class="${kind}" text-anchor="${anchor}">${escaped}</text>`;
}

/** @type {(x: number, y: number, width: number, height: number, kind: string) => string} */
const box = (x, y, width, height, kind) =>
  `<rect x="${x}" y="${y}" width="${width}" height="${height}" class="${kind}"/>`;

/** @type {(results: import("../measure.js").Result[], caption: string) => string} */
export function drawChart(results, caption) {
  const bars = results.flatMap(({ row, verdicts }) =>
    verdicts.map((verdict, at) => ({ ...verdict, title: at === 0 ? formatTitle(row) : "" })),
  );
  const powers = bars.flatMap(({ ratio, target }) => [ratio, target].map(Math.log2));
  const [least, most] = [Math.floor(Math.min(0, ...powers)), Math.ceil(Math.max(1, ...powers))];
  const xOf = (/** @type {number} */ ratio) =>
    Math.round(LEFT + ((RIGHT - LEFT) * (Math.log2(ratio) - least)) / (most - least));
  const bottom = TOP + LINE * bars.length;
  const height = bottom + 44;

  const stride = Math.ceil((most - least) / 7);
  const grid = Array.from({ length: most - least + 1 }, (_, at) => least + at)
    .filter((power) => power % stride === 0)
    .flatMap((power) => [
      box(xOf(2 ** power), TOP, 1, bottom - TOP, power === 0 ? "faint" : "rule"),
      text(xOf(2 ** power), TOP - 8, power < 0 ? `1/${2 ** -power}` : `${2 ** power}×`, "faint", "middle"),
    ]);
  const lines = bars.flatMap(({ title, rival, ratio, target }, at) => {
    const y = TOP + LINE * at;
    const [from, to] = [xOf(Math.min(1, ratio)), xOf(Math.max(1, ratio))];
    return [
      ...(title ? [text(20, y + 16, title)] : []),
      text(LEFT - 16, y + 16, rival, "faint", "end"),
      box(from, y + 6, Math.max(1, to - from), 12, ratio >= 1 ? "ahead" : "behind"),
      box(xOf(target) - 1, y + 3, 3, 18, "ink"),
      text(WIDTH - 16, y + 16, multiple(ratio), "", "end"),
    ];
  });

  const title = "geecache's throughput, as a multiple of each rival's";
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${WIDTH} ${height}" width="${WIDTH}" role="img">`,
    `<title>${title}</title><style>${STYLE}</style>`,
    box(0, 0, WIDTH, height, "paper"),
    text(20, 32, title, "title"),
    text(20, 54, "To the right of 1×, geecache is faster. The upright marks are the targets.", "faint"),
    ...grid,
    ...lines,
    text(20, bottom + 28, caption, "faint"),
    "</svg>\n",
  ].join("\n");
}
