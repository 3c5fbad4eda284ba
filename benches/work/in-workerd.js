// Each request runs some steps, on a cache that all requests share.

import { prepare } from "./works.js";

let run;

export default {
  /** @param {Request} request */
  async fetch(request) {
    const { job, steps } = await request.json();
    try {
      run ??= await prepare(job, () => {});
      await run(steps);
      return new Response(null, { status: 204 });
    } catch (error) {
      return new Response(error.stack, { status: 500 });
    }
  },
};
