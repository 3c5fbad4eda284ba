// The slow database behind the demo's cache.

import { once } from "node:events";
import { createServer } from "node:http";

/**
 * Serves `find` over HTTP, and counts the queries.
 * @param {(key: string) => Promise<number | undefined>} find
 */
export async function startDatabase(find) {
  const server = createServer(async (request, response) => {
    database.queries++;
    const score = await find(new URLSearchParams(request.url?.split("?")[1]).get("key") ?? "");
    response.writeHead(score === undefined ? 404 : 200).end(String(score));
  });
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  const database = { url: `http://127.0.0.1:${port}`, queries: 0 };
  return database;
}
