/** One session's log: its last events at once, earlier ones on request, and new ones as they come. */

import { useEffect, useMemo, useState } from "preact/hooks";
import { DeltaChannel, type Event } from "turnkeep-client/v1";
import { call, client, explain } from "../server/connection.js";
import { changes, useVisible, watchers } from "../server/live.js";
import { useLoaded } from "../server/loading.js";
import { Shared, useShared } from "../server/shared.js";
import { statusOf } from "../sessions/rows.js";

/** A reply that is still being written. */
export interface Draft {
  messageId: string;
  text: string;
  reasoning: string;
  calls: { name: string; arguments: string }[];
}

const PAST_THE_END = 2n ** 62n;
const FIRST_PAGE = 300;
const REDRAW_MS = 50;
const SUBAGENT_CHARACTERS = 300;

export class Log {
  readonly sessionId: string;
  readonly revision = new Shared(0);
  /** In order, with no gap. Undefined until the first page has come. */
  events?: Event[];
  hasEarlier = false;
  draft?: Draft;
  /** By the id of its call, the last words that each running subagent wrote. */
  readonly subagents = new Map<string, string>();
  error?: string;
  #arrived: Event[] = [];
  #cursor = 0n;
  #isRedrawing = false;

  constructor(sessionId: string) {
    this.sessionId = sessionId;
  }

  async follow(signal: AbortSignal): Promise<void> {
    const { sessionId } = this;
    // A new stream sends a draft from its start.
    this.draft = this.error = undefined;
    this.subagents.clear();
    try {
      if (!this.events) {
        const request = { sessionId, beforeSequence: PAST_THE_END, pageSize: FIRST_PAGE };
        const page = await call("listEvents", request, { signal });
        [this.events, this.hasEarlier] = [page.events, page.hasMore];
        this.#cursor = page.events.at(-1)?.sequence ?? 0n;
      }
      this.#changed();
      const options = { afterSequence: this.#cursor, follow: true, signal };
      for await (const event of client().watch(sessionId, options)) this.#take(event);
    } catch (failure) {
      if (!signal.aborted) this.error = explain(failure);
    }
    this.#changed();
  }

  async loadEarlier(): Promise<void> {
    const beforeSequence = this.events?.[0]?.sequence;
    const page = await call("listEvents", { sessionId: this.sessionId, beforeSequence });
    if (this.events?.[0]?.sequence !== beforeSequence) return;
    [this.events, this.hasEarlier] = [page.events.concat(this.events ?? []), page.hasMore];
    this.#changed();
  }

  #take(event: Event): void {
    const { kind } = event;
    if (event.sequence > this.#cursor) {
      this.#cursor = event.sequence;
      this.#arrived.push(event);
    }
    if (kind.case === "delta") {
      const part = kind.value.channel === DeltaChannel.REASONING ? "reasoning" : "text";
      this.#draftOf(kind.value.messageId)[part] += kind.value.text;
    } else if (kind.case === "toolCallDelta") {
      const { calls } = this.#draftOf(kind.value.messageId);
      const { index, name } = kind.value;
      calls[index] = { name, arguments: (calls[index]?.arguments ?? "") + kind.value.arguments };
    } else if (kind.case === "assistantMessage" || kind.case === "draftDiscarded") {
      if (this.draft?.messageId === kind.value.messageId) this.draft = undefined;
    } else if (kind.case === "childEvent") {
      this.#takeChild(kind.value.toolCallId, kind.value.event);
    }
    this.#changed();
  }

  #takeChild(callId: string, event?: Event): void {
    if (event?.kind.case === "delta") {
      const text = (this.subagents.get(callId) ?? "") + event.kind.value.text;
      this.subagents.set(callId, text.slice(-SUBAGENT_CHARACTERS));
    } else if (event?.kind.case === "iterationStarted" || event?.kind.case === "draftDiscarded") {
      this.subagents.delete(callId);
    }
  }

  #draftOf(messageId: string): Draft {
    if (this.draft?.messageId !== messageId) {
      this.draft = { messageId, text: "", reasoning: "", calls: [] };
    }
    return this.draft;
  }

  /** However fast events come, the page is drawn a few times a second. */
  #changed(): void {
    if (this.#isRedrawing) return;
    this.#isRedrawing = true;
    setTimeout(() => {
      this.#isRedrawing = false;
      if (this.#arrived.length) this.events = this.events?.concat(this.#arrived.splice(0));
      this.revision.set(this.revision.get() + 1);
    }, REDRAW_MS);
  }
}

/** The log, and where the session stands. That is null if there is no such session. */
export function useSession(sessionId: string) {
  const log = useMemo(() => new Log(sessionId), [sessionId]);
  useShared(log.revision);
  const status = useLoaded(
    sessionId,
    async (signal) => (await statusOf(sessionId, signal)) ?? null,
    `${log.events?.at(-1)?.sequence} ${log.error}`,
  );
  const isVisible = useVisible();
  const [attempt, setAttempt] = useState(0);
  useEffect(() => changes.listen(() => log.error && setAttempt((count) => count + 1)), [log]);
  useEffect(() => {
    if (!isVisible) return;
    const stop = new AbortController();
    watchers.set(watchers.get() + 1);
    log.follow(stop.signal);
    return () => {
      stop.abort();
      watchers.set(watchers.get() - 1);
    };
  }, [log, isVisible, attempt]);
  return { log, status };
}
