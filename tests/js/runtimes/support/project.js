// Apps outside the checkout that have the packed tarball installed.

import { execFileSync } from "node:child_process";
import { hash } from "node:crypto";
import {
  cpSync,
  existsSync,
  globSync,
  mkdirSync,
  mkdtempSync,
  readFileSync,
  realpathSync,
  renameSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { root } from "../../../../scripts/lib/shell.js";

const packed = join(root, "target", "packed");
export const QUIET_INSTALL = ["install", "--no-audit", "--no-fund", "--loglevel=error"];

/** An app with nothing in it, which is removed when the test `t` ends. */
export function createEmptyProject(t) {
  const directory = realpathSync(mkdtempSync(join(tmpdir(), "geecache-app-")));
  t.after(() => rmSync(directory, { recursive: true, force: true, maxRetries: 5 }));
  writeManifest(directory);
  return directory;
}

function writeManifest(directory) {
  writeFileSync(join(directory, "package.json"), '{ "name": "app", "private": true, "type": "module" }\n');
}

/** The tarball's path. It is packed, and installed beside itself, once for each build. */
export function getTarballPath() {
  const path = join(packed, "geecache.tgz");
  const stamp = join(packed, "stamp");
  const inputs = globSync(["target/package.stamp", "package.json", "*.md", "docs/*.md"], { cwd: root }).sort();
  const build = hash("sha256", inputs.map((file) => readFileSync(join(root, file), "utf8")).join());
  if (existsSync(stamp) && readFileSync(stamp, "utf8") === build) return path;
  rmSync(packed, { recursive: true, force: true });
  mkdirSync(packed);
  const listing = execFileSync("npm", ["pack", "--json", "--pack-destination", packed], { cwd: root });
  renameSync(join(packed, JSON.parse(listing)[0].filename), path);
  writeManifest(packed);
  execFileSync("npm", [...QUIET_INSTALL, path], { cwd: packed });
  writeFileSync(stamp, build);
  return path;
}

/** An app with the package, and a copy of the contents of each of these directories of the checkout. */
export function createProject(t, ...directories) {
  const app = createEmptyProject(t);
  cpSync(join(dirname(getTarballPath()), "node_modules"), join(app, "node_modules"), { recursive: true });
  for (const directory of directories) cpSync(join(root, directory), app, { recursive: true });
  return app;
}

/** A file of one of the packages in tests/package.json. */
export function getToolPath(...path) {
  return join(root, "tests", "node_modules", ...path);
}

/** Lets an app import packages of tests/package.json. */
export function linkPackages(app, ...names) {
  for (const name of names) symlinkSync(getToolPath(name), join(app, "node_modules", name), "junction");
}
