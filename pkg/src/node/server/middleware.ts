import type { IncomingMessage, ServerResponse } from "node:http";
import { PeerPool, type ServiceResponse } from "geecache";
import { getTypeName } from "../../shared/type-checks.js";
import { createOptionError } from "../../shared/validation.js";
import { writeResponse } from "./write-response.js";

const BODY_CONSUMED_MESSAGE = "a body parser has consumed a peer's request: add middleware(pool) before the parsers";

/** Express strips the mount path from `url`, and its parsers set `body`. */
type Request = IncomingMessage & { originalUrl?: string; body?: unknown };

/** Answers peers, and passes any other request to `next`. It takes Node's request and response, or Fastify's. */
export type Middleware = (
  request: IncomingMessage | { raw: IncomingMessage },
  response: ServerResponse | { raw: ServerResponse; hijack(): unknown },
  next?: () => void,
) => void;

/**
 * Serves a pool from a `node:http` server or a framework built on one.
 *
 * ```ts
 * http.createServer(middleware(pool));
 * express().use(middleware(pool));
 * fastify().addHook("onRequest", middleware(pool));
 * ```
 */
export function middleware(pool: PeerPool): Middleware {
  checkPool("middleware", pool);
  const { matchTarget, handleRequest } = pool.adapter;
  let hasWarned = false;

  /** Only a raw parser preserves the bytes of `body`. */
  function getParsedBody({ body }: Request): Uint8Array {
    if (body instanceof Uint8Array) return body;
    if (!hasWarned) console.warn(`geecache: ${BODY_CONSUMED_MESSAGE}`);
    hasWarned = true;
    throw new Error(BODY_CONSUMED_MESSAGE);
  }

  return (frameworkRequest, frameworkResponse, next) => {
    const request: Request = "pipe" in frameworkRequest ? frameworkRequest : frameworkRequest.raw;
    const target = matchTarget(request.url ?? "") ?? matchTarget(request.originalUrl ?? "");
    if (target === undefined && next !== undefined) return next();
    if ("hijack" in frameworkResponse) frameworkResponse.hijack();
    const response = "hijack" in frameworkResponse ? frameworkResponse.raw : frameworkResponse;
    handleRequest({
      method: request.method ?? "",
      target: target ?? "",
      authorization: request.headers.authorization,
      contentLength: Number(request.headers["content-length"]),
      readBody: async (limit) => (request.readableEnded ? getParsedBody(request) : readBody(request, limit)),
    })
      .then((source) => sendResponse(source, request, response))
      .catch(() => response.destroy());
  };
}

export function checkPool(functionName: string, pool: unknown): void {
  if (!(pool instanceof PeerPool))
    throw createOptionError(`${functionName} needs a PeerPool, not ${getTypeName(pool)}`);
}

function sendResponse(source: ServiceResponse, request: IncomingMessage, response: ServerResponse): Promise<void> {
  response.statusCode = source.status;
  response.setHeader("content-type", source.contentType);
  // Otherwise Node would read the rest of a rejected body to reuse the connection.
  const isRejected = !request.complete && source.status !== 200;
  // A closing server waits for its connections, which a busy peer would never leave idle.
  const isClosing = request.socket.server?.listening === false;
  if (isRejected || isClosing) response.setHeader("connection", "close");
  return writeResponse(source, response, (chunk, isLast) => (isLast ? response.end(chunk) : response.write(chunk)));
}

function readBody(request: IncomingMessage, limit: number): Promise<Uint8Array | undefined> {
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    let length = 0;
    request.on("data", (chunk: Buffer) => {
      length += chunk.length;
      if (length <= limit) chunks.push(chunk);
      else resolve(void request.pause());
    });
    request.on("end", () => resolve(chunks.length === 1 ? chunks[0] : Buffer.concat(chunks)));
    request.on("error", reject).resume();
  });
}
