import type { Numeric, PeerPool } from "geecache";
import { MAX_PEERS } from "../../shared/constants.js";
import { createOptionError, createRangeValidator } from "../../shared/validation.js";
import { MAX_PORT, serve } from "../server/serve.js";
import { checkJoinOptions, type JoinOptions, Membership } from "./membership.js";
import { createReloadError, joinAfterEarlier } from "./reload.js";

const HOST = "127.0.0.1";
/** The interval at which a worker without a port tries to bind one. */
const RETRY_INTERVAL = 100;

/** The options of `joinLocal`. Every process must give the same `port` and `size`. */
export interface JoinLocalOptions extends JoinOptions {
  /** The number of workers, and so of ports in the range. */
  size: Numeric;
}

/**
 * Joins the workers of one machine. Each takes a free loopback port of the range, and is a client until there is one.
 *
 * ```ts
 * const pool = await joinLocal({ port: 7100, size: 4, secret });
 * ```
 */
export async function joinLocal(rawOptions: JoinLocalOptions): Promise<PeerPool> {
  const options = checkJoinOptions("joinLocal", rawOptions, { size: createRangeValidator(1, MAX_PEERS) }, "size");
  const ports = Array.from({ length: options.size }, (_, index) => options.port + index);
  if (options.port + options.size - 1 > MAX_PORT) {
    throw createOptionError(`port ${options.port} with size ${options.size} exceeds the highest port, ${MAX_PORT}`);
  }
  return joinAfterEarlier(`local ${options.port}`, options, async (earlierPools) => {
    // Every port is listed, bound or not, so that an invalidation is sent to every possible member.
    const membership = new Membership(options, ports.map(formatUrl));
    const { pool } = membership;
    try {
      if (!options.client && !(await bindFreePort(pool, ports))) {
        const member = earlierPools.find(({ self }) => self !== undefined);
        if (member !== undefined) throw createReloadError("joinLocal", Number(new URL(member.self as string).port));
        membership.repeatTask(RETRY_INTERVAL, HOST, () => bindFreePort(pool, ports));
      }
    } catch (error) {
      await pool.close();
      throw error;
    }
    return pool;
  });
}

function formatUrl(port: number): string {
  return new URL(`http://${HOST}:${port}`).origin;
}

async function bindFreePort(pool: PeerPool, ports: number[]): Promise<boolean> {
  for (const port of ports) {
    try {
      await serve(pool, { host: HOST, port });
      pool.adapter.setSelf(formatUrl(port));
      return true;
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== "EADDRINUSE") throw error;
    }
  }
  return false;
}
