// Reads a request trace: a file of big-endian 32-bit keys, as the cache2k benchmarks record them.

import { readFileSync } from "node:fs";

/** The first bytes of each kind of archive, in hex, and the command that unpacks it. */
const ARCHIVES = [
  { magic: /^fd377a585a00/, command: "xz -dk" },
  { magic: /^1f8b08/, command: "gzip -dk" },
  { magic: /^425a683.314159/, command: "bzip2 -dk" },
  { magic: /^28b52ffd/, command: "zstd -d" },
  { magic: /^504b0304/, command: "unzip" },
];

/**
 * @param {string} file
 * @returns {Uint32Array}
 */
export function readTrace(file) {
  const bytes = read(file);
  const archive = ARCHIVES.find(({ magic }) => magic.test(bytes.toString("hex", 0, 8)));
  if (archive)
    throw new Error(`${file} is still compressed: unpack it with \`${archive.command}\` and give the result`);
  if (bytes.length === 0) throw new Error(`${file} is empty`);
  if (bytes.length % 4 !== 0) {
    throw new Error(
      `${file} is truncated or not a trace: its ${bytes.length} bytes are not a whole number of 4-byte keys`,
    );
  }
  return Uint32Array.from({ length: bytes.length / 4 }, (_, index) => bytes.readUInt32BE(index * 4));
}

/** @param {string} file */
function read(file) {
  try {
    return readFileSync(file);
  } catch (error) {
    const { code, message } = /** @type {NodeJS.ErrnoException} */ (error);
    throw new Error(code === "ENOENT" ? `there is no file ${file}` : `cannot read ${file}: ${message}`);
  }
}
