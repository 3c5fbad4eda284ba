import { spawnSync } from "node:child_process";
import { join } from "node:path";

/**
 * A trace's requests, with its keys numbered from 0. The file holds big-endian 32-bit keys, compressed by xz.
 * With `traceLength`, only that many requests are decompressed.
 * @param {import("../rows.js").Job} job
 */
export function readTrace({ traces, trace, quick, traceLength = quick ? 10_000 : Infinity }) {
  const path = join(traces, trace);
  const xz = spawnSync("xz", ["--decompress", "--stdout", path], { maxBuffer: 4 * traceLength });
  // ENOBUFS means that xz was stopped after at least `maxBuffer` bytes.
  if (xz.status !== 0 && xz.error?.code !== "ENOBUFS")
    throw new Error(`xz failed on ${path}: ${xz.error ?? xz.stderr}`);
  const file = xz.stdout;
  const ids = new Map();
  return new Int32Array(Math.min(file.length / 4, traceLength)).map((_, at) => {
    const key = file.readInt32BE(4 * at);
    if (!ids.has(key)) ids.set(key, ids.size);
    return ids.get(key);
  });
}
