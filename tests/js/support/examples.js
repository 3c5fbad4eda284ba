// The code blocks of Markdown pages.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";

export function findCodeBlocks(markdown, language) {
  return [...markdown.matchAll(new RegExp(`^\`\`\`${language}\\n(.*?)^\`\`\``, "gms"))].map((match) => match[1]);
}

/** Runs each `js` block of `markdown` in `directory`, and compares its output with the comments of its `console.log` lines. */
export function assertExamplesRun(markdown, directory) {
  const examples = findCodeBlocks(markdown, "js");
  assert.ok(examples.length > 0);
  for (const code of examples) {
    writeFileSync(join(directory, "example.mjs"), code);
    const expected = [...code.matchAll(/console\.log.*\/\/ (.*)/g)].map((match) => match[1]);
    const options = { cwd: directory, encoding: "utf8", env: { ...process.env, NODE_TEST_CONTEXT: undefined } };
    const { status, stdout, stderr } = spawnSync(process.execPath, ["example.mjs"], options);
    assert.equal(status, 0, stdout + stderr);
    if (expected.length > 0) assert.deepEqual(stdout.trim().split("\n"), expected);
  }
}
