/** Turns stored events into what a conversation shows. They may begin anywhere in the log. */

import { create } from "@bufbuild/protobuf";
import type { Timestamp } from "@bufbuild/protobuf/wkt";
import {
  type AgentResult,
  type ApprovalDecided,
  type AssistantMessage,
  AssistantMessageSchema,
  type BackendEvent,
  type Event,
  GuardOutcome,
  Role,
  type ToolCall,
  type ToolResult,
  type UserMessage,
  UserMessageSchema,
} from "turnkeep-client/v1";
import { dotted, spent, words } from "../parts/format.js";

export interface CallEntry {
  type: "call";
  call?: ToolCall;
  stage: string;
  decision?: ApprovalDecided;
  result?: ToolResult;
}

type Content =
  | { type: "user"; message: UserMessage }
  | { type: "reply"; message: AssistantMessage; traceId?: string }
  | CallEntry
  | { type: "cli"; event: BackendEvent }
  | { type: "note"; title: string; detail?: string }
  | { type: "end"; result: AgentResult };

export type Entry = Content & { key: string; turnId: string; time?: Timestamp };

const STAGES = {
  approvalRequested: "needs approval",
  toolRequested: "waits for the caller",
  toolQueued: "waits for a worker",
  toolStarted: "running",
  toolBackgrounded: "in the background",
};

export function entriesOf(events: Event[]): Entry[] {
  const entries: Entry[] = [];
  const calls = new Map<string, CallEntry>();
  const traces = new Map<string, string>();

  for (const { kind, sequence, turnId, time } of events) {
    const add = (content: Content, key = `${sequence}`) =>
      entries.push(Object.assign(content, { key, turnId, time }));
    const note = (title: string, detail?: string) => add({ type: "note", title, detail });
    const callEntry = (id = "") => {
      let entry = calls.get(id);
      if (!entry) {
        entry = { type: "call", stage: "asked for" };
        calls.set(id, entry);
        add(entry, id);
      }
      return entry;
    };
    const noteCall = (call?: ToolCall) => {
      const entry = callEntry(call?.id);
      const childSessionId = call?.childSessionId || entry.call?.childSessionId || "";
      entry.call = call && { ...call, childSessionId };
      return entry;
    };

    switch (kind.case) {
      case "userMessage":
        add({ type: "user", message: kind.value });
        break;
      case "turnStarted":
        traces.set(turnId, kind.value.traceId);
        break;
      case "assistantMessage":
        add({ type: "reply", message: kind.value, traceId: traces.get(turnId) });
        kind.value.toolCalls.forEach(noteCall);
        break;
      case "messageImported": {
        if (!kind.value.message) break;
        const { $typeName, role, toolCalls, ...said } = kind.value.message;
        if (role === Role.USER) add({ type: "user", message: create(UserMessageSchema, said) });
        else if (role === Role.TOOL) note("An imported tool result", said.text);
        else add({ type: "reply", message: create(AssistantMessageSchema, said) });
        for (const call of toolCalls) noteCall(call).stage = "imported";
        break;
      }
      case "approvalRequested":
      case "toolRequested":
      case "toolQueued":
      case "toolStarted":
      case "toolBackgrounded":
        noteCall(kind.value.call).stage = STAGES[kind.case];
        break;
      case "approvalDecided": {
        const stage = kind.value.allow ? "allowed" : "denied";
        Object.assign(noteCall(kind.value.call), { decision: kind.value, stage });
        break;
      }
      case "toolFinished":
        callEntry(kind.value.result?.toolCallId).result = kind.value.result;
        break;
      case "lateToolResult":
        note(`A late result of ${kind.value.result?.name}`, kind.value.result?.content);
        break;
      case "draftDiscarded":
        note("A draft was discarded", kind.value.reason);
        break;
      case "compacted":
        note(
          dotted("The conversation was compacted", spent(kind.value.usage)),
          kind.value.summary || "Only long tool results were cut.",
        );
        break;
      case "memoriesRecalled": {
        const texts = kind.value.memories.map((memory) => memory.text);
        if (texts.length) note(`Memories recalled: ${texts.length}`, texts.join("\n"));
        break;
      }
      case "guardVerdict": {
        const { guard, outcome, reason } = kind.value;
        if (outcome === GuardOutcome.ALLOWED) break;
        note(`Guard ${guard}: ${words(GuardOutcome[outcome])}`, reason);
        break;
      }
      case "backendEvent":
        add({ type: "cli", event: kind.value });
        break;
      case "turnFinished":
        if (kind.value.result) add({ type: "end", result: kind.value.result });
        break;
    }
  }
  return entries;
}

/** Such as `Denied by ana: too much`. */
export function verdict(decision: ApprovalDecided): string {
  if (decision.timedOut) return "Denied, since nobody decided in time";
  const who = decision.principal || decision.actor;
  const how = !decision.allow ? "Denied" : decision.edited ? "Edited and allowed" : "Allowed";
  return `${how}${who && ` by ${who}`}${decision.reason && `: ${decision.reason}`}`;
}
