// Reads what `next build` wrote. Next leaves that to the `cacheHandler`, and does not export its own reader.

import { readFile, stat } from "node:fs/promises";
import { join, sep } from "node:path";

/** The fields of Next's cached values that the handler reads. It stores the others unchanged. */
export interface CachedValue {
  kind: string;
  headers?: Record<string, unknown> | undefined;
}

/** Next's `CacheHandlerValue`. */
export interface CachedItem {
  value: CachedValue | null;
  lastModified: number;
  cacheControl?: { revalidate: number | false; expire: number | undefined } | undefined;
}

export interface RouteContext {
  kind?: string | undefined;
  isFallback?: boolean | undefined;
  isRoutePPREnabled?: boolean | undefined;
}

/** The contents of a `.meta` file. */
interface Metadata extends Pick<CachedItem, "cacheControl"> {
  status?: number;
  headers?: Record<string, unknown>;
  postponed?: string;
  segmentPaths?: string[];
  routeCache?: { key: string; isFallback: boolean };
}

/** A page's key is `/route-cache/KIND/HASH/$/PATH`, and its files are named after `PATH`. */
const KEY_SCOPE = /^\/route-cache\/[^/]+\/[^/]+\/\$(?=\/)/;

const DIRECTORY_BY_KIND: Record<string, string> = { APP_PAGE: "app", APP_ROUTE: "app", PAGES: "pages" };

/** Identifies the build. With a `deploymentId`, Next writes the same `BUILD_ID` for every build. */
export async function readBuildId(serverDirectory: string): Promise<string> {
  const readBuildFile = (name: string) => readFile(join(serverDirectory, "..", name), "utf8");
  const { config } = JSON.parse(await readBuildFile("required-server-files.json"));
  return JSON.stringify([await readBuildFile("BUILD_ID"), config.deploymentId, process.env.NEXT_DEPLOYMENT_ID]);
}

/** Returns the prerendered page or route of `key`, or `undefined` if the build has none. */
export async function readBuildOutput(
  serverDirectory: string,
  key: string,
  context: RouteContext,
): Promise<CachedItem | undefined> {
  const directory = DIRECTORY_BY_KIND[context.kind ?? ""];
  if (directory === undefined) return undefined;
  const root = join(serverDirectory, directory);
  const basePath = join(root, key.replace(KEY_SCOPE, ""));
  if (!basePath.startsWith(root + sep)) return undefined;
  try {
    const metadata: Metadata = JSON.parse(await readFile(`${basePath}.meta`, "utf8"));
    if (!isOutputOfKey(metadata, key, context)) return undefined;
    const { status, headers, cacheControl } = metadata;
    const value = { kind: context.kind as string, status, headers, ...(await readBody(basePath, metadata, context)) };
    return { value, cacheControl, lastModified: Math.floor((await stat(`${basePath}.meta`)).mtimeMs) };
  } catch {
    // As in Next's own handler, a path that is absent, too long or otherwise unreadable is a miss.
    return undefined;
  }
}

/** Several routes can match one path. A partially prerendered fallback also answers ordinary lookups. */
function isOutputOfKey({ routeCache, postponed }: Metadata, key: string, context: RouteContext): boolean {
  if (routeCache?.key !== key) return false;
  return routeCache.isFallback === Boolean(context.isFallback) || Boolean(context.isRoutePPREnabled && postponed);
}

async function readBody(basePath: string, metadata: Metadata, context: RouteContext): Promise<object> {
  if (context.kind === "APP_ROUTE") return { body: await readFile(`${basePath}.body`) };
  const html = await readFile(`${basePath}.html`, "utf8");
  if (context.kind === "PAGES") {
    return { html, pageData: context.isFallback ? {} : JSON.parse(await readFile(`${basePath}.json`, "utf8")) };
  }
  const { postponed, segmentPaths } = metadata;
  const hasRscData = !context.isFallback && !(context.isRoutePPREnabled && postponed);
  const readSegment = async (path: string) =>
    [path, await readFile(`${basePath}.segments${path}.segment.rsc`)] as const;
  return {
    html,
    postponed,
    rscData: hasRscData ? await readFile(`${basePath}.rsc`) : undefined,
    segmentData: segmentPaths && new Map(await Promise.all(segmentPaths.map(readSegment))),
  };
}
