// Cached values in the libraries that apps pass them to.

import assert from "node:assert/strict";
import { test } from "node:test";
import { inspect } from "node:util";
import { HttpException, NotFoundException } from "@nestjs/common";
import { ObjectId } from "bson";
import { addDays, formatISO, isDate, startOfMonth } from "date-fns";
import dayjs from "dayjs";
import Decimal from "decimal.js";
import * as devalue from "devalue";
import { Group } from "geecache";
import * as lodash from "lodash-es";
import { DateTime } from "luxon";
import moment from "moment";
import superjson from "superjson";
import { z } from "zod";
import { runInCluster } from "./support/test-cluster.js";

const createRow = () => ({ at: new Date(1.7e12), byId: new Map([[1, "a"]]), roles: new Set(["b"]) });

const USES = {
  "assert and structuredClone": (row) => [row, structuredClone(row).at.setTime(1)],
  "util.inspect and JSON": (row) => [inspect(row), JSON.stringify(row)],
  "date-fns": ({ at }) => [isDate(at), addDays(at, 1), startOfMonth(at), formatISO(at)],
  dayjs: ({ at }) => dayjs(at).add(1, "day").startOf("month").toDate(),
  luxon: ({ at }) => DateTime.fromJSDate(at).plus({ days: 1 }).toISO(),
  moment: ({ at }) => moment(at).add(1, "day").startOf("month").toDate(),
  lodash: (row) => [
    lodash.isEqual(row, createRow()),
    lodash.cloneDeep(row).at.setTime(1),
    lodash.cloneDeep(row).byId.set(2, "b"),
  ],
  zod: (row) => z.object({ at: z.date(), byId: z.map(z.number(), z.string()), roles: z.set(z.string()) }).parse(row),
  superjson: (row) => superjson.stringify(row),
  devalue: (row) => [devalue.stringify(row), devalue.uneval(row)],
};

for (const [name, use] of Object.entries(USES)) {
  test(`read-only Dates, Maps and Sets work with ${name}`, async () => {
    assert.deepStrictEqual(use(await new Group({ getter: createRow }).get("k")), use(createRow()));
  });
}

test("ObjectIds and Decimals are keys and values on every member", () =>
  runInCluster(async ({ cluster }) => {
    const types = {
      ObjectId: { class: ObjectId, encode: String, decode: (hex) => new ObjectId(hex), immutable: true },
      Decimal: { class: Decimal, encode: String, decode: (text) => new Decimal(text), immutable: true },
    };
    const members = cluster(3, { getter: (key) => ({ key }), types });
    const createKeys = () => [
      new ObjectId("65f1a2b3c4d5e6f708192a3b"),
      new Decimal("1.10"),
      [new Decimal("1e-30"), new ObjectId("0".repeat(24))],
    ];
    for (const { group } of members) {
      assert.deepEqual(
        await group.getMany(createKeys()),
        createKeys().map((key) => ({ key })),
      );
    }
    assert.equal(members.flatMap(({ loads }) => loads).length, 3);
    await members[0].group.delete("65f1a2b3c4d5e6f708192a3b");
    assert.deepEqual(
      members.flatMap(({ group }) => group.peek(createKeys()[0]) ?? []),
      [],
    );
  }));

test("a NotFoundException of NestJS has status 404 on every member", () =>
  runInCluster(async ({ cluster }) => {
    const exception = new NotFoundException("no such user");
    for (const { group } of cluster(3, { getter: () => Promise.reject(exception), types: { NotFoundException } })) {
      const error = await group.get("k").catch((error) => error);
      assert.ok(error instanceof HttpException);
      assert.deepEqual([error.getStatus(), error.getResponse()], [404, exception.getResponse()]);
    }
  }));
