import { createServer } from "node:http";
import { listen } from "../../support/ports.js";
import { waitUntil } from "../../support/processes.js";

/**
 * A database over HTTP. It lists what it was asked in `loads`, and holds its answers until `open()`.
 * A key's value is `KEY@VERSION`, as of when it was asked for.
 */
export async function startOrigin(t) {
  let held = [];
  const origin = {
    loads: [],
    version: 1,
    asked: (count) => waitUntil(() => origin.loads.length >= count, `${count} loads`),
    open() {
      for (const answer of held ?? []) answer();
      held = undefined;
    },
    hold() {
      held ??= [];
    },
  };
  const server = createServer((request, response) => {
    const key = decodeURIComponent(request.url.slice(1));
    const value = `${key}@${origin.version}`;
    origin.loads.push(key);
    if (held === undefined) response.end(value);
    else held.push(() => response.end(value));
  });
  origin.url = await listen(t, server);
  return origin;
}
