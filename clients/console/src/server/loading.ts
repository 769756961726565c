import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { explain, online } from "./connection.js";

export interface Loaded<T> {
  data?: T;
  error?: string;
  reload(): void;
}

/**
 * Loads anew when `key` changes. It loads again, showing the old data meanwhile, when `revision`
 * changes or the server comes back. Only one load is under way at a time.
 */
export function useLoaded<T>(
  key: string,
  load: (signal: AbortSignal, old?: T) => Promise<T>,
  revision?: unknown,
): Loaded<T> {
  const latest = useRef(load);
  latest.current = load;
  const [shown, show] = useState<{ key: string; data?: T; error?: string }>();

  const loader = useMemo(() => {
    const stop = new AbortController();
    let data: T | undefined;
    let isWanted = false;
    let isLoading = false;
    async function reload() {
      isWanted = true;
      if (isLoading) return;
      isLoading = true;
      while (isWanted && !stop.signal.aborted) {
        isWanted = false;
        try {
          data = await latest.current(stop.signal, data);
          if (!stop.signal.aborted) show({ key, data });
        } catch (failure) {
          const isCovered = data !== undefined && !online.get(); // By the page's own notice.
          if (!stop.signal.aborted && !isCovered) show({ key, data, error: explain(failure) });
        }
      }
      isLoading = false;
    }
    return { stop, reload };
  }, [key]);

  useEffect(() => {
    const forget = online.listen(() => online.get() && loader.reload());
    return () => {
      forget();
      loader.stop.abort();
    };
  }, [loader]);
  useEffect(() => void loader.reload(), [loader, revision]);

  return { ...(shown?.key === key ? shown : {}), reload: loader.reload };
}

export interface Pages<T> extends Loaded<T[]> {
  /** Unset once every page is shown. */
  more?(): void;
}

/** As `useLoaded`, for a list whose reader asks for one more page at a time. */
export function usePages<T>(
  key: string,
  page: (pageToken: string, signal: AbortSignal) => Promise<[T[], string]>,
  revision?: unknown,
): Pages<T> {
  const wanted = useMemo(() => ({ key, pages: 1 }), [key]);
  const { data, error, reload } = useLoaded(
    key,
    async (signal) => {
      let [rows, next] = await page("", signal);
      for (let count = 1; next && count < wanted.pages; count++) {
        const [later, token] = await page(next, signal);
        [rows, next] = [rows.concat(later), token];
      }
      return { rows, next };
    },
    revision,
  );
  function more() {
    wanted.pages++;
    reload();
  }
  return { data: data?.rows, error, reload, more: data?.next ? more : undefined };
}
