type Fetch = () => string | Promise<string>;

/** A client's token. Calls that need a new one at the same time share one fetch. */
export class Token {
  readonly #fetch: Fetch | undefined;
  #value: string | undefined;
  #fetching: Promise<string> | undefined;

  constructor(given: string | Fetch = "") {
    if (typeof given === "function") this.#fetch = given;
    else this.#value = checked(given ?? "");
  }

  async get(signal: AbortSignal): Promise<string> {
    if (this.#value !== undefined) return this.#value;
    signal.throwIfAborted();
    this.#fetching ??= this.#renew().finally(() => {
      this.#fetching = undefined;
    });
    const fetching = this.#fetching;
    return new Promise((resolve, reject) => {
      const abort = () => reject(signal.reason);
      signal.addEventListener("abort", abort, { once: true });
      fetching.then(resolve, reject).finally(() => signal.removeEventListener("abort", abort));
    });
  }

  /** Whether the next `get` will ask for another. */
  forget(): boolean {
    if (this.#fetch) this.#value = undefined;
    return this.#fetch !== undefined;
  }

  async #renew(): Promise<string> {
    this.#value = checked((await this.#fetch?.()) ?? "");
    return this.#value;
  }
}

function checked(given: string): string {
  const token = given.trim();
  if (!/^[ -~]*$/.test(token)) {
    throw new TypeError("the token has characters that a header cannot carry");
  }
  return token;
}
