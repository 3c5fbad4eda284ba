// One process of a NestJS app. JavaScript has no parameter decorators, so the decorators are applied as functions.

import "reflect-metadata";
import { CACHE_MANAGER, CacheInterceptor, CacheModule } from "@nestjs/cache-manager";
import { Controller, Delete, Get, Inject, Module, Param, UseInterceptors } from "@nestjs/common";
import { NestFactory } from "@nestjs/core";
import { PeerPool, Store } from "geecache";
import { KeyvGeecache } from "geecache/keyv";
import { serve } from "geecache/node";
import { serveCommands } from "../support/remote-process.js";

const pool = new PeerPool(JSON.parse(process.argv[2]));
const adapter = new KeyvGeecache(new Store({ name: "nest", pool }));
let handlerCount = 0;

class UsersController {
  constructor(cache) {
    this.cache = cache;
  }

  findUser(id) {
    handlerCount++;
    return { id, source: pool.self };
  }

  async deleteUser(id) {
    await (id === "all" ? this.cache.clear() : this.cache.del(`/users/${id}`));
  }
}

const { prototype } = UsersController;
for (const [method, route] of Object.entries({ findUser: Get(":id"), deleteUser: Delete(":id") })) {
  Param("id")(prototype, method, 0);
  route(prototype, method, Object.getOwnPropertyDescriptor(prototype, method));
}
Inject(CACHE_MANAGER)(UsersController, undefined, 0);
Reflect.decorate([Controller("users"), UseInterceptors(CacheInterceptor)], UsersController);

class AppModule {}
Module({ imports: [CacheModule.register({ stores: adapter, ttl: 60_000 })], controllers: [UsersController] })(
  AppModule,
);

await serve(pool);
const app = await NestFactory.create(AppModule, { logger: ["error"] });
await app.listen(0, "127.0.0.1");
serveCommands({
  isConnected: () => pool.stats().peers.every((peer) => peer.up),
  getUrl: () => app.getUrl(),
  getGetterCount: () => handlerCount,
  hasKey: (key) => app.get(CACHE_MANAGER).get(key).then(Boolean),
});
