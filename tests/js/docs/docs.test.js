import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { program } from "../../../scripts/lib/programs.js";
import { bin, root } from "../../../scripts/lib/shell.js";
import { assertExamplesRun, findCodeBlocks } from "../support/examples.js";

const pages = [
  "README.md",
  "CONTRIBUTING.md",
  "CHANGELOG.md",
  ...readdirSync(join(root, "docs")).map((name) => `docs/${name}`),
]
  .filter((path) => path.endsWith(".md"))
  .map((path) => ({ path, text: readFileSync(join(root, path), "utf8") }));

/** Under tests/, so that samples can import the frameworks installed there. */
function createEmptyDirectory(name) {
  const directory = join(root, "tests", "target", name);
  rmSync(directory, { recursive: true, force: true });
  mkdirSync(directory, { recursive: true });
  return directory;
}

const GLOBALS = `
declare const db: any, secret: string, peers: string[];
declare const pool: import("geecache").PeerPool, users: import("geecache").Group;
`;

test("every TypeScript sample type-checks", () => {
  const directory = createEmptyDirectory("samples");
  const files = pages.flatMap(({ path, text }) =>
    findCodeBlocks(text, "ts").map((code, index) => {
      const name = `${path.replace(/\W/g, "-")}-${index + 1}.ts`;
      writeFileSync(join(directory, name), `${code}export {};\n`);
      return name;
    }),
  );
  assert.ok(files.length > 10);
  writeFileSync(join(directory, "globals.d.ts"), GLOBALS);
  const compilerOptions = {
    strict: true,
    noEmit: true,
    target: "es2025",
    module: "nodenext",
    types: ["node"],
    skipLibCheck: true,
  };
  writeFileSync(join(directory, "tsconfig.json"), JSON.stringify({ compilerOptions }));
  const { status, stdout } = spawnSync(bin("tsc"), ["--project", directory], { encoding: "utf8" });
  assert.equal(status, 0, stdout);
});

for (const path of ["README.md", "docs/store.md", "docs/testing.md"]) {
  test(`the examples of ${path} succeed, and print what their comments say`, () => {
    assertExamplesRun(pages.find((page) => page.path === path).text, createEmptyDirectory("example"));
  });
}

test("every link within the project leads somewhere", () => {
  const anchorOf = (heading) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-");
  for (const { path, text } of pages) {
    for (const [link, file, anchor] of text.matchAll(/\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)/g)) {
      const target = file === "" ? join(root, path) : join(root, dirname(path), file);
      assert.ok(existsSync(target), `${path}: ${link}`);
      if (anchor === undefined) continue;
      const anchors = [...readFileSync(target, "utf8").matchAll(/^#+ (.*)/gm)].map((match) => anchorOf(match[1]));
      assert.ok(anchors.includes(anchor), `${path}: ${link}`);
    }
  }
});

const actionlint = program("actionlint", "actionlint");

test("the workflow passes actionlint", { skip: actionlint === undefined }, () => {
  const { status, stdout } = spawnSync(actionlint, [join(root, ".github", "workflows", "test.yml")], {
    encoding: "utf8",
  });
  assert.equal(status, 0, stdout);
});
