// Applies the mutants of tests/sim/mutants.js, which match source text and so can break with any edit.

import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { MUTANTS } from "../../tests/sim/mutants.js";
import { fail, root } from "./shell.js";

/**
 * Returns the original and the mutated source for each of `names`. Exits, listing every mutant that does not apply.
 * @param {string[]} names
 */
export function loadMutants(names = Object.keys(MUTANTS)) {
  /** @type {string[]} */
  const errors = [];
  const mutants = names.map((name) => {
    const { file, from, to } =
      MUTANTS[name] ?? fail(`unknown mutant "${name}"; expected one of ${Object.keys(MUTANTS).join(", ")}`);
    const source = existsSync(join(root, file)) ? readFileSync(join(root, file), "utf8") : "";
    const matchCount = source.split(from).length - 1;
    if (matchCount !== 1) errors.push(`  ${name}: ${file} has ${matchCount} matches, expected 1, for: ${from}`);
    return { name, file, source, mutated: source.replace(from, () => to) };
  });
  if (errors.length > 0) fail(`these mutants in tests/sim/mutants.js do not apply:\n${errors.join("\n")}`);
  return mutants;
}
