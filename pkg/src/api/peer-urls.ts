// Validates peer URLs, and converts them to the normal form that src/pool/url.rs defines and enforces.

import { MAX_PEERS, MAX_URL_BYTES } from "../shared/constants.js";
import { getTypeName } from "../shared/type-checks.js";
import { createOptionError } from "../shared/validation.js";

/** The WHATWG serialization of `rawUrl`, without trailing slashes. */
export function normalizeUrl(rawUrl: unknown): string {
  if (typeof rawUrl !== "string" && !(rawUrl instanceof URL)) {
    throw createOptionError(`a peer's URL must be a string, not ${getTypeName(rawUrl)}`);
  }
  const text = String(rawUrl).trim();
  if (!/^https?:\/\//i.test(text) || text.length > MAX_URL_BYTES || !URL.canParse(text)) {
    // User information, a query or a fragment may contain a secret.
    throw createOptionError(
      `"${/[@?#]/.test(text) ? "(redacted)" : text.slice(0, 200)}" is not a URL like http://10.0.0.1:8001`,
    );
  }
  const url = new URL(text);
  if (url.username || url.password || url.search || url.hash) {
    throw createOptionError(`the URL of ${url.origin} must have no user name, query or fragment`);
  }
  return url.origin + url.pathname.replace(/\/+$/, "");
}

/** The names of a list's members on the ring, and this node's among them. */
export function normalizePeerUrls(
  peers: unknown,
  self: unknown,
  isGo: boolean,
): { peers: string[]; self: string | undefined } {
  if (!Array.isArray(peers) || peers.length > MAX_PEERS) {
    throw createOptionError(`peers must be an array of at most ${MAX_PEERS} URLs`);
  }
  // Go hashes a URL as it was written, including a default port.
  const toRingName = (url: unknown): string => {
    const normalized = normalizeUrl(url);
    return isGo ? String(url).trim().replace(/\/+$/, "") : normalized;
  };
  const listed =
    self === undefined ? undefined : (peers.find((url) => normalizeUrl(url) === normalizeUrl(self)) ?? self);
  return { peers: peers.map(toRingName), self: listed === undefined ? undefined : toRingName(listed) };
}
