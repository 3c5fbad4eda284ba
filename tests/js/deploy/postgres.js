import { execFileSync } from "node:child_process";
import { chmodSync, chownSync, mkdirSync, realpathSync, statSync } from "node:fs";
import { dirname, join } from "node:path";
import { runToEnd, startProcess, waitForOutput } from "../support/processes.js";
import { createTempDirectory, findFreePortRange } from "./support.js";

const idOfNobody = (flag) => Number(execFileSync("id", [flag, "nobody"]));
const isPublic = (path) => statSync(path).mode & 1 && (path === dirname(path) || isPublic(dirname(path)));

/** Runs an empty PostgreSQL on loopback for the length of the test `t`, and gives its URL. */
export async function startPostgres(t, postgres) {
  const directory = createTempDirectory();
  const data = join(directory, "data");
  mkdirSync(data);
  let bin = dirname(realpathSync(postgres));
  const options = { cwd: directory, env: { LC_ALL: "C", TZ: "UTC" } };

  // PostgreSQL refuses root, so root hands it to nobody.
  if (process.getuid?.() === 0) {
    Object.assign(options, { uid: idOfNobody("-u"), gid: idOfNobody("-g") });
    chmodSync(directory, 0o755);
    chownSync(data, options.uid, options.gid);
    if (!isPublic(bin)) {
      // conda-forge's build has its directory compiled in, so it is installed again where others can reach it.
      const prefix = join(directory, "programs");
      await runToEnd(t, "micromamba", [
        "create",
        "-qy",
        "-p",
        prefix,
        "--override-channels",
        "-c",
        "conda-forge",
        "postgresql",
      ]);
      bin = join(prefix, "bin");
    }
  }

  await runToEnd(t, join(bin, "initdb"), ["--username=shop", "--auth=trust", "--no-sync", data], options);
  const port = await findFreePortRange(1);
  t.after(() => server.kill("SIGINT") && server.exited);
  const server = startProcess(
    t,
    join(bin, "postgres"),
    ["-D", data, "-h", "127.0.0.1", "-p", port, "-k", "", "-F"],
    options,
  );
  await waitForOutput(server, /ready to accept connections/);
  return `postgres://shop@127.0.0.1:${port}/postgres`;
}
