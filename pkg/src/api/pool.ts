/// <reference lib="esnext.disposable" preserve="true" />

import { platform } from "#platform";
import { sockets } from "#sockets";
import type { Delegate } from "../bindings/delegates.js";
import { CoreObject, callCore, ensureCore, instance, settleOnRestart } from "../bindings/guard.js";
import { createHandle } from "../bindings/handles.js";
import { RawPool } from "../bindings/instance.js";
import { pushStrings, writeKey } from "../bindings/key-buffer.js";
import { GuardedResponse, throwRestarted } from "../bindings/responses.js";
import { utf8Encoder } from "../shared/bytes.js";
import { DEFAULT_PEER_TIMEOUT } from "../shared/constants.js";
import { CacheError } from "../shared/errors.js";
import { runIgnoringErrors } from "../shared/microtasks.js";
import type { ClusterStats } from "../shared/reports.js";
import { getTypeName } from "../shared/type-checks.js";
import type { Invalidated, Key, PeerEvent, PoolOptions, PoolStats } from "../shared/types.js";
import { DURATION } from "../shared/units.js";
import { ANYTHING, BOOLEAN, checkOptions, createOptionError, FUNCTION, type Validator } from "../shared/validation.js";
import { createFetchTransport } from "../transport/fetch-client.js";
import { toFetchResponse, toServiceRequest } from "../transport/fetch-server.js";
import type { PoolAdapter, RequestHead, ServiceRequest, ServiceResponse, Transport } from "../transport/types.js";
import { type Encoding, GO_ENCODING, NATIVE_ENCODING } from "../values/codecs.js";
import { checkTags, type KeyCodec } from "../values/keys.js";
import { TypeRegistry } from "../values/registry.js";
import type { Group } from "./group.js";
import { GroupPool } from "./group-pool.js";
import { requestReport } from "./inspection.js";
import type { Loader } from "./loader.js";
import { normalizePeerUrls, normalizeUrl } from "./peer-urls.js";

/** What differs between the native and the Go protocols. `targetPattern` captures a target under any path prefix. */
const NATIVE_DIALECT = { isNative: true, encoding: NATIVE_ENCODING, targetPattern: /^[^?]*?(\/_geecache\/.*)/ };
const GO_DIALECT = { isNative: false, encoding: GO_ENCODING, targetPattern: /^[^?]*?(\/_(?:geecache|groupcache)\/.*)/ };
/** Only `geecache/workers` uses `"sharded"`. */
const PROTOCOLS = ["native", "go-geecache", "go-geecache-raw", "go-groupcache", "sharded"];
/** HTTP servers reject much longer headers. */
const MAX_SECRET_LENGTH = 1_024;

function isSecret(value: unknown): boolean {
  const secrets = [value].flat();
  return (
    value === false ||
    (secrets.length > 0 && secrets.every((secret) => typeof secret === "string" && secret.length <= MAX_SECRET_LENGTH))
  );
}

const POOL_OPTIONS: Record<keyof PoolOptions, Validator> = {
  self: ANYTHING,
  peers: ANYTHING,
  secret: ANYTHING,
  fetch: FUNCTION,
  peerTimeout: DURATION,
  protocol: [
    '"native", "go-geecache", "go-geecache-raw" or "go-groupcache"',
    (value) => PROTOCOLS.includes(value as string),
  ],
  handoff: BOOLEAN,
  onEvent: FUNCTION,
};

function canEncode(keyCodec: KeyCodec, key: Key): boolean {
  try {
    keyCodec.encodeKey(key);
    return true;
  } catch {
    return false;
  }
}

function createErrorResponse(status: number, message: string): ServiceResponse {
  const read = (): Uint8Array<ArrayBuffer> => utf8Encoder.encode(`${message}\n`);
  return { status, contentType: "text/plain; charset=utf-8", isDone: true, read, free(): void {} };
}

// biome-ignore lint/suspicious/noExplicitAny: a pool holds groups of every type.
type AnyGroup = Group<any, any, any, any, any, any>;

/** The object that Rust calls back. It must not reference the `PeerPool`, which could then never be collected. */
class PoolDelegate implements Delegate {
  readonly announcementListeners = new Set<(url: string) => unknown>();

  constructor(
    readonly transport: Transport,
    readonly onEvent: PoolOptions["onEvent"],
    /** Weak, because each group references the pool. */
    readonly groups: WeakRef<Map<AnyGroup, Loader>>,
  ) {}

  handleEvent(type: string, peer: string, cause: unknown): void {
    if (type === "announced") {
      for (const listener of this.announcementListeners) runIgnoringErrors(() => listener(peer));
      return;
    }
    const event = (cause === undefined ? { type, peer } : { type, peer, cause }) as PeerEvent;
    this.emitEvent(event);
    for (const loader of this.groups.deref()?.values() ?? []) loader.emit(event);
  }

