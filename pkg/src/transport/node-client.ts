// Reaches peers through `node:http`, which is much faster than Node's `fetch`, and upgrades connections to them.

import type { Agent, AgentOptions, ClientRequest } from "node:http";
import type { OnReadOpts } from "node:net";
import type { ConnectionOptions } from "node:tls";
import { CacheError } from "#errors";
import { UPGRADE_PROTOCOL } from "../shared/constants.js";
import type { PeerRequest, ResponseHandler, Transport, UpgradeListener } from "./types.js";

/** Under the five seconds after which Node's servers close an idle connection. */
const IDLE_TIMEOUT = 4_000;
const UPGRADE_TIMEOUT = 5_000;
const MIN_BUN_VERSION = "1.5";
const READ_BUFFER_BYTES = 320 << 10;

/** Shared by the dialed sockets. A stream would allocate 64 KiB for each read, and then a copy of what it has read. */
let readBuffer: Buffer | undefined;

/** Loaded lazily, because it takes longer to load than the rest of the package. */
function loadClient(url: string): Pick<typeof import("node:http"), "Agent" | "request"> {
  return process.getBuiltinModule(url.startsWith("https:") ? "node:https" : "node:http");
}

/** An agent that uses no proxy. `agent: false` would instantiate the class of the global agent, which may use one. */
function createAgent(url: string, options: AgentOptions & { onread?: OnReadOpts }): Agent {
  const agent = new (loadClient(url).Agent)({ ...options, proxyEnv: {} });
  // Deno's `https.Agent` needs `--allow-sys` and `--allow-env` to list the CAs that `tls.connect` trusts by default.
  if ("Deno" in globalThis && url.startsWith("https:")) {
    agent.createConnection = (target) => process.getBuiltinModule("node:tls").connect(target as ConnectionOptions);
  }
  return agent;
}

/** The `node:http` of Bun 1.3 obeys `HTTP_PROXY` with any agent, and cannot upgrade a connection. */
function checkBunVersion(): void {
  const version = process.versions.bun;
  if (version === undefined || version.localeCompare(MIN_BUN_VERSION, "en", { numeric: true }) >= 0) return;
  throw new CacheError(
    "UNSUPPORTED",
    `a pool requires Bun ${MIN_BUN_VERSION} or later, because Bun ${version} may send the secret to HTTP_PROXY; ` +
      "run `bun upgrade`, or pass the fetch option",
  );
}

function dial(url: string, authorization: string | undefined, listener: UpgradeListener): void {
  const headers = { connection: "upgrade", upgrade: UPGRADE_PROTOCOL, ...(authorization && { authorization }) };
  let failure: [status: number, error: unknown] | undefined = [0, "connection closed"];
  readBuffer ??= Buffer.allocUnsafeSlow(READ_BUFFER_BYTES);
  const onread: OnReadOpts = {
    buffer: readBuffer,
    callback(length, buffer): boolean {
      const bytes = buffer.subarray(0, length);
      // Until the upgrade, the reader is Node's HTTP parser, which may retain the bytes.
      if (failure === undefined) request.socket?.emit("data", bytes);
      else request.socket?.push(Buffer.from(bytes));
      return true;
    },
  };
  const request = loadClient(url).request(url, { headers, agent: createAgent(url, { onread }) });
  const timer = setTimeout(() => request.destroy(new Error("upgrade timed out")), UPGRADE_TIMEOUT).unref();
  request
    .on("socket", (socket) => socket.unref())
    .on("upgrade", (response, socket, head) => {
      if (response.headers.upgrade !== UPGRADE_PROTOCOL) return void socket.destroy();
      failure = undefined;
      listener.complete(socket, head);
    })
    .on("response", ({ statusCode = 0 }) => {
      failure = [statusCode, undefined];
      request.destroy();
    })
    .on("error", (error) => failure?.splice(1, 1, error))
    .on("close", () => {
      clearTimeout(timer);
      if (failure !== undefined) listener.fail(...failure);
    })
    .end();
}

export function createNodeTransport(): Transport {
  checkBunVersion();
  const agents = new Map<unknown, Agent>();

  function send({ url, method, headers, body }: PeerRequest, handler: ResponseHandler): () => void {
    const client = loadClient(url);
    const agent = agents.getOrInsertComputed(client, () =>
      createAgent(url, { keepAlive: true, timeout: IDLE_TIMEOUT }),
    );

    let request: ClientRequest;
    let isRetryable = true;
    const sendAttempt = (): void => {
      request = client.request(url, { method, headers, agent }, (response) => {
        isRetryable = false;
        handler.onHeaders(response.statusCode ?? 0, response.headers["content-type"] ?? "");
        response.on("data", (bytes: Uint8Array) => handler.onData(bytes));
        response.on("end", () => handler.onComplete());
        response.on("error", (error) => handler.onError(error));
      });
      request.on("error", (error) => {
        // The peer may have closed an idle connection just as it was reused. Requests are idempotent.
        if (isRetryable && request.reusedSocket) sendAttempt();
        else handler.onError(error);
      });
      request.end(body);
    };
    sendAttempt();

    return () => {
      isRetryable = false;
      request.destroy();
    };
  }

  return {
    send,
    dial,
    close(): void {
      for (const agent of agents.values()) agent.destroy();
    },
  };
}
