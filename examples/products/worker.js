// One worker of the product API.

import cluster from "node:cluster";
import Fastify from "fastify";
import { Group } from "geecache";
import { joinLocal } from "geecache/node";
import pg from "pg";

/** @typedef {{ id: number, name: string, cents: number, updated_at: Date }} Product */

const { DATABASE_URL, PORT = 3000, CACHE_PORT = 7100, CACHE_SECRET = "", WORKERS = 1 } = process.env;

const app = Fastify({ logger: { level: "warn" } });
const db = new pg.Pool({ connectionString: DATABASE_URL }).on("error", (error) => app.log.warn(error));

const pool = await joinLocal({ port: CACHE_PORT, size: WORKERS, secret: CACHE_SECRET });
const products = new Group({
  name: "products",
  pool,
  notFoundTtl: "5s",
  /** @param {number[]} ids */
  async batchGetter(ids) {
    /** @type {{ rows: Product[] }} */
    const { rows } = await db.query("SELECT * FROM products WHERE id = ANY($1)", [ids]);
    return new Map(rows.map((product) => [product.id, product]));
  },
});

const id = { type: "integer", minimum: 1, maximum: 1e9 };
/** @param {Record<string, object>} properties */
const object = (properties) => ({ type: "object", properties, required: Object.keys(properties) });
const params = object({ id });
const querystring = object({ id: { type: "array", items: id, maxItems: 100 } });
const body = object({ cents: { type: "integer", minimum: 0, maximum: 1e9 } });

app.addHook("onRequest", async (_, reply) => void reply.header("x-worker", cluster.worker?.id));

app.get("/products/:id", { schema: { params } }, async (request, reply) => {
  const { id } = /** @type {{ id: number }} */ (request.params);
  return (await products.get(id)) ?? reply.callNotFound();
});

app.get("/products", { schema: { querystring } }, async (request) => {
  const { id: ids } = /** @type {{ id: number[] }} */ (request.query);
  return (await products.getMany(ids)).filter((product) => product !== undefined);
});

app.patch("/products/:id", { schema: { params, body } }, async (request, reply) => {
  const { id } = /** @type {{ id: number }} */ (request.params);
  const { cents } = /** @type {{ cents: number }} */ (request.body);
  const update = "UPDATE products SET cents = $2, updated_at = now() WHERE id = $1 RETURNING *";
  const { rows } = await db.query(update, [id, cents]);
  const { unreached } = await products.delete(id);
  if (unreached.length > 0) request.log.warn({ id, unreached }, "some workers will hear of this update late");
  return rows[0] ?? reply.callNotFound();
});

app.get("/stats", async () => ({ products: products.stats(), pool: pool.stats() }));

// The primary passes Ctrl-C on as SIGTERM. Until the pool has closed, its peers' loads need the database.
process.on("SIGINT", () => {});
process.once("SIGTERM", async () => {
  await app.close();
  await pool.close();
  await db.end();
  cluster.worker?.disconnect();
});

await app.listen({ host: "127.0.0.1", port: Number(PORT) });
