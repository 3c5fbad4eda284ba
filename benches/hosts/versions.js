import { output } from "../../scripts/lib/shell.js";

/**
 * The programs that this run has used.
 * @type {Map<string, string | undefined>}
 */
export const versions = new Map();

/**
 * Notes the version of a program, if it is there.
 * @type {(name: string, path: string | undefined, args?: string[]) => string | undefined}
 */
export function found(name, path, args = ["--version"]) {
  if (path !== undefined) versions.set(name, output(path, args)?.match(/\d+([.-]\d+)+/)?.[0]);
  return path;
}

/**
 * Puts off finding or building something until a row needs it.
 * @type {<T>(make: () => T) => () => T}
 */
export function once(make) {
  let made;
  return () => {
    made ??= [make()];
    return made[0];
  };
}
