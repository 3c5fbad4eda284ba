// When the process is idle, V8 frees the hidden classes that have no instance, and deoptimizes all code that uses them.

const retainedInstances: object[] = [];

/** Retains `instance`, whose class otherwise has instances only during a call. */
export function retainHiddenClass(instance: object): void {
  retainedInstances.push(instance);
}
