/** Where each turn's time, tokens and money went, worked out from its events. */

import { AgentState, type Event, type Usage } from "turnkeep-client/v1";
import { ms, words } from "../parts/format.js";

export interface Span {
  kind: "model" | "tool" | "wait";
  name: string;
  start: number;
  /** Unset while it goes on. */
  end?: number;
  usage?: Usage;
  /** No event says when it began, so its time counts in the span around it. */
  isUntimed?: boolean;
}

export interface TurnSpans {
  turnId: string;
  title: string;
  start: number;
  end?: number;
  usage?: Usage;
  spans: Span[];
}

const WORTH_SHOWING_MS = 50;

export function turnsOf(events: Event[]): TurnSpans[] {
  const turns = new Map<string, TurnSpans & { open: Map<string, Span> }>();
  for (const { kind, turnId, time } of events) {
    if (!turnId) continue;
    const now = ms(time);
    const turn = turns.get(turnId) ?? {
      turnId,
      title: "",
      start: now,
      spans: [] as Span[],
      open: new Map<string, Span>(),
      end: undefined,
      usage: undefined,
    };
    turns.set(turnId, turn);
    if (turn.end !== undefined) continue;
    const close = (key = "", usage?: Usage) => {
      Object.assign(turn.open.get(key) ?? {}, { end: now, usage });
      turn.open.delete(key);
    };
    const open = (key: string, kind: Span["kind"], name: string) => {
      close(key);
      const span = { kind, name, start: now };
      turn.open.set(key, span);
      turn.spans.push(span);
    };

    switch (kind.case) {
      case "userMessage":
        turn.title ||= kind.value.text.slice(0, 120);
        break;
      case "turnStarted":
        if (now - turn.start < WORTH_SHOWING_MS) break;
        turn.spans.push({ kind: "wait", name: "queued", start: turn.start, end: now });
        break;
      case "iterationStarted":
        open("model", "model", `model call ${kind.value.iteration}`);
        break;
      case "assistantMessage":
        close("model", kind.value.usage);
        break;
      case "compacted": {
        const { usage } = kind.value;
        turn.spans.push({
          kind: "model",
          name: "compaction",
          start: now,
          end: now,
          usage,
          isUntimed: true,
        });
        break;
      }
      case "approvalRequested":
      case "toolQueued": {
        const what = kind.case === "toolQueued" ? "a worker" : "approval";
        open(kind.value.call?.id ?? "", "wait", `${what} for ${kind.value.call?.name}`);
        break;
      }
      case "approvalDecided":
        close(kind.value.call?.id);
        break;
      case "toolRequested":
      case "toolStarted":
        open(kind.value.call?.id ?? "", "tool", kind.value.call?.name ?? "");
        break;
      case "toolFinished":
        close(kind.value.result?.toolCallId);
        break;
      case "stateChanged": {
        const why = kind.value.state === AgentState.PAUSED ? "paused" : kind.value.waitReason;
        if (!why) close("state");
        else if (turn.open.get("state")?.name !== words(why)) open("state", "wait", words(why));
        break;
      }
      case "turnFinished":
        for (const key of turn.open.keys()) close(key);
        Object.assign(turn, { end: now, usage: kind.value.result?.usage });
        break;
    }
  }
  return [...turns.values()];
}
