// One listener on a signal serves all of its scopes, since Node warns about more than ten.
const followers = new WeakMap<AbortSignal, Set<Scope>>();

function abortFollowers(this: AbortSignal): void {
  for (const scope of followers.get(this) ?? []) scope.abort(this.reason);
}

/** Aborts when any of its parents does. Unlike `AbortSignal.any`, it lets go of them on demand. */
export class Scope extends AbortController {
  readonly #parents: AbortSignal[];

  constructor(...parents: (AbortSignal | undefined)[]) {
    super();
    this.#parents = parents.filter((parent) => parent !== undefined);
    const aborted = this.#parents.find((parent) => parent.aborted);
    if (aborted) this.abort(aborted.reason);
    else {
      for (const parent of this.#parents) {
        followers.set(parent, (followers.get(parent) ?? new Set<Scope>()).add(this));
        parent.addEventListener("abort", abortFollowers);
      }
    }
  }

  override abort(reason?: unknown): void {
    this.release();
    super.abort(reason);
  }

  release(): void {
    for (const parent of this.#parents) {
      const scopes = followers.get(parent);
      if (scopes?.delete(this) && !scopes.size) parent.removeEventListener("abort", abortFollowers);
    }
  }
}

/** Waits that long, or until one of the signals aborts. */
export async function sleep(ms: number, ...signals: (AbortSignal | undefined)[]): Promise<void> {
  const scope = new Scope(...signals);
  if (scope.signal.aborted) return;
  const timer = setTimeout(() => scope.abort(), ms);
  await new Promise((resolve) => scope.signal.addEventListener("abort", resolve));
  clearTimeout(timer);
}
