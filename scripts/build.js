// Also runs as `prepack`, for a tarball, and as `postprepare`, which npm runs in its clone of a git dependency.
// There is no `prepare` script, because npm warns about one when it installs a tarball.

import { build } from "./lib/build.js";

await build();
