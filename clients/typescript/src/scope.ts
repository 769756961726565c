import { setMaxListeners } from "node:events";
import { setTimeout as delay } from "node:timers/promises";

/** Aborts when any of its parents does. Unlike `AbortSignal.any`, it lets go of them on demand. */
export class Scope extends AbortController {
  readonly #parents: (AbortSignal | undefined)[];
  readonly #follow = (event: Event) => this.abort((event.target as AbortSignal).reason);

  constructor(...parents: (AbortSignal | undefined)[]) {
    super();
    setMaxListeners(0, this.signal);
    this.#parents = parents;
    const aborted = parents.find((parent) => parent?.aborted);
    if (aborted) this.abort(aborted.reason);
    else for (const parent of parents) parent?.addEventListener("abort", this.#follow);
  }

  override abort(reason?: unknown): void {
    this.release();
    super.abort(reason);
  }

  release(): void {
    for (const parent of this.#parents) parent?.removeEventListener("abort", this.#follow);
  }
}

/** Waits that long, or until one of the signals aborts. */
export async function sleep(ms: number, ...signals: (AbortSignal | undefined)[]): Promise<void> {
  const scope = new Scope(...signals);
  await delay(ms, undefined, { signal: scope.signal }).catch(() => {});
  scope.release();
}
