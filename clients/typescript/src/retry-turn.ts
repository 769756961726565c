import { create } from "@bufbuild/protobuf";
import type { Connection } from "./connection.js";
import { type Claims, Duties, waitsForOthers } from "./duties.js";
import {
  type AgentResult,
  AgentRuntimeService,
  type Event,
  EventSchema,
  RetryTurnRequestSchema,
} from "./gen/v1.js";
import { watching } from "./rejoin.js";
import { type Plan, plan as planOf, type RetryOptions } from "./request.js";
import { Scope } from "./scope.js";
import { present, whole } from "./turn.js";

const { retryTurn, wait } = AgentRuntimeService.method;

export async function runRetry(
  connection: Connection,
  sessionId: string,
  { turnId: retried, ...options }: RetryOptions,
  claims: Claims,
): Promise<AgentResult> {
  const plan = planOf("", { ...options, sessionId });
  const { signal } = plan;
  for (const [name, value] of Object.entries(options)) {
    const isUnused = name in plan.fields && !(name in RetryTurnRequestSchema.field);
    if (isUnused && name !== "contextJson" && value !== undefined) {
      throw new TypeError(`a retry takes no ${name}: it goes on with what the turn had`);
    }
  }
  const request = { ...plan.fields, turnId: retried };
  const { turnId } = await connection.call(retryTurn, request, { signal });
  for (;;) {
    const result = present((await connection.call(wait, { sessionId, turnId }, { signal })).result);
    if (result.done || waitsForOthers(result, plan)) return whole(connection, result, signal);
    await serve(connection, plan, claims, result);
  }
}

/** Does this program's part, until the turn ends or waits only for someone else. */
async function serve(connection: Connection, plan: Plan, claims: Claims, turn: AgentResult) {
  const scope = new Scope(plan.signal, connection.closing);
  const duties = new Duties(connection, plan, claims, scope, true);
  try {
    for await (const event of eventsFrom(connection, turn, scope.signal)) {
      duties.withdraw(event);
      const session = duties.shouldLook(event) && (await duties.look(event));
      if (session && waitsForOthers(session, plan)) return;
    }
  } finally {
    scope.abort();
  }
}

/** The rest of a turn that no stream of ours started, from where `Wait` found it. */
async function* eventsFrom(
  connection: Connection,
  { sessionId, turnId, state, lastSequence }: AgentResult,
  signal: AbortSignal,
): AsyncGenerator<Event, void> {
  // This stands in for the turn's events so far.
  const kind = { case: "stateChanged", value: { state } } as const;
  yield create(EventSchema, { sessionId, turnId, sequence: lastSequence, kind });
  const rest = { sessionId, afterSequence: lastSequence, skipDeltas: true };
  for await (const event of watching(connection, rest, signal)) {
    if (event.turnId !== turnId) continue;
    if (event.kind.case === "turnFinished") return;
    yield event;
  }
}
