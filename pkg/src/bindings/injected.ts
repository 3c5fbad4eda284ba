// The build substitutes this for the global that the generated glue uses to run the core's futures.

import { platform } from "#platform";
import { scheduleMicrotask } from "../shared/microtasks.js";
import { instance, notifyCore } from "./guard.js";

/** A faked `queueMicrotask` that is never advanced would stop those futures permanently, so this uses a promise. */
export function queueMicrotask(runFutures: () => void): void {
  const { generation } = instance;
  const callback = (): void => notifyCore(() => generation === instance.generation && runFutures());
  scheduleMicrotask(platform.requests?.registerRecoverable(callback) ?? callback);
}
