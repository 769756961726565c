/** A browser has six connections to a server, for all its tabs. So a tab holds one stream at most. */

import { useEffect, useState } from "preact/hooks";
import { client, explain } from "./connection.js";
import { Shared, useShared } from "./shared.js";

const BATCH_MS = 400;
const POLL_MS = 10_000;
const REOPEN_MS = 2000;

/** A new value whenever lists may be out of date. It names the sessions known to have changed. */
export const changes = new Shared<ReadonlySet<string>>(new Set());

/** How many views watch a session. While one does, the feed gives way to it. */
export const watchers = new Shared(0);

export function useVisible(): boolean {
  const [isVisible, setVisible] = useState(!document.hidden);
  useEffect(() => {
    const note = () => setVisible(!document.hidden);
    document.addEventListener("visibilitychange", note);
    return () => document.removeEventListener("visibilitychange", note);
  }, []);
  return isVisible;
}

/** Keeps `changes` going. The feed has no pauses, titles or releases, so a slow timer helps it. */
export function useFeed(): void {
  const isVisible = useVisible();
  const isFree = useShared(watchers) === 0;
  useEffect(() => {
    if (!isVisible) return;
    const stop = new AbortController();
    const poll = setInterval(() => changes.set(new Set()), POLL_MS);
    if (isFree) follow(stop.signal);
    return () => {
      stop.abort();
      clearInterval(poll);
    };
  }, [isVisible, isFree]);
}

async function follow(signal: AbortSignal): Promise<void> {
  let batch: Set<string> | undefined;
  function note(sessionId?: string) {
    if (!batch) {
      const gathered = new Set<string>();
      batch = gathered;
      setTimeout(() => {
        batch = undefined;
        changes.set(gathered);
      }, BATCH_MS);
    }
    if (sessionId) batch.add(sessionId);
  }
  while (!signal.aborted) {
    try {
      let isFirst = true; // What happened before the stream opened is in no event.
      for await (const { event } of client().feed({}, { signal })) {
        if (event || isFirst) note(event?.sessionId);
        isFirst = false;
      }
    } catch (failure) {
      if (!signal.aborted) explain(failure);
    }
    await new Promise((resolve) => setTimeout(resolve, REOPEN_MS));
  }
}
