import { useEffect, useReducer } from "preact/hooks";

/** A value of the whole page. A component that reads it with `useShared` follows it. */
export class Shared<T> {
  #value: T;
  readonly #listeners = new Set<() => void>();

  constructor(value: T) {
    this.#value = value;
  }

  get(): T {
    return this.#value;
  }

  set(value: T): void {
    if (value === this.#value) return;
    this.#value = value;
    for (const listener of this.#listeners) listener();
  }

  listen(listener: () => void): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }
}

export function useShared<T>(shared: Shared<T>): T {
  const [, redraw] = useReducer<number, void>((count) => count + 1, 0);
  const value = shared.get();
  useEffect(() => {
    if (shared.get() !== value) redraw();
    return shared.listen(redraw);
  }, [shared, value]);
  return value;
}
