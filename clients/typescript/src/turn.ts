import { create } from "@bufbuild/protobuf";
import { Code, type CallOptions as StubOptions } from "@connectrpc/connect";
import type { CallOptions, Connection } from "./connection.js";
import { type Claims, Duties, needsAPerson, waitsForOthers } from "./duties.js";
import { CallError, closed, DraftDiscardedError, unlessFailed } from "./errors.js";
import {
  type AgentResult,
  AgentRuntimeService,
  type Event,
  RunStreamRequestSchema,
} from "./gen/v1.js";
import { Position } from "./position.js";
import { type Responses, rejoining, watching } from "./rejoin.js";
import type { Plan } from "./request.js";
import { Scope } from "./scope.js";
import { type TextOptions, Transcript } from "./transcript.js";

const { run, start, status, wait, interrupt } = AgentRuntimeService.method;

interface Reading {
  abortOnCancel?: boolean;
  /** For `run`: no deltas, and an end as soon as only someone else can move the turn on. */
  untilOthersNeeded?: boolean;
}

/** A streamed turn. It starts, and its tools run, as it is read. Leaving a loop closes it. */
export class Turn implements AsyncIterable<Event>, AsyncDisposable {
  readonly #connection: Connection;
  readonly #plan: Plan;
  readonly #position: Position;
  readonly #events: AsyncGenerator<Event, void>;
  readonly #transcript = new Transcript();
  #scope: Scope | undefined;

  constructor(connection: Connection, plan: Plan, claims: Claims, reading: Reading) {
    this.#connection = connection;
    this.#plan = plan;
    const { abortOnCancel, untilOthersNeeded = false } = reading;
    const request = create(RunStreamRequestSchema, {
      ...plan.fields,
      abortOnCancel,
      skipDeltas: untilOthersNeeded,
      batchEvents: true,
    });
    this.#position = new Position(request, true);
    const open = (options: StubOptions) => connection.stub.runStream(request, options);
    this.#events = this.#serve(open, claims, untilOthersNeeded);
  }

  /** Empty until the first event. */
  get sessionId(): string {
    return this.#position.sessionId;
  }

  /** Empty until the first event. */
  get turnId(): string {
    return this.#position.turnId;
  }

  /** Each event through `turnFinished`. Heartbeats and unknown kinds are left out. */
  [Symbol.asyncIterator](): AsyncIterator<Event> {
    return this.#events;
  }

  /**
   * The text of the replies, piece by piece, with a blank line between two. Throws
   * `TurnFailedError` if the turn fails, and `DraftDiscardedError` rather than join two drafts.
   */
  async *text(options: TextOptions = {}): AsyncGenerator<string, void> {
    if (this.#transcript.diverged) throw new DraftDiscardedError();
    try {
      // Not `for await`, which would close the stream that `result` reads after a divergence.
      for (let next = await this.#events.next(); !next.done; next = await this.#events.next()) {
        const text = this.#transcript.advance(next.value, options);
        if (text) yield text;
      }
    } finally {
      if (!this.#transcript.diverged) await this.#events.return();
    }
  }

  /** Reads the turn to its end, or to a question. Throws `TurnFailedError` if it fails. */
  async result(): Promise<AgentResult> {
    for await (const _ of this.#events);
    if (!this.#position.finished) throw closed("turn's stream");
    const { sessionId, turnId } = this;
    const { signal } = this.#plan;
    const { result } = await this.#connection.call(wait, { sessionId, turnId }, { signal });
    return whole(this.#connection, present(result), signal);
  }

  /** Ends exactly this turn. False if it had already ended. */
  async interrupt(reason = "", options?: CallOptions): Promise<boolean> {
    const connection = this.#connection;
    // A repeat of the request names its turn, even before the stream's first event has come.
    const { sessionId, turnId } = this.turnId
      ? this
      : await connection.call(start, this.#plan.fields, options);
    return (await connection.call(interrupt, { sessionId, turnId, reason }, options)).interrupted;
  }

  /** Stops reading, and aborts the signals of its tools and approvals. The turn goes on. */
  async close(): Promise<void> {
    this.#scope?.abort(CLOSED);
    await this.#events.return();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async *#serve(
    open: (options: StubOptions) => Responses,
    claims: Claims,
    untilOthersNeeded: boolean,
  ): AsyncGenerator<Event, void> {
    const scope = new Scope(this.#plan.signal, this.#connection.closing);
    this.#scope = scope;
    const duties = new Duties(this.#connection, this.#plan, claims, scope, untilOthersNeeded);
    try {
      for await (const event of rejoining(this.#connection, open, this.#position, scope)) {
        duties.withdraw(event);
        yield event;
        if (!duties.shouldLook(event)) continue;
        const session = await duties.look(event);
        if (untilOthersNeeded && session && waitsForOthers(session, this.#plan)) return;
      }
    } catch (error) {
      if (error !== CLOSED) throw error;
    }
  }
}

export async function runTurn(
  connection: Connection,
  plan: Plan,
  claims: Claims,
): Promise<AgentResult> {
  const { signal } = plan;
  let result = await runPastToolsAhead(connection, plan);
  while (!result.done && !result.blockedByTurnId && !waitsForOthers(result, plan)) {
    for await (const _ of new Turn(connection, plan, claims, { untilOthersNeeded: true }));
    const { sessionId, turnId } = result;
    result = present((await connection.call(wait, { sessionId, turnId }, { signal })).result);
  }
  return whole(connection, result, signal);
}

/** Repeats `Run` at each new event, while the turn ahead waits only for a tool's result. */
async function runPastToolsAhead(connection: Connection, plan: Plan): Promise<AgentResult> {
  const { signal } = plan;
  for (;;) {
    const result = present((await connection.call(run, plan.fields, { signal })).result);
    const { sessionId, blockedByTurnId, lastSequence } = result;
    if (!blockedByTurnId) return result;
    const { session } = await connection.call(status, { sessionId }, { signal });
    if (needsAPerson(session, blockedByTurnId)) return result;
    const news = watching(connection, { sessionId, afterSequence: lastSequence }, signal);
    await news.next();
    await news.return();
  }
}

const CLOSED = closed("turn's stream");

export function present(result: AgentResult | undefined): AgentResult {
  if (!result) throw new CallError("the server's response has no result", Code.Internal);
  return result;
}

export async function whole(
  connection: Connection,
  result: AgentResult,
  signal?: AbortSignal,
): Promise<AgentResult> {
  await connection.fill(result.sessionId, result, signal);
  return unlessFailed(result);
}
