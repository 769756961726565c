import { randomUUID } from "node:crypto";
import { durationMs } from "@bufbuild/protobuf/wkt";
import { Code } from "@connectrpc/connect";
import { context, propagation } from "@opentelemetry/api";
import type { Connection } from "./connection.js";
import { CallError } from "./errors.js";
import { type PollToolCallResponse, type ToolCall, ToolWorkerService } from "./gen/v1.js";
import { isTransient } from "./retries.js";
import { Scope, sleep } from "./scope.js";
import { absent, answer, byName, type Tool } from "./tool.js";

const { pollToolCall, heartbeatToolCall, respondToolCall } = ToolWorkerService.method;
// The token is stale, the session is gone, or another result is stored.
const WITHDRAWN = [Code.FailedPrecondition, Code.NotFound, Code.AlreadyExists];

export interface WorkOptions {
  /** How many calls run at a time. 16 by default. */
  concurrency?: number;
  /** Names this worker for `sticky` tools. Random by default. */
  workerId?: string;
  /** Takes no more calls, and resolves once those that it took are answered. */
  signal?: AbortSignal;
}

export async function work(
  connection: Connection,
  queue: string,
  tools: readonly Tool[],
  options: WorkOptions,
): Promise<void> {
  const { concurrency = 16, workerId = randomUUID() } = options;
  if (!Number.isInteger(concurrency) || concurrency < 1) {
    throw new RangeError("concurrency must be a whole number above 0");
  }
  const named = byName(tools);
  const running = new Set<Promise<void>>();
  const polling = new Scope(options.signal, connection.closing);
  const { signal } = polling;
  let makeRoom = () => {};
  try {
    while (!signal.aborted) {
      const taken = await outlast(connection, signal, () =>
        connection.call(pollToolCall, { queue, workerId }, { signal }),
      );
      const { call } = taken;
      if (!call) continue;
      const trace = propagation.extract(context.active(), taken.traceContext);
      const job = context
        .with(trace, () =>
          serve(connection, taken, call, named.get(call.name) ?? absent(call.name), signal),
        )
        .finally(() => {
          running.delete(job);
          makeRoom();
        });
      running.add(connection.keep(job));
      // Not `Promise.race`, which would add a callback to a slow call for each quick one.
      if (running.size >= concurrency) {
        await new Promise<void>((resolve) => {
          makeRoom = resolve;
        });
      }
    }
  } catch (error) {
    if (!signal.aborted) throw error;
  } finally {
    polling.abort();
    await Promise.all(running);
  }
}

/** Repeats a call through any outage of a server that was once reached, until `stop` aborts. */
async function outlast<T>(
  connection: Connection,
  stop: AbortSignal,
  attempt: () => Promise<T>,
): Promise<T> {
  for (;;) {
    try {
      return await attempt();
    } catch (error) {
      const outage = error instanceof CallError && isTransient(error) && connection.reached;
      if (!outage || stop.aborted) throw error;
      process.emitWarning(
        `the worker is still waiting for its server: ${error}`,
        "TurnkeepWarning",
      );
      await sleep(Math.max(1000, error.retryAfterMs ?? 0), stop);
    }
  }
}

async function serve(
  connection: Connection,
  taken: PollToolCallResponse,
  call: ToolCall,
  tool: Tool,
  stop: AbortSignal,
): Promise<void> {
  const { sessionId, contextJson, userId, token } = taken;
  const wanted = new Scope(connection.closing);
  const answered = new AbortController();
  const beating = beat(connection, taken, wanted, answered.signal);
  const about = { callId: call.id, sessionId, contextJson, userId, signal: wanted.signal };
  const run = () => tool.invoke(call.argumentsJson, about);
  try {
    if (call.argumentsBlobId) {
      const { signal } = wanted;
      await outlast(connection, stop, () => connection.fill(sessionId, call, signal));
      // Reading them may have taken long enough for the call to go to another worker.
      const ask = () => connection.call(heartbeatToolCall, { token }, { signal });
      if ((await outlast(connection, stop, ask)).cancelled) return;
    }
    await answer(run, about, (result) =>
      outlast(connection, stop, () => connection.call(respondToolCall, { token, result })),
    );
  } catch (error) {
    // One call's trouble never ends a worker: the server settles the call as unknown.
    if (!isWithdrawn(error) && error !== wanted.signal.reason) {
      process.emitWarning(`could not answer call ${call.id}: ${error}`, "TurnkeepWarning");
    }
  } finally {
    answered.abort();
    wanted.release();
    await beating;
  }
}

async function beat(
  connection: Connection,
  { token, heartbeatInterval }: PollToolCallResponse,
  wanted: Scope,
  signal: AbortSignal,
): Promise<void> {
  const timeoutMs = heartbeatInterval ? durationMs(heartbeatInterval) : 10_000;
  while (!signal.aborted) {
    await sleep(timeoutMs, signal);
    const withdrawn = await connection
      .call(heartbeatToolCall, { token }, { signal, timeoutMs })
      .then(({ cancelled }) => cancelled, isWithdrawn);
    if (withdrawn) return wanted.abort();
  }
}

function isWithdrawn(error: unknown): boolean {
  return error instanceof CallError && WITHDRAWN.includes(error.code);
}
