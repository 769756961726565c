import { create, type MessageInitShape } from "@bufbuild/protobuf";
import { Code } from "@connectrpc/connect";
import type { Connection } from "./connection.js";
import { CallError } from "./errors.js";
import { WatchFeedRequestSchema, type WatchFeedResponse } from "./gen/v1.js";
import { ENDED } from "./rejoin.js";
import { Retries } from "./retries.js";
import { Scope, sleep } from "./scope.js";

export type FeedRequest = MessageInitShape<typeof WatchFeedRequestSchema>;

/** The responses of `WatchFeed`, across any dropped connection. */
export async function* readingFeed(
  connection: Connection,
  fields: FeedRequest,
  stop?: AbortSignal,
): AsyncGenerator<WatchFeedResponse, void> {
  const request = { ...create(WatchFeedRequestSchema, fields) };
  const retries = new Retries(connection);
  const scope = new Scope(stop, connection.closing);
  const { signal } = scope;
  try {
    for (;;) {
      signal.throwIfAborted();
      try {
        const options = { signal, headers: await connection.headers(signal) };
        for await (const response of connection.stub.watchFeed(request, options)) {
          retries.progressed();
          request.cursor = response.cursor;
          const { event } = response;
          if (event) await connection.fill(event.sessionId, event, signal).catch(unlessReleased);
          signal.throwIfAborted();
          yield response;
        }
      } catch (failure) {
        signal.throwIfAborted();
        await sleep(retries.delayAfter(failure), signal);
      }
    }
  } finally {
    scope.abort(ENDED);
  }
}

/** A session that was released since its event was sent leaves the previews. */
function unlessReleased(failure: unknown): void {
  if (!(failure instanceof CallError && failure.code === Code.NotFound)) throw failure;
}
