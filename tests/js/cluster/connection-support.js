// Pools, proxies and raw sockets for the tests of the multiplexed connection.

import assert from "node:assert/strict";
import { once } from "node:events";
import http from "node:http";
import { connect, createServer } from "node:net";
import { Group, PeerPool } from "geecache";
import { serve } from "geecache/node";
import { gatedGetter } from "../support/gates.js";
import { findFreePorts, listen } from "../support/ports.js";

export const secret = "for the tests";
export const AUTHORIZATION = `Bearer ${encodeURIComponent(secret)}`;
/** So that a busy machine causes neither a timeout nor a fallback to HTTP. */
export const PEER_TIMEOUT = 20_000;
export const MIB = 1 << 20;
export const FrameKind = { hello: 0, request: 1, response: 2, reject: 3, ping: 4, pong: 5, fragment: 6 };
export const PACKED_FORMAT = 4;

export const echoKey = (key) => key;

export function createPool(t, options) {
  const pool = new PeerPool({ secret, peerTimeout: PEER_TIMEOUT, ...options });
  t.after(() => pool.close());
  return pool;
}

export async function startOwner(t, getter = echoKey) {
  const [port] = await findFreePorts(1);
  const url = `http://127.0.0.1:${port}`;
  const pool = createPool(t, { self: url, peers: [url] });
  const group = new Group({ name: "g", getter, pool });
  return { port, url, pool, group, server: await serve(pool) };
}

/** An owner whose loads of keys that start with `slow` wait for the test. */
export async function startGatedOwner(t) {
  const getter = gatedGetter();
  return { ...(await startOwner(t, (key) => (key.startsWith("slow") ? getter(key) : key))), calls: getter.calls };
}

/** It has no getter, so each value that it returns is from the peer. */
export function createClient(t, url, options) {
  const pool = createPool(t, { peers: [url], ...options });
  return { pool, group: new Group({ name: "g", pool }), countFailures: () => pool.stats().peers[0].failures };
}

/**
 * A TCP proxy to `port` that counts HTTP requests. `handleUpgrade(socket)` replaces the forwarding of an upgrade
 * request. The proxy stops reading from the server once `downstreamBytes` has reached its limit.
 */
export async function startProxy(t, port, handleUpgrade) {
  const upstreams = new Set();
  let downstreamLimit = Infinity;
  const proxy = {
    postCount: 0,
    upgradeCount: 0,
    upstreamBytes: 0,
    downstreamBytes: 0,
    sockets: new Set(),
    handleUpgrade,
    destroySockets() {
      for (const socket of proxy.sockets) socket.destroy();
    },
    limitDownstream(bytes) {
      downstreamLimit = bytes;
      for (const upstream of upstreams) upstream.resume();
    },
  };
  const server = createServer({ noDelay: true }, (socket) => {
    const upstream = connect({ port, host: "127.0.0.1", noDelay: true });
    proxy.sockets.add(socket);
    upstreams.add(upstream);
    socket.on("data", (data) => {
      proxy.upstreamBytes += data.length;
      const start = data.toString("latin1", 0, 5);
      if (start === "POST ") proxy.postCount++;
      if (start === "GET /") proxy.upgradeCount++;
      if (start === "GET /" && proxy.handleUpgrade) proxy.handleUpgrade(socket);
      else upstream.write(data);
    });
    upstream.on("data", (data) => {
      socket.write(data);
      proxy.downstreamBytes += data.length;
      if (proxy.downstreamBytes >= downstreamLimit) upstream.pause();
    });
    upstream.on("error", () => {}).on("close", () => socket.end());
    socket.on("error", () => {});
    socket.on("close", () => {
      proxy.sockets.delete(socket);
      upstream.destroy();
    });
  });
  return Object.assign(proxy, { url: await listen(t, server) });
}

export function requestUpgrade(port, headers) {
  return http.get({
    host: "127.0.0.1",
    port,
    path: "/_geecache/v1",
    agent: false,
    headers: { connection: "upgrade", upgrade: "geecache-mux", ...headers },
  });
}

/** An authenticated connection that the test writes frames to. It reads nothing until `readFrames` or `resume`. */
export async function openRawConnection(t, port) {
  const [, socket, head] = await once(requestUpgrade(port, { authorization: AUTHORIZATION }), "upgrade");
  t.after(() => socket.destroy());
  socket.on("error", () => {}).pause();
  let unread = head;
  const readFrames = () => {
    const frames = [];
    socket.resume().on("data", (data) => {
      unread = Buffer.concat([unread, data]);
      while (unread.length >= 8 && unread.length >= 8 + (unread.readUInt32LE() >>> 4)) {
        const end = 8 + (unread.readUInt32LE() >>> 4);
        frames.push({ kind: unread[0] & 15, id: unread.readUInt32LE(4), payload: unread.subarray(8, end) });
        unread = unread.subarray(end);
      }
    });
    return frames;
  };
  return { socket, readFrames };
}

export function encodeFrame(kind, id, payload = Buffer.alloc(0), length = payload.length) {
  const header = Buffer.alloc(8);
  header.writeUInt32LE(length * 16 + kind);
  header.writeUInt32LE(id, 4);
  return Buffer.concat([header, payload]);
}

function encodeVarint(value) {
  return value < 128 ? [value] : [(value & 127) | 128, ...encodeVarint(value >>> 7)];
}

/** A length-delimited protobuf message of `[tag, value]` pairs, whose values are strings or integers. */
function encodeMessage(fields) {
  const parts = fields.flatMap(([tag, value]) =>
    typeof value === "string"
      ? [Buffer.from([(tag << 3) | 2, ...encodeVarint(Buffer.byteLength(value))]), Buffer.from(value)]
      : [Buffer.from([tag << 3, ...encodeVarint(value)])],
  );
  const message = Buffer.concat(parts);
  return Buffer.concat([Buffer.from(encodeVarint(message.length)), message]);
}

export function encodeRequest(id, ...messages) {
  return encodeFrame(FrameKind.request, id, Buffer.concat([Buffer.from("gee?"), ...messages.map(encodeMessage)]));
}

export function encodeGet(id, group, keys) {
  return encodeRequest(id, [[3, group], ...keys.map((key) => [5, key])]);
}

export function encodeDelete(id, group, key) {
  // biome-ignore format: a Header with the kind DROP, and a Change with the scope KEY
  return encodeRequest(id, [[2, 1]], [[1, group], [2, 1], [3, key]]);
}

export async function checkGets(group, count, prefix = "key") {
  for (let index = 0; index < count; index++) assert.equal(await group.get(`${prefix} ${index}`), `${prefix} ${index}`);
}
