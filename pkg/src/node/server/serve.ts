import { once } from "node:events";
import type { IncomingMessage } from "node:http";
import type { AddressInfo, Socket } from "node:net";
import type { Numeric, PeerPool } from "geecache";
import { DRAIN_TIMEOUT, MAX_KEY_BYTES } from "../../shared/constants.js";
import { checkOptions, createOptionError, createRangeValidator, type Validator } from "../../shared/validation.js";
import { checkPool, middleware } from "./middleware.js";
import { rejectUpgrade, upgradeHandler } from "./upgrade.js";

export const MAX_PORT = 65_535;
/** The Go protocols put the key in the path, at up to three characters for each byte. */
const MAX_HEAD_BYTES = 3 * MAX_KEY_BYTES + (16 << 10);
const HOST: Validator = [
  "a host name or an address, without a scheme or a path",
  (value) => typeof value === "string" && /^[\w.:%-]+$/.test(value),
];
const SERVE_OPTIONS = { host: HOST, port: createRangeValidator(0, MAX_PORT) };

/** Where to listen, if not on the host and port of the pool's `self`. */
export interface ServeOptions {
  /** An address of this machine, or a name for one. */
  host?: string | undefined;
  /** `0` lets the system choose. */
  port?: Numeric | undefined;
}

/** A listening server. */
export interface Server {
  /** The port that it listens on. */
  readonly port: number;
  /** Stops listening, and resolves once the requests in progress are answered. Closing the pool does this too. */
  close(): Promise<void>;
}

/** Answers the pool's peers on a server of its own. */
export async function serve(pool: PeerPool, rawOptions: ServeOptions = {}): Promise<Server> {
  checkPool("serve", pool);
  const options = checkOptions("serve", rawOptions, SERVE_OPTIONS);
  const self = pool.self === undefined ? undefined : new URL(pool.self);
  const host = options.host ?? self?.hostname.replace(/^\[|\]$/g, "");
  const port = options.port ?? (self?.protocol === "http:" ? Number(self.port || 80) : undefined);
  if (host === undefined || port === undefined) {
    throw createOptionError(`serve needs a host and a port, or a pool whose self is an http URL, not ${pool.self}`);
  }
  const server = await startServer(pool, host, port);
  try {
    pool.adapter.onClose(server.close);
  } catch (error) {
    await server.close();
    throw error;
  }
  return server;
}

/** Node's own `close` would also wait for connections, which peers keep alive indefinitely. */
async function startServer(pool: PeerPool, host: string, port: number): Promise<Server> {
  const sockets = new Set<Socket>();
  /** The core closes these, once their requests are answered. */
  const upgradedSockets = new WeakSet<object>();
  const activeRequests = new Set<IncomingMessage>();
  let closing: Promise<void> | undefined;
  const closeSocketsIfIdle = (): void => {
    if (closing === undefined || activeRequests.size > 0) return;
    for (const socket of sockets) if (!upgradedSockets.has(socket)) socket.end(() => socket.destroy());
  };
  const endRequest = (request: IncomingMessage): void => {
    activeRequests.delete(request);
    closeSocketsIfIdle();
  };

  const [handleRequest, handleUpgrade] = [middleware(pool), upgradeHandler(pool)];
  // An `import` would also evaluate the module's `WebSocket` export, which takes longer to load than this package.
  const { createServer } = process.getBuiltinModule("node:http");
  const server = createServer({ maxHeaderSize: MAX_HEAD_BYTES }, (request, response) => {
    if (closing !== undefined) return void request.destroy();
    activeRequests.add(request);
    handleRequest(
      request,
      response.on("close", () => endRequest(request)),
    );
  });
  server.on("connection", (socket) => sockets.add(socket.on("close", () => sockets.delete(socket))));
  server.on("upgrade", (request, socket, head) => {
    if (closing !== undefined) rejectUpgrade(socket, 503);
    else if (handleUpgrade(request, socket, head)) upgradedSockets.add(socket);
    else rejectUpgrade(socket, 404);
  });

  const close = (): Promise<void> => {
    closing ??= new Promise((resolve) => {
      const drainTimer = setTimeout(() => {
        for (const socket of sockets) socket.destroy();
      }, DRAIN_TIMEOUT);
      // A peer whose upload has stalled must not delay the close.
      const uploadTimeout = Math.min(pool.adapter.peerTimeout, DRAIN_TIMEOUT);
      for (const request of activeRequests) if (!request.complete) request.socket.setTimeout(uploadTimeout);
      pool.adapter.drainConnections();
      server.close(() => resolve(clearTimeout(drainTimer)));
    });
    closeSocketsIfIdle();
    return closing;
  };
  // Exclusive, or the workers of a cluster would share the port.
  await once(server.listen({ host, port, exclusive: true }), "listening");
  return { port: (server.address() as AddressInfo).port, close };
}
