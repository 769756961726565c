import { useLayoutEffect, useMemo, useRef } from "preact/hooks";
import type { Session } from "turnkeep-client/v1";
import { Virtualizer } from "virtua";
import { Action, Copy } from "../parts/controls.js";
import { Dialog } from "../parts/dialogs.js";
import { indented } from "../parts/format.js";
import { Empty, Shown } from "../parts/layout.js";
import { Code } from "../parts/text.js";
import { call } from "../server/connection.js";
import { useLoaded } from "../server/loading.js";
import { setQuery, useQuery } from "../shell/route.js";
import { type Entry, entriesOf } from "./entries.js";
import { DraftView, EntryView } from "./entry.js";
import type { Log } from "./log.js";

const AT_END_PIXELS = 40;

/** Draws only the entries that are in view. It follows the end, unless its reader scrolls away. */
export function Conversation({ log, session }: { log: Log; session: Session }) {
  const { request } = useQuery();
  const { events, draft } = log;
  const entries = useMemo(() => entriesOf(events ?? []), [events]);
  const scroller = useRef<HTMLElement>(null);
  const reader = useRef({ isAtEnd: true, offset: 0, height: 0, first: events?.[0] }).current;
  const hasGrownBackwards = reader.first !== undefined && reader.first !== events?.[0];

  useLayoutEffect(() => {
    reader.first = events?.[0];
  });
  useLayoutEffect(() => {
    const outer = scroller.current as HTMLElement;
    const observer = new ResizeObserver(() => {
      if (reader.isAtEnd) outer.scrollTop = outer.scrollHeight;
      else reader.isAtEnd = outer.scrollHeight <= outer.clientHeight; // Then no scroll can say so.
    });
    for (const element of [outer, ...outer.children]) observer.observe(element);
    return () => observer.disconnect();
  }, [reader]);

  function onScroll() {
    const { scrollTop, scrollHeight, clientHeight } = scroller.current as HTMLElement;
    if (scrollHeight - scrollTop - clientHeight < AT_END_PIXELS) reader.isAtEnd = true;
    else if (scrollTop < reader.offset && scrollHeight === reader.height) reader.isAtEnd = false;
    Object.assign(reader, { offset: scrollTop, height: scrollHeight });
  }
  /** Opening a part makes the list longer, and must not scroll that part away. */
  function onClick({ target }: MouseEvent) {
    if ((target as HTMLElement).closest("summary, .more")) reader.isAtEnd = false;
  }

  return (
    <>
      {log.error && (
        <p class="notice bad" role="alert">
          The conversation is not being updated: {log.error}
        </p>
      )}
      {log.hasEarlier && (
        <Action class="earlier" run={() => log.loadEarlier()}>
          Load earlier events
        </Action>
      )}
      <section
        class="conversation"
        aria-label="Conversation"
        ref={scroller}
        // biome-ignore lint/a11y/noNoninteractiveTabindex: the arrow keys scroll it.
        tabIndex={0}
        onScroll={onScroll}
        onClickCapture={onClick}
      >
        <div>
          <Virtualizer
            scrollRef={scroller}
            data={entries}
            shift={hasGrownBackwards}
            bufferSize={800}
          >
            {(entry: Entry) => (
              <div key={entry.key} class="entry">
                <EntryView entry={entry} session={session} log={log} />
              </div>
            )}
          </Virtualizer>
          <div class="entry">{draft && <DraftView draft={draft} />}</div>
          {!events && !log.error && <p class="loading">Loading…</p>}
          {events && !entries.length && <Empty title="Nothing has been said yet" />}
        </div>
      </section>
      {request && <ModelRequest sessionId={session.sessionId} messageId={request} />}
    </>
  );
}

function ModelRequest(reply: { sessionId: string; messageId: string }) {
  const { sessionId, messageId } = reply;
  const loaded = useLoaded(messageId, (signal) =>
    call("getModelRequest", { sessionId, messageId }, { signal }),
  );
  return (
    <Dialog
      title="What the model was sent"
      isWide
      onClose={() => setQuery({ request: "" })}
      actions={loaded.data && <Copy text={loaded.data.bodyJson} />}
    >
      <Shown loaded={loaded}>
        {({ model, exact, inexactReason, bodyJson }) => (
          <>
            <p class={exact ? "muted" : "notice warn"}>
              {exact ? `Exactly what ${model} was sent.` : `It may differ: ${inexactReason}`}
            </p>
            <Code>{indented(bodyJson)}</Code>
          </>
        )}
      </Shown>
    </Dialog>
  );
}
