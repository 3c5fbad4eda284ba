// Moves the bytes of the core's multiplexed connections. Builds without sockets get `no-sockets.ts` instead.

import type { Socket } from "node:net";
import { type RawConnection, type RawPool, type RawUpgrade, TransmitResult } from "#glue";
import { scheduleMicrotask } from "../shared/microtasks.js";
import { getDelegate } from "./delegates.js";
import { callCore, instance, notifyCore } from "./guard.js";
import { createHandle, getHandleValue } from "./handles.js";
import { getMemoryView } from "./key-buffer.js";
import { describeFailure } from "./requests.js";
import { runAfterTick } from "./tick.js";

/** A socket that does not drain within this time is destroyed. */
const STALL_TIMEOUT = 30_000;
/** Detects a peer's lost host, and keeps the entries of NAT gateways alive. */
const KEEP_ALIVE_DELAY = 15_000;
/** After these, the event loop gets a turn to read. */
const MAX_WRITES_PER_TICK = 4;
const MIN_BUFFER_BYTES = 320 << 10;

const drivers = new Set<SocketDriver>();
/** Reused for as long as writes complete at once. */
let writeBuffer: Uint8Array | undefined;

class SocketDriver {
  readonly #socket: Socket;
  readonly #generation = instance.generation;
  #connection: RawConnection | undefined;
  #isScheduled = false;
  #isReferenced = true;
  #stallTimer: NodeJS.Timeout | undefined;

  /** `open` is given a handle to this object. */
  constructor(socket: Socket, head: Uint8Array, open: (handle: number) => RawConnection) {
    this.#socket = socket;
    this.#connection = callCore(() => open(createHandle(this)));
    drivers.add(this);
    socket.setTimeout(0).setNoDelay().setKeepAlive(true, KEEP_ALIVE_DELAY).ref();
    socket.on("data", (bytes: Uint8Array) => this.#receive(bytes)).on("drain", () => this.#handleDrain());
    for (const event of ["error", "end", "close"]) socket.on(event, () => this.destroy());
    this.#receive(head);
    this.scheduleTransmit();
  }

  #callConnection(operation: (connection: RawConnection) => unknown): void {
    notifyCore(() => this.#generation === instance.generation && this.#connection && operation(this.#connection));
  }

  #receive(bytes: Uint8Array): void {
    this.#callConnection((connection) => connection.receive(bytes));
  }

  scheduleTransmit(): void {
    if (!this.#isScheduled) runAfterTick(this.#transmit);
    this.#isScheduled = true;
  }

  #handleDrain(): void {
    clearTimeout(this.#stallTimer);
    this.#stallTimer = undefined;
    this.#transmit();
  }

  readonly #transmit = (): void => {
    this.#isScheduled = false;
    for (let count = 0; count < MAX_WRITES_PER_TICK; count++) {
      if (!this.#writeOutput()) return;
    }
    this.scheduleTransmit();
  };

  /** Returns whether there may be more to write now. */
  #writeOutput(): boolean {
    if (this.#socket.writableNeedDrain) {
      this.#waitForDrain();
      return false;
    }
    const length = this.#copyOutput();
    if (length === TransmitResult.Closed) this.#end();
    else if (length <= 0) this.#setReferenced(length === TransmitResult.Waiting);
    else {
      this.#socket.write((writeBuffer as Uint8Array).subarray(0, length));
      if (this.#socket.writableLength > 0 || length > MIN_BUFFER_BYTES) writeBuffer = undefined;
    }
    return length > 0;
  }

  /** Returns the number of bytes in `writeBuffer`, or a `TransmitResult`. */
  #copyOutput(): number {
    let length: number = TransmitResult.Closed;
    this.#callConnection((connection) => {
      const result = connection.transmit();
      if (result > (writeBuffer?.length ?? 0)) writeBuffer = Buffer.allocUnsafeSlow(Math.max(result, MIN_BUFFER_BYTES));
      if (result > 0) writeBuffer?.set(getMemoryView(connection.getOutputAddress(), result));
      length = result;
    });
    return length;
  }

  #waitForDrain(): void {
    this.#stallTimer ??= setTimeout(() => this.destroy(), STALL_TIMEOUT).unref();
    this.#callConnection((connection) => connection.isClosed() && scheduleMicrotask(() => this.destroy()));
  }

  #setReferenced(isReferenced: boolean): void {
    if (isReferenced !== this.#isReferenced) this.#socket[isReferenced ? "ref" : "unref"]();
    this.#isReferenced = isReferenced;
  }

  #end(): void {
    this.#socket.end(() => this.destroy());
    this.#waitForDrain();
  }

  destroy(): void {
    drivers.delete(this);
    clearTimeout(this.#stallTimer);
    this.#socket.destroy();
    this.#callConnection((connection) => connection.free());
    this.#connection = undefined;
  }
}

function dial(delegate: number, url: string, authorization: string | undefined, upgrade: RawUpgrade): void {
  const [transport, { generation }] = [getDelegate(delegate)?.transport, instance];
  let isSettled = false;
  /** Either result consumes `upgrade`, and Deno's requests can emit `close` twice. */
  const claimUpgrade = (): boolean => {
    const isPending = !isSettled && generation === instance.generation;
    isSettled = true;
    return isPending;
  };
  const fail = (status: number, error: unknown): void =>
    notifyCore(() => claimUpgrade() && upgrade.fail(status, ...describeFailure(error)));
  const complete = (socket: Socket, head: Uint8Array): void => {
    if (claimUpgrade()) new SocketDriver(socket, head, (handle) => upgrade.complete(handle));
    else socket.destroy();
  };
  scheduleMicrotask(() => {
    try {
      transport?.dial?.(url, authorization, { complete, fail });
    } catch (error) {
      fail(0, error);
    }
  });
}

export const sockets = {
  /** What Rust calls. */
  host: {
    dial,
    scheduleTransmit: (handle: number): void => (getHandleValue(handle) as SocketDriver).scheduleTransmit(),
  },
  acceptConnection(getPool: () => RawPool, socket: object, head: Uint8Array): void {
    new SocketDriver(socket as Socket, head, (handle) => getPool().acceptConnection(handle));
  },
  /** For a new wasm instance. */
  closeAll(): void {
    for (const driver of drivers) scheduleMicrotask(() => driver.destroy());
  },
};