  emitEvent(event: PeerEvent): void {
    const { onEvent } = this;
    if (onEvent !== undefined) runIgnoringErrors(() => onEvent(event));
    else if (event.type === "misconfigured") console.warn(`geecache: ${event.peer}: ${event.cause}`);
  }
}

/**
 * The processes that share their groups. Each key has one owner among them.
 *
 * ```ts
 * const pool = new PeerPool({ self: "http://10.0.0.1:8001", peers, secret });
 * const users = new Group({ name: "users", getter, pool });
 * ```
 */
export class PeerPool extends GroupPool {
  /** @internal Survives minification. */
  static override readonly name = "PeerPool";
  /** The interface for HTTP servers and discovery mechanisms. */
  readonly adapter: PoolAdapter;
  /** @internal */
  readonly encoding: Encoding;
  /** @internal */
  readonly core: CoreObject<RawPool>;
  readonly #isNative: boolean;
  readonly #delegate: PoolDelegate;
  readonly #groups = new Map<AnyGroup, Loader>();
  readonly #closeCallbacks = new Set<() => unknown>();
  #self: string | undefined;
  #peers: string[];
  #expectsMembership = false;
  #closing: Promise<void> | undefined;

  constructor(rawOptions: PoolOptions) {
    super();
    const options = checkOptions("PeerPool", rawOptions, POOL_OPTIONS);
    const { secret, fetch, protocol, peerTimeout = DEFAULT_PEER_TIMEOUT, handoff = true } = options;
    // Checked separately, because the message of `checkOptions` would print a numeric secret.
    if (!isSecret(secret)) {
      throw createOptionError(
        "secret is required, and must be a string of up to 1,024 characters, an array of them, or false for none",
      );
    }
    const { isNative, encoding, targetPattern } = protocol?.startsWith("go-") ? GO_DIALECT : NATIVE_DIALECT;
    this.encoding = encoding;
    this.#isNative = isNative;
    const { peers, self } = normalizePeerUrls(options.peers ?? [], options.self, !isNative);
    this.#self = self;
    this.#peers = peers;
    // First, because it reports a runtime that lacks `WeakRef`.
    ensureCore();
    this.#delegate = new PoolDelegate(
      fetch === undefined ? platform.createTransport() : createFetchTransport(fetch),
      options.onEvent,
      new WeakRef(this.#groups),
    );
    const dialerCount = this.#delegate.transport.dial && 1;
    const createCore = (): RawPool => {
      pushStrings(this.#peers);
      const settings = { self: this.#self, protocol, peerTimeout, dialerCount, handoff: Number(handoff) };
      return new RawPool(createHandle(this.#delegate), settings, secrets);
    };
    const secrets = secret === false ? [] : [secret].flat();
    this.core = new CoreObject(createCore, (core) => {
      // Peers ask for groups that the app may not use again.
      for (const loader of this.#groups.values()) loader.core.get();
      if (this.#expectsMembership) core.expectMembership();
      if (this.#closing !== undefined) core.close();
    });
    callCore(() => this.core.get());
    this.adapter = {
      supportsUpgrade: isNative && sockets !== undefined,
      peerTimeout,
      acceptConnection: (socket, head) => sockets?.acceptConnection(() => this.core.get(), socket, head),
      drainConnections: () => sockets && callCore(() => this.core.get().drainConnections()),
      matchTarget: (url) => targetPattern.exec(url)?.[1],
      checkRequestHead: (head) => {
        const rejection = this.#rejectRequestHead(head);
        const status = rejection?.status;
        rejection?.free();
        return status;
      },
      handleRequest: async (request) => this.#rejectRequestHead(request) ?? this.#serveRequest(request),
      setSelf: (url) => {
        const self = normalizePeerUrls([], url ?? null, !isNative).self as string;
        callCore(() => this.core.get().setSelf(self));
        this.#self = self;
      },
      expectMembership: () => {
        this.#expectsMembership = true;
        callCore(() => this.core.get().expectMembership());
      },
      announce: async (rawUrl) => {
        const url = normalizeUrl(rawUrl);
        await callCore(() => settleOnRestart(this.core.get().announce(url), () => {}));
      },
      onAnnouncement: (listener) => void this.#delegate.announcementListeners.add(listener),
      reportMisconfiguration: (peer, cause) => this.#delegate.emitEvent({ type: "misconfigured", peer, cause }),
      isClosed: () => this.#closing !== undefined,
      onClose: (callback) => {
        if (this.#closing !== undefined) throw new CacheError("CLOSED", "the pool is closed");
        this.#closeCallbacks.add(callback);
      },
    };
  }

  /** This node's URL, normalized as on the ring. */
  get self(): string | undefined {
    return this.#self;
  }

  /** Answers a peer's request for anything under `/_geecache/`. It is bound, so it can be passed as a callback. */
  readonly handle = async (request: Request): Promise<Response> =>
    toFetchResponse(await this.adapter.handleRequest(toServiceRequest(request)));

  /** Replaces the member list. Gets in progress are unaffected. */
  setPeers(urls: readonly (string | URL)[]): void {
    const { peers, self } = normalizePeerUrls(urls, this.self, !this.#isNative);
    if (self !== this.self)
      throw createOptionError(`Go hashes URLs verbatim: urls must list this node as ${this.self}, not ${self}`);
    callCore(() => {
      const core = this.core.get();
      pushStrings(peers);
      core.setPeers();
    });
    this.#peers = peers;
  }

  /** Removes every value that has the tag, or one of the tags, in every group of every member. */
  async deleteTag(rawTags: string | readonly string[]): Promise<Invalidated> {
    const tags = checkTags(rawTags);
    const deleteTags = (): string[] | Promise<string[]> =>
      callCore(() => {
        const core = this.core.get();
        pushStrings(tags);
        return settleOnRestart(core.deleteTags(), deleteTags);
      });
    const unreached = Promise.resolve(deleteTags());
    return { unreached: await (platform.requests?.keepAliveUntil(unreached) ?? unreached) };
  }

  /** The URL of the member that owns a key while all are up. */
  owner(key: Key): string | undefined {
    // The key may be an instance of a class in some group's `types`.
    const keyCodecs = this.#groups.values().map(({ keyCodec }) => keyCodec);
    const keyCodec =
      keyCodecs.find((keyCodec) => canEncode(keyCodec, key)) ?? this.encoding.createKeyCodec(TypeRegistry.create());
    const encodedKey = keyCodec.encodeKey(key);
    return callCore(() => this.core.get().owner(writeKey(encodedKey)));
  }

  /** The open group of that name. */
  group<V = unknown, K extends Key = string>(name: string): Group<V, K> | undefined {
    return [...this.#groups.keys()].find((group) => group.name === name) as Group<V, K> | undefined;
  }

  /** This node's role, and each other member's health. */
  stats(): PoolStats {
    return callCore(() => ({ self: this.self, member: !this.core.get().isClient(), peers: this.core.get().stats() }));
  }

  /** The counters of every group of every member, and their sums. */
  getClusterStats(): Promise<ClusterStats> {
    return requestReport(() => this.core.get().getClusterStats());
  }

  /**
   * Hands the entries to their next owners, finishes requests in progress, briefly retries undelivered invalidations and stops serving.
   * From then on the pool's groups load for themselves, store nothing and refuse invalidations.
   */
  close(): Promise<void> {
    this.#closing ??= this.#close();
    return platform.requests?.keepAliveUntil(this.#closing) ?? this.#closing;
  }

  /** The same as `close`, for `await using`. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #close(): Promise<void> {
    await callCore(() => settleOnRestart(this.core.get().close(), () => {}));
    await Promise.all([...this.#closeCallbacks].map((callback) => callback()));
    this.#delegate.transport.close();
    this.#groups.clear();
  }

  /** The arguments are checked because a non-string would trap in wasm. */
  #rejectRequestHead({ method, target, authorization }: RequestHead): ServiceResponse | undefined {
    if (typeof method !== "string" || typeof target !== "string" || typeof (authorization ?? "") !== "string") {
      const types = [method, target, authorization].map(getTypeName).join(", ");
      throw createOptionError(`a request's method, target and authorization must be strings, not ${types}`);
    }
    const rejection = callCore(() => this.core.get().checkRequestHead(method, target, authorization));
    return rejection && new GuardedResponse(rejection);
  }

  async #serveRequest(request: ServiceRequest): Promise<ServiceResponse> {
    const { maxMessageBytes } = instance;
    try {
      const body = request.contentLength > maxMessageBytes ? undefined : await request.readBody(maxMessageBytes);
      if (body !== undefined && body.length <= maxMessageBytes) {
        const { target } = request;
        const response = callCore(() => settleOnRestart(this.core.get().handleRequest(target, body), throwRestarted));
        return new GuardedResponse(response instanceof Promise ? await response : response);
      }
      return createErrorResponse(413, `request body exceeds the limit of ${maxMessageBytes} bytes`);
    } catch {
      return createErrorResponse(400, "request body could not be read");
    }
  }

  /** @internal */
  add(group: AnyGroup, loader: Loader): void {
    if (this.#closing === undefined) this.#groups.set(group, loader);
  }

  /** @internal */
  remove(group: AnyGroup): void {
    this.#groups.delete(group);
  }
}
