// Compiles only if the package's types say what its calls really give.

import {
  CacheError,
  type CacheErrorCode,
  type Frozen,
  Group,
  type LoadContext,
  PeerPool,
  type ReadonlyDate,
  SingleFlight,
} from "geecache";

type Alike<A, B> = (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false;
/** `typeOf(value).is<T>(true)` compiles only if the value's type is exactly `T`. */
declare function typeOf<Actual>(value: Actual): { is<Expected>(proof: Alike<Actual, Expected>): void };

interface User {
  id: string;
  roles: string[];
  joined: Date;
}
type SharedUser = { readonly id: string; readonly roles: readonly string[]; readonly joined: ReadonlyDate };
declare class NotAllowed extends Error {
  status: number;
}
declare class Database {
  find(id: string): Promise<User | undefined>;
  findAll(ids: string[]): Promise<User[]>;
}
declare const db: Database;
declare const user: User;
declare const pool: PeerPool;

// From a getter.
const users = new Group({ name: "users", getter: (id) => db.find(id), pool });
typeOf(await users.get("1")).is<SharedUser | undefined>(true);
typeOf(await users.getMany(["1"] as const)).is<(SharedUser | undefined)[]>(true);
typeOf(users.peek("1")).is<SharedUser | undefined>(true);
typeOf(await users.delete("1").then(({ unreached }) => unreached)).is<string[]>(true);
typeOf(await new Group({ getter: (key) => key.length }).get("k")).is<number>(true);
typeOf(await new Group({ getter: () => JSON.parse("1") }).get("k")).is<ReturnType<typeof JSON.parse>>(true);
typeOf(await new Group<User>({ name: "users", pool }).get("1")).is<SharedUser>(true);
typeOf(await new Group({ name: "users", pool }).get("1")).is<unknown>(true);
export const annotated: Group<User | undefined> = users;
// @ts-expect-error: the getter takes strings.
users.get(1);
// @ts-expect-error: no such option.
new Group({ getter: () => 1, ttI: 5 });

// Results are read-only, apart from what is the caller's own copy.
const shared = await new Group({
  getter: () => ({ user, pair: [1, "a"] as [number, string], byId: new Map([[1, user]]) }),
}).get("k");
// @ts-expect-error: frozen.
shared.user.id = "2";
// @ts-expect-error: frozen.
shared.user.roles.push("admin");
typeOf(shared.pair).is<readonly [number, string]>(true);
typeOf(shared.byId).is<ReadonlyMap<number, SharedUser>>(true);
// @ts-expect-error: read-only.
shared.user.joined.setTime(0);
export const date: Date = shared.user.joined;
export const frozen: Frozen<User> = user;
type Branded = string & { readonly brand: "id" };
typeOf(await new Group({ getter: (key) => key as Branded }).get("k")).is<Branded>(true);
typeOf(await new Group({ getter: (): Buffer => Buffer.alloc(1) }).get("k")).is<Buffer>(true);

// `set` takes what the getter gives, and what `get` gives.
users.set("1", user, { ttl: 5, tags: ["a"] });
users.set("1", await users.get("1"));
// @ts-expect-error: not a user.
users.set("1", "Tom");

// From a batch getter, which may leave a key out.
const batched = new Group({
  batchGetter: async (ids) => new Map((await db.findAll(ids)).map((row) => [row.id, row])),
});
typeOf(await batched.get("1")).is<SharedUser | undefined>(true);
const failing = new Group({
  batchGetter(ids, ctx) {
    ctx.entry("1").ttl = 5;
    return new Map<string, User | Error>(ids.map((id) => [id, user]));
  },
});
typeOf(await failing.get("1")).is<SharedUser | undefined>(true);
const refusing = new Group({ batchGetter: () => new Map<string, number | NotAllowed>() });
typeOf(await refusing.get("1")).is<number | undefined>(true);
typeOf(await new Group({ getter: (key) => key.length || new Error() }).get("k")).is<number | Frozen<Error>>(true);
const notes = new Group({ batchGetter: () => new Map<string, { name: string; message: string }>() });
typeOf(await notes.get("1")).is<{ readonly name: string; readonly message: string } | undefined>(true);
typeOf(await new Group({ batchGetter: (ids) => new Map(ids.map((id) => [Number(id), id])) }).get("1")).is<
  string | undefined
>(true);
// @ts-expect-error: the Map's keys must be those that were given.
new Group({ batchGetter: (ids) => new Map(ids.map((id) => [[id], id])) });
// @ts-expect-error: not a Map.
new Group({ batchGetter: (ids) => db.findAll(ids) });

// Codecs.
typeOf(await new Group({ getter: (key) => key, codec: "text" }).get("k")).is<string>(true);
typeOf(await new Group({ getter: () => Buffer.alloc(1), codec: "bytes" }).get("k")).is<Uint8Array>(true);
typeOf(await new Group({ getter: (id) => db.find(id), codec: "json" }).get("k")).is<
  { readonly id: string; readonly roles: readonly string[]; readonly joined: string } | undefined
>(true);
typeOf(await new Group({ getter: () => new URL("a:b"), codec: "json" }).get("k")).is<string>(true);
const urls = new Group({
  getter: (key) => (key ? new URL(key) : undefined),
  codec: { encode: (url) => url.href, decode: (href) => new URL(href) },
});
typeOf(await urls.get("k")).is<URL | undefined>(true);
declare const superjson: { stringify(value: unknown): string; parse<T = unknown>(text: string): T };
const rich = new Group({
  getter: (id) => db.find(id),
  codec: { encode: superjson.stringify, decode: superjson.parse },
});
typeOf(await rich.get("k")).is<User | undefined>(true);
const packed = new Group({
  getter: () => user,
  codec: { encode: (value) => Buffer.from(JSON.stringify(value)), decode: (bytes: Buffer) => JSON.parse(`${bytes}`) },
});
typeOf(await packed.get("k")).is<User>(true);
typeOf(await new Group<string>({ name: "texts", pool, codec: "text" }).get("k")).is<string>(true);
typeOf(await new Group<Date, string, "json">({ name: "dates", pool, codec: "json" }).get("k")).is<string>(true);
// @ts-expect-error: no such codec.
new Group({ getter: () => 1, codec: "yaml" });
// @ts-expect-error: a codec encodes to strings or bytes.
new Group({ getter: () => 1, codec: { encode: (value) => value, decode: () => 1 } });

// Array and object keys.
interface Query {
  tenant: string;
  page: number;
}
const pages = new Group({
  getter: ({ tenant, page }: Query) => tenant.repeat(page),
  onEvent: (event) => event.type === "evicted" && typeOf(event.key).is<Query>(true),
});
typeOf(await pages.get({ tenant: "a", page: 1 })).is<string>(true);
// @ts-expect-error: a field is missing.
pages.get({ tenant: "a" });
const pairs = new Group({ batchGetter: (keys: [string, number][]) => new Map(keys.map((key) => [key, key[1]])) });
typeOf(await pairs.get(["a", 1])).is<number | undefined>(true);

// Other keys, classes and mutable copies.
declare class Decimal {
  private digits: unknown;
  constructor(text: string);
  toString(): string;
}
const prices = new Group({
  getter: (id: number) => ({ id, total: new Decimal("1"), link: new URL("a:b") }),
  types: {
    Database,
    Decimal: { class: Decimal, encode: (value) => value.toString(), decode: (text) => new Decimal(text) },
  },
  ttl: process.env.TTL,
  maxBytes: "64 MiB",
  onEvent: (event) => event.type === "evicted" && typeOf(event.key).is<string>(true),
});
typeOf(await prices.get(1)).is<{ readonly id: number; readonly total: Decimal; readonly link: URL }>(true);
// @ts-expect-error: the getter takes numbers.
prices.get("1");
prices.delete("1");
users.delete(1);
new Group({ getter: (url: URL) => url.host }).delete("http://a/");
// @ts-expect-error: it would clear every key.
users.clear("1");
const byId = new Group({ batchGetter: (ids: number[]) => new Map(ids.map((id) => [id, user])), mutable: true });
typeOf(await byId.get(1)).is<User | undefined>(true);
typeOf(await new Group({ getter: () => user, codec: "json", mutable: true }).get("k")).is<{
  id: string;
  roles: string[];
  joined: string;
}>(true);
export const anyGroups: Group[] = [users, batched, annotated, urls];
const untyped = new Group({ getter: (key) => JSON.parse(key) });
export const fromUntyped: Group<User> = untyped;
export const nullable: Group = new Group({ getter: (key) => key || null });
// @ts-expect-error: its values are not users.
export const wrongGroup: Group<User> = new Group({ getter: (key) => key });
export const numberGroups: Group<unknown, number>[] = [prices, byId];
{
  using _group = new Group({ getter: String });
  await using _pool = new PeerPool({ secret: "s", peerTimeout: "2s" });
}

// Context.
const scoped = new Group({ getter: (id, ctx: LoadContext<Database>) => (ctx.context ?? db).find(id) });
typeOf(await scoped.get("1", { context: db })).is<SharedUser | undefined>(true);
// @ts-expect-error: not a database.
scoped.get("1", { context: 5 });
// @ts-expect-error: a get may have brought none.
new Group({ getter: (id, ctx: LoadContext<Database>) => ctx.context.find(id) });

// Several tags, and the tags of all groups.
typeOf((await users.deleteTag(["a", "b"] as const)).unreached).is<string[]>(true);
typeOf((await pool.deleteTag("a")).unreached).is<string[]>(true);
typeOf((await pool.deleteTag(["a", "b"] as const)).unreached).is<string[]>(true);
// @ts-expect-error: a tag is a string.
users.deleteTag([1]);
// @ts-expect-error: the tags are required.
pool.deleteTag();

// Handoff.
new PeerPool({ secret: "s", handoff: false });
// @ts-expect-error: it is a boolean.
new PeerPool({ secret: "s", handoff: "off" });
typeOf(users.stats().handoffs).is<number>(true);

// The rest.
new PeerPool({ self: "http://a", peers: ["http://a"], secret: ["new", "old"], fetch });
// @ts-expect-error: the secret is required.
new PeerPool({ peers: [] });
typeOf(await pool.group<User>("users")?.get("1")).is<SharedUser | undefined>(true);
typeOf(await pool.handle(new Request("http://a"))).is<Response>(true);
typeOf((await new SingleFlight().do("k", async () => user)).value).is<User>(true);
typeOf(new CacheError("CLOSED", "closed").code).is<CacheErrorCode>(true);
