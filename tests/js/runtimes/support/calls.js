// The test's side of fixtures/workers/commands.js.

import assert from "node:assert/strict";
import { request } from "node:http";

/** Sends a command on a connection of its own. `reset()` breaks that off, as a client that vanishes does. */
export function command(url, body) {
  const sent = request(url, { method: "POST", agent: false, signal: AbortSignal.timeout(60_000) });
  const answered = new Promise((resolve, reject) => {
    sent.on("error", reject).on("response", async (response) => {
      const text = Buffer.concat(await response.toArray()).toString();
      if (response.statusCode === 200) resolve(JSON.parse(text).result);
      else reject(new Error(text));
    });
  });
  sent.end(JSON.stringify(body));
  answered.reset = () => {
    answered.catch(() => {});
    sent.socket.resetAndDestroy();
  };
  return answered;
}

/** Workerd logs these where it would otherwise fail silently. */
export function assertNoComplaints({ output }) {
  assert.doesNotMatch(output, /different request|hung|uncaught/i);
}
