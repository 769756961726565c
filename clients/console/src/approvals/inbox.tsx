import { useRef } from "preact/hooks";
import type { Event, Session, ToolCall } from "turnkeep-client/v1";
import { dotted } from "../parts/format.js";
import { Empty, Facts, More, Page, Scroller, Shown, When } from "../parts/layout.js";
import { call } from "../server/connection.js";
import { changes } from "../server/live.js";
import { useLoaded, usePages } from "../server/loading.js";
import { useShared } from "../server/shared.js";
import { verdict } from "../session/entries.js";
import { agentOf, nameOf } from "../sessions/list.js";
import { link } from "../shell/route.js";
import { Approval } from "./approval.js";

interface Item {
  session: Session;
  toolCall: ToolCall;
  isWaiting: boolean;
}

const PAGE_SIZE = 20;
const MOST_SETTLED = 100;
const CONTEXT_EVENTS = 60;
const CONTEXT_CHARACTERS = 600;

/**
 * A settled call keeps its place, and new ones go at the end. Otherwise another call could slide
 * under the pointer just as its button is pressed.
 */
function withChanges(items: Map<string, Item>, sessions: Session[]): Item[] {
  for (const item of items.values()) item.isWaiting = false;
  for (const session of sessions) {
    for (const toolCall of session.pendingApprovals) {
      items.set(toolCall.id, { session, toolCall, isWaiting: true });
    }
  }
  const settled = [...items.values()].filter((item) => !item.isWaiting);
  for (const item of settled.slice(0, -MOST_SETTLED)) items.delete(item.toolCall.id);
  return [...items.values()];
}

export function Inbox() {
  const items = useRef(new Map<string, Item>()).current;
  const pages = usePages(
    "approvals",
    async (pageToken, signal) => {
      const filters = { hasPendingApprovals: true, pageSize: PAGE_SIZE, pageToken };
      const page = await call("listSessions", filters, { signal });
      return [page.sessions, page.nextPageToken];
    },
    useShared(changes),
  );
  return (
    <Page title="Approvals">
      <Scroller label="Calls" class="narrow">
        <Shown loaded={pages}>
          {(sessions) => (
            <>
              {withChanges(items, sessions).map((item) => (
                <Card key={item.toolCall.id} {...item} />
              ))}
              {!sessions.length && (
                <Empty title="Nothing waits for a decision">
                  A call appears here as soon as it needs approval.
                </Empty>
              )}
            </>
          )}
        </Shown>
        <More pages={pages} />
      </Scroller>
    </Page>
  );
}

function lastSaid(events: Event[], wanted: "userMessage" | "assistantMessage"): string {
  const { kind } = events.findLast((event) => event.kind.case === wanted) ?? {};
  const text = kind?.case === wanted ? kind.value.text : "";
  return text.length > CONTEXT_CHARACTERS ? `${text.slice(0, CONTEXT_CHARACTERS)}…` : text;
}

function Card({ session, toolCall, isWaiting }: Item) {
  const { sessionId, lastSequence } = session;
  const card = useRef<HTMLElement>(null);
  const height = useRef(0);
  const context = useLoaded(toolCall.id, (signal) => {
    const last = { sessionId, beforeSequence: lastSequence + 1n, pageSize: CONTEXT_EVENTS };
    return call("listEvents", last, { signal });
  });
  const events = context.data?.events ?? [];
  if (isWaiting) height.current = 0;
  else height.current ||= card.current?.offsetHeight ?? 0;
  return (
    <article
      ref={card}
      class={isWaiting ? "card stack" : "card stack settled"}
      style={{ minHeight: `${height.current}px` }}
      aria-label={`${toolCall.name} in ${nameOf(session)}`}
      tabIndex={-1}
      data-row
    >
      <div class="byline">
        <a href={link(["sessions", sessionId])}>{nameOf(session)}</a>
        <span class="grow">{dotted(agentOf(session), session.userId)}</span>
        <When time={session.stateTime} />
      </div>
      <Facts
        facts={{
          "User said": lastSaid(events, "userMessage"),
          "Agent said": lastSaid(events, "assistantMessage"),
        }}
      />
      {isWaiting ? (
        <Approval session={session} toolCall={toolCall} />
      ) : (
        <Outcome session={session} toolCall={toolCall} />
      )}
    </article>
  );
}

function Outcome({ session, toolCall }: Omit<Item, "isWaiting">) {
  const { data, error } = useLoaded(toolCall.id, async (signal) => {
    const since = { sessionId: session.sessionId, afterSequence: session.lastSequence };
    for (const { kind } of (await call("listEvents", since, { signal })).events) {
      if (kind.case === "approvalDecided" && kind.value.call?.id === toolCall.id) {
        return verdict(kind.value);
      }
      if (kind.case === "toolFinished" && kind.value.result?.toolCallId === toolCall.id) {
        return "Its turn ended before anyone decided";
      }
    }
    return "It is now further down the list";
  });
  return (
    <p role="status">
      <code>{toolCall.name}</code> <strong>{data ?? error}</strong>
    </p>
  );
}
