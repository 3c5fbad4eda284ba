import { CacheError } from "../shared/errors.js";

const MAX_PATH_SEGMENTS = 20;

/** An unsupported part of a key or a value. It collects its path while the stack unwinds, so that success tracks none. */
export class Refusal {
  readonly #segments: string[] = [];

  constructor(
    readonly description: string,
    public fix?: string,
  ) {}

  /** Returns `error`. `fix` applies unless a more specific one is known. */
  static prependPath(error: unknown, segment: string, fix?: string): unknown {
    if (error instanceof Refusal) {
      error.#segments.unshift(segment);
      if (fix !== undefined) error.fix ??= fix;
    }
    return error;
  }

  /** Converts `error` to a `CacheError` if it is a refusal. */
  static toError(error: unknown, subject: "key" | "value", defaultFix: string): unknown {
    if (!(error instanceof Refusal)) return error;
    const path = error.#segments.slice(0, MAX_PATH_SEGMENTS).join("");
    const message = `${subject}${path} is ${error.description}; ${error.fix ?? defaultFix}`;
    return new CacheError(subject === "key" ? "INVALID_KEY" : "INVALID_VALUE", message);
  }
}
