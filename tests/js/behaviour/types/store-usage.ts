// Compiles only if the types of Store and memoize describe their results.

import { type Invalidated, memoize, type PeerPool, Store } from "geecache";

type Alike<A, B> = (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false;
/** `typeOf(value).is<T>(true)` compiles only if the value's type is exactly `T`. */
declare function typeOf<Actual>(value: Actual): { is<Expected>(proof: Alike<Actual, Expected>): void };

interface User {
  id: string;
  roles: string[];
}
type SharedUser = { readonly id: string; readonly roles: readonly string[] };
declare const user: User;
declare const pool: PeerPool;
declare function findUser(id: string, includesRoles?: boolean): Promise<User>;

const users = new Store<User>({ name: "users", pool, ttl: "1m" });
typeOf(await users.get("1")).is<SharedUser | undefined>(true);
typeOf(await users.getMany(["1"])).is<(SharedUser | undefined)[]>(true);
typeOf(await users.has("1")).is<boolean>(true);
typeOf(await users.set("1", user, { ttl: 1, tags: ["t"] })).is<Invalidated>(true);
typeOf(await users.getOrLoad("1", (id) => findUser(id))).is<SharedUser>(true);
await users.setMany(new Map([["1", user]]));
await users.setMany([["1", user, { ttl: "1s" }]]);
// @ts-expect-error: the value is not a User.
await users.set("1", 1);
// @ts-expect-error: the getter does not return a User.
await users.getOrLoad("1", () => 1);
// @ts-expect-error: a Store has no fixed getter.
new Store({ getter: findUser });

const find = memoize(findUser, { name: "find", pool, ttl: "1m" });
typeOf(await find("1", true)).is<SharedUser>(true);
typeOf(await find.delete("1")).is<Invalidated>(true);
typeOf(find.group.peek(["1"])).is<SharedUser | undefined>(true);
typeOf(await memoize(findUser, { mutable: true })("1")).is<User>(true);
typeOf(await memoize((...terms: number[]) => terms.length)(1, 2)).is<number>(true);
typeOf(await memoize(() => new Date(), { codec: "json" })()).is<string>(true);
// @ts-expect-error: the first argument is a string.
await find(1);
// @ts-expect-error: the first argument is required.
await find.delete();
// @ts-expect-error: the function is the getter.
memoize(findUser, { getter: findUser });
