// Installing the package outside the checkout, and using it from Node.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { cpSync, existsSync, globSync, mkdirSync, readdirSync, readFileSync, rmSync, symlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { gzipSync } from "node:zlib";
import { build } from "esbuild";
import { root } from "../../../scripts/lib/shell.js";
import {
  createEmptyProject,
  createProject,
  getTarballPath,
  getToolPath,
  QUIET_INSTALL,
} from "../runtimes/support/project.js";
import { env } from "../runtimes/support/runtimes.js";
import { assertExamplesRun } from "../support/examples.js";
import { findFreePorts } from "../support/ports.js";
import { runToEnd } from "../support/processes.js";

const FIXTURES = "tests/js/packaging/fixtures/node";

async function assertGets(t, cwd, script) {
  const output = await runToEnd(t, process.execPath, [script, ...(await findFreePorts(1))], { cwd });
  assert.equal(output, '{"name":"Tom","score":630}\n', script);
}

async function assertUsable(t, app) {
  assertExamplesRun(readFileSync(join(app, "node_modules", "geecache", "README.md"), "utf8"), app);
  cpSync(join(root, FIXTURES), app, { recursive: true });
  for (const script of ["imports.js", "requires.cjs", "mixes.cjs"]) await assertGets(t, app, script);
}

function findProgram(name) {
  return execFileSync("sh", ["-c", `command -v ${name}`], { encoding: "utf8" }).trim();
}

test("the tarball installs without a warning, with nothing but Node and npm", async (t) => {
  const cwd = createEmptyProject(t);
  const PATH = join(cwd, "path");
  mkdirSync(PATH);
  symlinkSync(process.execPath, join(PATH, "node"));
  symlinkSync(findProgram("npm"), join(PATH, "npm"));
  const args = [...QUIET_INSTALL, "--loglevel=warn", getTarballPath()];
  const output = await runToEnd(t, join(PATH, "npm"), args, { cwd, env: { ...env, PATH } });
  assert.doesNotMatch(output, /warn|script/i);
  assert.deepEqual(
    readdirSync(join(cwd, "node_modules")).filter((name) => /^\w/.test(name)),
    ["geecache"],
  );
  await assertUsable(t, cwd);
});

test("the browser and Workers entries are each at most 175 KB gzipped, wasm included", () => {
  const getGzipSize = (file) => gzipSync(readFileSync(join(root, "pkg", "dist", file))).length;
  const sizes = [getGzipSize("web.js"), getGzipSize("workerd.js") + getGzipSize("geecache.wasm")];
  assert.ok(Math.max(...sizes) <= 175_000, `${sizes} bytes`);
});

test("a git URL builds and installs", async (t) => {
  const repository = createEmptyProject(t);
  const git = (cwd, ...args) => execFileSync("git", args, { cwd, encoding: "utf8" });
  const files = git(root, "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0");
  for (const file of files.filter((name) => name !== "" && existsSync(join(root, name)))) {
    cpSync(join(root, file), join(repository, file));
  }
  git(repository, "init", "--quiet");
  git(repository, "add", "--all");
  git(repository, "-c", "user.name=test", "-c", "user.email=", "commit", "--quiet", "--no-gpg-sign", "-m", "Copy");

  const cwd = createEmptyProject(t);
  // Reuses the compiled dependencies.
  const options = { cwd, env: { ...process.env, CARGO_BUILD_BUILD_DIR: join(root, "target") } };
  await runToEnd(t, "npm", [...QUIET_INSTALL, `git+${pathToFileURL(repository)}`], options);
  await assertUsable(t, cwd);
});

for (const [format, outfile] of [
  ["esm", "bundle.mjs"],
  ["cjs", "bundle.cjs"],
]) {
  test(`an esbuild bundle for Node, as ${format}, runs without node_modules`, async (t) => {
    const app = createProject(t, FIXTURES);
    const entryPoints = ["imports.js", "mixes.cjs"];
    for (const entry of entryPoints) {
      const options = { absWorkingDir: app, bundle: true, minify: true, platform: "node", format };
      const { warnings } = await build({ ...options, entryPoints: [entry], outfile: `${entry}.${outfile}` });
      assert.deepEqual(warnings, []);
    }
    rmSync(join(app, "node_modules"), { recursive: true });
    for (const entry of entryPoints) await assertGets(t, app, `${entry}.${outfile}`);
  });
}

test("the tarball has the licence, and names no directory of the machine that built it", (t) => {
  const installed = join(createProject(t), "node_modules", "geecache");
  assert.match(readFileSync(join(installed, "LICENSE"), "utf8"), /MIT/);
  const files = readdirSync(installed, { recursive: true }).filter((file) => /\.(js|ts|wasm)$/.test(file));
  assert.ok(files.length > 0);
  for (const file of files) {
    const text = readFileSync(join(installed, file), "latin1");
    assert.ok(!text.includes(root) && !text.includes(".cargo/registry"), file);
  }
});

test("every relative link and image in the tarball's Markdown files resolves inside the tarball", (t) => {
  const installed = join(createProject(t), "node_modules", "geecache");
  const links = globSync("**/*.md", { cwd: installed }).flatMap((page) =>
    [...readFileSync(join(installed, page), "utf8").matchAll(/\]\((?!https?:)([^)#]+)/g)].map(([, target]) => ({
      page,
      path: join(dirname(page), target),
    })),
  );
  assert.ok(links.some(({ page, path }) => page === "README.md" && path.endsWith(".png")));
  const files = new Set(readdirSync(installed, { recursive: true }));
  assert.deepEqual(
    links.filter(({ path }) => !files.has(path)),
    [],
  );
});

test("publint finds nothing", async (t) => {
  const output = await runToEnd(t, getToolPath(".bin", "publint"), ["run", getTarballPath(), "--strict"], { env });
  assert.match(output, /All good/);
});

test("the types are right for every way of resolving them", async (t) => {
  const attw = (...args) =>
    runToEnd(t, getToolPath(".bin", "attw"), [getTarballPath(), "--no-definitely-typed", ...args], { env });
  await attw("--exclude-entrypoints", "workers");
  // Workers have no `require`.
  await attw("--entrypoints", "workers", "--profile", "esm-only");
});
