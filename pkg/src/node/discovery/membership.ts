// The options and background tasks that `joinLocal` and `joinDns` share.

import cluster from "node:cluster";
import { type Numeric, PeerPool, type PoolOptions } from "geecache";
import {
  ANYTHING,
  BOOLEAN,
  checkOptions,
  createOptionError,
  createRangeValidator,
  type Parsed,
  type Validator,
} from "../../shared/validation.js";
import { MAX_PORT } from "../server/serve.js";

/** The options that `joinLocal` and `joinDns` share. */
export interface JoinOptions extends Pick<PoolOptions, "secret" | "fetch" | "peerTimeout" | "handoff" | "onEvent"> {
  /** The port on which members answer one another, or the first of a range. It is not the app's own. */
  port: Numeric;
  /** For scripts: reaches the members, but never becomes one, and does not keep the process alive. */
  client?: boolean | undefined;
  /** Closes the pool that an earlier evaluation of the module has left in this process. */
  replace?: boolean | undefined;
}

/** The pool checks its own options. */
const JOIN_OPTIONS: Record<keyof JoinOptions, Validator> = {
  port: createRangeValidator(1, MAX_PORT),
  secret: ANYTHING,
  client: BOOLEAN,
  replace: BOOLEAN,
  fetch: ANYTHING,
  peerTimeout: ANYTHING,
  handoff: ANYTHING,
  onEvent: ANYTHING,
};

/** Checks `rawOptions` against the shared validators and `validators`. `port` and `requiredName` must be set. */
export function checkJoinOptions<Options extends JoinOptions>(
  functionName: string,
  rawOptions: Options,
  validators: Record<Exclude<keyof Options, keyof JoinOptions>, Validator>,
  requiredName: keyof Options & string,
): Parsed<Options> {
  const options = checkOptions(functionName, rawOptions, { ...validators, ...JOIN_OPTIONS });
  for (const name of [requiredName, "port"] as const) {
    if (options[name] === undefined) throw createOptionError(`${functionName} needs the option "${name}"`);
  }
  return options;
}

/** One process's pool, and the background work that keeps it joined. */
export class Membership {
  /** A client, until it is given its `self`. */
  readonly pool: PeerPool;
  readonly #reportedCauses = new Set<string>();
  readonly #timers = new Map<unknown, NodeJS.Timeout>();

  constructor({ secret, fetch, peerTimeout, handoff, onEvent }: Parsed<JoinOptions>, peers: string[]) {
    this.pool = new PeerPool({ peers, secret, fetch, peerTimeout, handoff, onEvent });
    // A disconnected worker exits once its servers close, but Node closes only those shared with the primary.
    const closePool = (): void => void this.pool.close();
    cluster.worker?.once("disconnect", closePool);
    this.pool.adapter.onClose(() => {
      this.#timers.forEach(clearTimeout);
      cluster.worker?.off("disconnect", closePool);
    });
  }

  /** Runs `step` after each `interval` until it resolves to `true` or the pool closes. The timer is unreferenced. */
  repeatTask(interval: number, subject: string, step: () => Promise<unknown>): void {
    if (this.pool.adapter.isClosed()) return;
    const timer = setTimeout(async () => {
      if (this.pool.adapter.isClosed()) return;
      const isDone = await step().catch((error: Error) => this.reportOnce(subject, error.message));
      if (isDone !== true) this.repeatTask(interval, subject, step);
    }, interval);
    this.#timers.set(step, timer.unref());
  }

  /** Emits a `misconfigured` event, once per `cause`. */
  reportOnce(peer: string, cause: string): void {
    if (this.pool.adapter.isClosed() || this.#reportedCauses.has(cause)) return;
    this.#reportedCauses.add(cause);
    this.pool.adapter.reportMisconfiguration(peer, cause);
  }
}
