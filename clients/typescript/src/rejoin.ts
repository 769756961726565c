import { create, type MessageInitShape } from "@bufbuild/protobuf";
import { type CallOptions, Code } from "@connectrpc/connect";
import type { Connection } from "./connection.js";
import { CallError } from "./errors.js";
import { type Event, WatchRequestSchema } from "./gen/v1.js";
import { Position } from "./position.js";
import { Retries } from "./retries.js";
import { Scope, sleep } from "./scope.js";

/** What `RunStream` or `Watch` sends. */
export type Responses = AsyncIterable<{ event?: Event; events: Event[] }>;

/** A session's events, as `Watch` gives them, across any dropped connection. */
export async function* watching(
  connection: Connection,
  fields: MessageInitShape<typeof WatchRequestSchema>,
  signal?: AbortSignal,
): AsyncGenerator<Event, void> {
  const request = create(WatchRequestSchema, fields);
  request.batchEvents = true;
  const open = (options: CallOptions) => connection.stub.watch(request, options);
  const scope = new Scope(signal, connection.closing);
  yield* rejoining(connection, open, new Position(request, false), scope);
}

/** Reads a stream, opening it again whenever it is cut. It ends `scope` when it is done. */
export async function* rejoining(
  connection: Connection,
  open: (options: CallOptions) => Responses,
  position: Position,
  scope: Scope,
): AsyncGenerator<Event, void> {
  const retries = new Retries(connection);
  const { signal } = scope;
  try {
    for (;;) {
      signal.throwIfAborted();
      try {
        const headers = await connection.headers(signal);
        for await (const event of eventsIn(open({ signal, headers }))) {
          if (event.kind.case !== "delta" && event.kind.case !== "toolCallDelta") {
            retries.progressed();
            await connection.fill(event.sessionId, event, signal);
          }
          for (const fresh of position.advance(event)) {
            signal.throwIfAborted();
            retries.progressed();
            yield fresh;
          }
        }
        position.finished = true; // A turn's stream also ends at a question.
        return;
      } catch (failure) {
        if (position.finished) return;
        signal.throwIfAborted();
        await sleep(retries.delayAfter(failure), signal);
      }
    }
  } finally {
    scope.abort(ENDED); // Connect does not end a call when its iterator is dropped.
  }
}

async function* eventsIn(responses: Responses): AsyncGenerator<Event, void> {
  // An older server ignores `batchEvents`, and sends each event alone.
  for await (const { event, events } of responses) yield* event ? [event] : events;
}

export const ENDED = new CallError("the stream is no longer read", Code.Canceled);
