// Size optimizations that Binaryen lacks. They operate on a module in the text format, as Binaryen prints it.

const DATA_SEGMENT = /^ \(data .*?\(i32\.const (\d+)\) "(.*)"\)\n/gm;
const ESCAPES = new Map(Object.entries({ t: "\t", n: "\n", r: "\r" }));
/** The weight of a function in the similarity score, relative to that of the function after it. */
const SIMILARITY_DECAY = 0.9;

/** @typedef {{ address: number, bytes: Buffer }} DataSegment */

/**
 * Zeroes the constants that only removed code used, such as panic messages and Unicode tables, and merges the rest
 * into one segment. The linker must have emitted one segment for each constant.
 *
 * Code may index an array from a base address outside of it. A segment is therefore kept unless the linked module
 * had its exact address, and `text` must not have been through a pass that folds additions.
 * @param {string} text The module after the removal of code.
 * @param {string} linkedText The module before it.
 */
export function removeUnusedData(text, linkedText) {
  const segments = parseDataSegments(text);
  const linkedAddresses = new Set([...findConstants(linkedText), ...segments.flatMap(findPointers)]);
  const used = new Set(segments.filter(({ address }) => !linkedAddresses.has(address)));
  /** @param {number} pointer */
  const markSegment = (pointer) => {
    const segment = segments.findLast(({ address }) => address <= pointer);
    if (segment && pointer < segment.address + segment.bytes.length) used.add(segment);
  };
  new Set(findConstants(text)).forEach(markSegment);
  for (const segment of used) findPointers(segment).forEach(markSegment);

  const start = Math.min(...segments.map(({ address }) => address));
  const end = Math.max(...segments.map(({ address, bytes }) => address + bytes.length));
  const data = Buffer.alloc(end - start);
  for (const { address, bytes } of used) bytes.copy(data, address - start);
  const merged = ` (data (i32.const ${start}) "${data.toString("hex").replace(/../g, "\\$&")}")\n`;
  return text.replace(DATA_SEGMENT, "").replace(/^(?= \(export )/m, () => merged);
}

/**
 * @param {string} text
 * @returns {DataSegment[]} Sorted by address.
 */
function parseDataSegments(text) {
  const segments = Array.from(text.matchAll(DATA_SEGMENT), ([, address, escaped = ""]) => {
    const characters = escaped.replace(/\\([\da-f]{2}|.)/g, (_, code) =>
      code.length === 2 ? String.fromCharCode(Number.parseInt(code, 16)) : (ESCAPES.get(code) ?? code),
    );
    return { address: Number(address), bytes: Buffer.from(characters, "latin1") };
  });
  return segments.filter(({ bytes }) => bytes.length > 0).sort((first, second) => first.address - second.address);
}

/**
 * The integer constants and memory offsets in the code and the globals.
 * @param {string} text
 */
function findConstants(text) {
  const matches = text.replace(DATA_SEGMENT, "").matchAll(/(?:\(i32\.const | offset=)(\d+)/g);
  return Array.from(matches, ([, digits]) => Number(digits));
}

/**
 * The aligned words of a segment, any of which may be a pointer.
 * @param {DataSegment} segment
 */
function findPointers({ address, bytes }) {
  const words = [];
  for (let offset = -address & 3; offset + 4 <= bytes.length; offset += 4) words.push(bytes.readUInt32LE(offset));
  return words;
}

/**
 * Shortens the names of imports and exports, in the module and in its JavaScript glue.
 * @param {string} text
 * @param {string} glueSource
 */
export function minifyLinkNames(text, glueSource) {
  /** @type {Map<string, string>} */
  const shortNames = new Map();
  const minifiedText = text.replace(/(?<=^ \((?:import "[^"]*"|export) ")(?!memory")\w+/gm, (name) =>
    shortNames.getOrInsert(name, `_${shortNames.size.toString(36)}`),
  );
  const useOfName = /(?<=\bwasm\.)\w+|\b__wb\w+(?=: function)/g;
  const minifiedGlue = glueSource.replace(useOfName, (name) => shortNames.get(name) ?? name);
  const missingName = shortNames.keys().find((name) => new RegExp(`[."']${name}\\b|\\b${name}:`).test(minifiedGlue));
  if (missingName) throw new Error(`the glue refers to ${missingName} in a form that minifyLinkNames does not rename`);
  return { text: minifiedText, glueSource: minifiedGlue };
}

/**
 * Orders the functions so that each resembles those just before it, which are within the window of gzip.
 * @param {string} text
 */
export function orderFunctionsBySimilarity(text) {
  const [header, ...sources] = text.slice(0, text.search(/^(?: ;;.*\n)*\)/m)).split(/^(?= \(func )/m);
  const functions = sources.map((source) => ({ source, trigrams: findTrigrams(source), score: 0 }));
  /** @type {Map<string, typeof functions>} */
  const functionsByTrigram = new Map();
  for (const fn of functions) {
    for (const trigram of fn.trigrams) functionsByTrigram.getOrInsert(trigram, []).push(fn);
  }
  const remaining = new Set(functions);
  let ordered = "";
  while (remaining.size > 0) {
    const next = remaining.values().reduce((best, fn) => (fn.score > best.score ? fn : best));
    remaining.delete(next);
    ordered += next.source;
    for (const fn of remaining) fn.score *= SIMILARITY_DECAY;
    for (const trigram of next.trigrams) {
      const matches = functionsByTrigram.get(trigram) ?? [];
      for (const fn of matches) fn.score += 1 / (matches.length * fn.trigrams.size);
    }
  }
  return `${header}${ordered})\n`;
}

/**
 * The distinct sequences of three instructions in a function.
 * @param {string} source
 */
function findTrigrams(source) {
  const instructions = source.replace(/\$(block|label)\d*/g, "").match(/(?<=^ +\()[^)\n]+/gm) ?? [];
  return new Set(instructions.map((_, index) => instructions.slice(index, index + 3).join()));
}
