// The serialization functions, which the package does not export, bundled from the source.

import { fileURLToPath } from "node:url";
import { buildSync } from "esbuild";

const { outputFiles } = buildSync({
  stdin: {
    contents: `
      export { Format } from "./shared/constants.js";
      export { TypeRegistry } from "./values/registry.js";
      export { deserializeValue, serializeValue } from "./values/serialization.js";
      export { createSnapshot } from "./values/snapshot.js";`,
    resolveDir: fileURLToPath(new URL("../../../pkg/src", import.meta.url)),
  },
  bundle: true,
  format: "esm",
  target: "es2025",
  write: false,
});
const source = `${outputFiles[0].text}\n//# sourceURL=serialization.bundle.js`;
let instanceCount = 0;

/** Returns a new instance of the modules, with its own common shapes, as another node has. */
export function importSerialization() {
  return import(`data:text/javascript,${encodeURIComponent(source)}#${instanceCount++}`);
}
