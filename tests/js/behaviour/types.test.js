import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { bin } from "../../../scripts/lib/shell.js";
import { runToEnd } from "../support/processes.js";

const project = fileURLToPath(new URL("types", import.meta.url));

test("value, key and context types are inferred", (t) => runToEnd(t, bin("tsc"), ["--project", project]));

test("they are the same under the strictest settings", (t) =>
  runToEnd(t, bin("tsc"), ["--project", project, "--exactOptionalPropertyTypes", "--noUncheckedIndexedAccess"]));
