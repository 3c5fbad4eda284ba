import assert from "node:assert/strict";
import { test } from "node:test";
import pg from "pg";
import { program } from "../../../scripts/lib/programs.js";
import { times } from "../support/arrays.js";
import { startRemoteProcess } from "../support/remote-process.js";
import { startPostgres } from "./postgres.js";
import { findFreePortRange, getFixturePath, secret } from "./support.js";

const postgres = program("postgres", "postgresql");

const SCHEMA = `
  CREATE TABLE orders AS SELECT
    id,
    timestamptz '2024-02-29 12:00:00.123+02' + id * interval '1 hour' AS placed,
    id + 0.000000000000000000001 AS total,
    9007199254740993 + id AS serial,
    jsonb_build_array(jsonb_build_object('sku', id, 'tags', jsonb_build_array('a', null))) AS lines,
    sha256(id::text::bytea) AS receipt,
    id * interval '1 day 2 hours' AS delivery
  FROM generate_series(1, 60) AS id`;

async function runSql(url, sql) {
  const client = await new pg.Client(url).connect();
  await client.query(sql).finally(() => client.end());
}

test("three processes share the rows of Drizzle and the entities of TypeORM", { skip: !postgres }, async (t) => {
  const url = await startPostgres(t, postgres);
  await runSql(url, SCHEMA);
  const settings = { url, port: await findFreePortRange(3), size: 3, secret, peerTimeout: "20s" };
  const members = await Promise.all(times(3, () => startRemoteProcess(t, getFixturePath("orm-member.js"), settings)));
  const ids = times(60, (index) => index + 1);
  try {
    for (const orm of ["drizzle", "typeorm"]) {
      const countLoads = async () => {
        await Promise.all(members.map(({ call }) => call("compareRows", orm, ids)));
        const counts = await Promise.all(members.map(({ call }) => call("compareRows", orm, ids)));
        return counts.reduce((sum, count) => sum + count);
      };
      assert.equal(await countLoads(), 60);
      await runSql(url, "UPDATE orders SET placed = now(), delivery = delivery * 2 WHERE id = 7");
      assert.deepEqual(await members[0].call("deleteRow", orm, 7), { unreached: [] });
      assert.equal(await countLoads(), 61);
    }
  } finally {
    // Before PostgreSQL stops, which would crash them.
    for (const { child } of members) child.kill("SIGKILL");
  }
});
