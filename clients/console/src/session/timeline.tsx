import { useMemo, useState } from "preact/hooks";
import type { Event } from "turnkeep-client/v1";
import { dotted, duration, spent } from "../parts/format.js";
import { type TurnSpans, turnsOf } from "./spans.js";

const TURNS_AT_ONCE = 10;
const SPANS_AT_ONCE = 30;

export function Timeline({ events }: { events?: Event[] }) {
  const turns = useMemo(() => turnsOf(events ?? []).reverse(), [events]);
  const [most, setMost] = useState(TURNS_AT_ONCE);
  return (
    <div class="stack timeline">
      <div class="row">
        <h2 class="grow">Timeline</h2>
        {["model", "tool", "wait"].map((kind) => (
          <span key={kind} class="muted key">
            <i class={kind} /> {kind}
          </span>
        ))}
      </div>
      {!turns.length && <p class="muted">No turn has begun.</p>}
      {turns.slice(0, most).map((turn) => (
        <Turn key={turn.turnId} turn={turn} />
      ))}
      {turns.length > most && (
        <button type="button" class="more" onClick={() => setMost(most + TURNS_AT_ONCE)}>
          Show earlier turns
        </button>
      )}
    </div>
  );
}

function Turn({ turn }: { turn: TurnSpans }) {
  const [most, setMost] = useState(SPANS_AT_ONCE);
  const end = turn.end ?? Math.max(Date.now(), turn.spans.at(-1)?.start ?? 0);
  const share = (millis: number) => `${(100 * millis) / Math.max(1, end - turn.start)}%`;
  return (
    <div class="turn">
      <strong class="clipped">{turn.title || "A turn"}</strong>
      <span>{dotted(duration(end - turn.start), spent(turn.usage))}</span>
      {turn.spans.slice(0, most).map((span, index) => {
        const taken = (span.end ?? end) - span.start;
        const time = span.isUntimed ? "" : duration(taken) + (span.end ? "" : " so far");
        return (
          <div key={index}>
            <div class="span-text muted">
              <span class="clipped">{span.name}</span>
              <span>{dotted(time, spent(span.usage))}</span>
            </div>
            <div class="track">
              <i
                class={span.kind}
                style={{ marginLeft: share(span.start - turn.start), width: share(taken) }}
              />
            </div>
          </div>
        );
      })}
      {turn.spans.length > most && (
        <button type="button" class="more" onClick={() => setMost(most * 4)}>
          Show more steps
        </button>
      )}
    </div>
  );
}
