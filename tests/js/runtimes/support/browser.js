import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { extname, join } from "node:path";
import { chromium as launcher } from "playwright-core";
import { chromium } from "../../../../scripts/lib/programs.js";
import { listen } from "../../support/ports.js";

const TYPES = { ".html": "text/html", ".js": "text/javascript" };

const executablePath = chromium();
export const needsChromium = { skip: executablePath === undefined };

/** Serves a directory as it is, and gives its URL. */
export function serveDirectory(t, directory, headers = {}) {
  const server = createServer(async (request, response) => {
    const path = join(directory, new URL(request.url, "http://app").pathname.replace(/\/$/, "/index.html"));
    const body = await readFile(path).catch(() => undefined);
    response.writeHead(body ? 200 : 404, { "content-type": TYPES[extname(path)] ?? "text/plain", ...headers });
    response.end(body);
  });
  return listen(t, server);
}

/** Opens a page in Chromium. Its uncaught errors gather in `errors`. */
export async function openPage(t, url) {
  const browser = await launcher.launch({ executablePath });
  t.after(() => browser.close());
  const page = await browser.newPage();
  const errors = [];
  page.on("pageerror", (error) => errors.push(error));
  await page.goto(url);
  return { page, errors };
}
