// Builds Go programs against Debian's groupcache, which needs no module download.

import { existsSync } from "node:fs";
import { join } from "node:path";
import { fromDebian } from "../../../scripts/lib/programs.js";
import { output, root, setUp } from "../../../scripts/lib/shell.js";

const GOPATH = "/usr/share/gocode";

/**
 * The path of the built program, or `undefined` without Go and groupcache.
 * @param {string} source a Go file, from the project's root
 * @returns {string | undefined}
 */
export function buildGo(source = "tests/js/go/node/main.go") {
  const hasGroupcache = () => existsSync(join(GOPATH, "src/github.com/golang/groupcache"));
  const locate = () => (hasGroupcache() ? output("go", ["version"]) : undefined);
  if (fromDebian(locate, ["golang-go", "golang-github-golang-groupcache-dev"]) === undefined) return undefined;
  const program = join(root, "target", "go", source.replaceAll(/\W/g, "-"));
  setUp("go", ["build", "-o", program, source], { env: { ...process.env, GO111MODULE: "off", GOPATH } });
  return program;
}
