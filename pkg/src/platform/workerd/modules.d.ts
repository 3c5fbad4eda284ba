/** The build points this at the wasm file, which Workers compile on import. */
declare module "#wasm-module" {
  const compiled: WebAssembly.Module;
  export default compiled;
}

declare module "cloudflare:workers" {
  export function waitUntil(promise: Promise<unknown>): void;

  export abstract class DurableObject<Env = unknown> {
    protected ctx: { readonly id: unknown };
    protected env: Env;
    constructor(ctx: unknown, env: Env);
  }
}
