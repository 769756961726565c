import { stringify } from "lossless-json";
import type { Connection } from "./connection.js";
import { CallError } from "./errors.js";
import {
  type AgentResult,
  AgentRuntimeService,
  AgentState,
  ErrorReason,
  type Event,
  type Session,
  type ToolCall,
} from "./gen/v1.js";
import type { Plan } from "./request.js";
import { Scope } from "./scope.js";
import { absent, answer, type Tool } from "./tool.js";

/** The model is told a denial's `reason`. With `allow`, `arguments` replace the model's. */
export interface Decision {
  allow: boolean;
  reason?: string;
  arguments?: Record<string, unknown>;
  /** Recorded as who decided. */
  actor?: string;
}

/** `signal` aborts if the answer is no longer wanted. */
export type Approver = (
  call: ToolCall,
  signal: AbortSignal,
) => boolean | Decision | Promise<boolean | Decision>;

const { status, submitToolResult, confirmToolCall } = AgentRuntimeService.method;
const REMEMBERED_CALLS = 16_384;
// Someone else, or a deadline, got there first. The stream tells what came of it.
const OVERTAKEN = [
  ErrorReason.TOOL_CALL_SETTLED,
  ErrorReason.TOOL_RESULT_CONFLICT,
  ErrorReason.DECISION_CONFLICT,
  ErrorReason.SESSION_STOPPED,
];

/** The calls that a client has begun, so that a second reader of a turn runs none again. */
export class Claims {
  readonly #ids = new Set<string>();

  take(id: string): boolean {
    if (this.#ids.has(id)) return false;
    this.#ids.add(id);
    if (this.#ids.size > REMEMBERED_CALLS) this.#ids.delete(this.#ids.values().next().value ?? "");
    return true;
  }
}

/** Whether the turn waits, and only for what this program cannot give. */
export function waitsForOthers(turn: Session | AgentResult, { tools, approve }: Plan): boolean {
  if (turn.pendingToolCalls.some((call) => tools.has(call.name) && !call.question)) return false;
  if (turn.pendingApprovals.length) return !approve;
  return turn.pendingToolCalls.length > 0 || turn.state === AgentState.PAUSED;
}

/** Whether that turn waits for an approval, an answer or a `Resume`. A result needs nobody. */
export function needsAPerson(session: Session | undefined, turnId: string): boolean {
  if (session?.turnId !== turnId) return false;
  const { state, pendingApprovals, pendingToolCalls } = withoutBackground(session);
  const asks = pendingToolCalls.some((call) => call.question);
  return asks || pendingApprovals.length > 0 || state === AgentState.PAUSED;
}

/** Background calls outlast their turn, and so its reader. */
function withoutBackground(session: Session): Session {
  return {
    ...session,
    pendingToolCalls: session.pendingToolCalls.filter((call) => !call.background),
    pendingApprovals: session.pendingApprovals.filter((call) => !call.background),
  };
}

/**
 * Runs a turn's tools and asks for its approvals. Events only prompt a look at `Status`, since a
 * replayed request may be long settled. A failure here aborts `scope`, and so ends the stream.
 */
export class Duties {
  readonly #connection: Connection;
  readonly #plan: Plan;
  readonly #claims: Claims;
  readonly #scope: Scope;
  readonly #untilOthersNeeded: boolean;
  readonly #asked = new Set<string>();
  readonly #underWay = new Map<string, Scope>();
  #lookedThrough = 0n;

  /** With `untilOthersNeeded`, it also looks when the turn may have come to wait for someone else. */
  constructor(
    connection: Connection,
    plan: Plan,
    claims: Claims,
    scope: Scope,
    untilOthersNeeded: boolean,
  ) {
    this.#untilOthersNeeded = untilOthersNeeded;
    this.#connection = connection;
    this.#plan = plan;
    this.#claims = claims;
    this.#scope = scope;
  }

  /** Aborts work that an interrupt, a deadline or someone else has made pointless. */
  withdraw({ kind }: Event): void {
    if (kind.case === "toolFinished") {
      this.#underWay.get(`run ${kind.value.result?.toolCallId}`)?.abort();
      this.#underWay.get(`ask ${kind.value.result?.toolCallId}`)?.abort();
    } else if (kind.case === "approvalDecided") {
      this.#underWay.get(`ask ${kind.value.call?.id}`)?.abort();
    }
  }

  shouldLook({ kind, sequence }: Event): boolean {
    const forOthersToo = this.#untilOthersNeeded;
    if (sequence <= this.#lookedThrough) return false;
    switch (kind.case) {
      case "userMessage": // A stream that starts at an answer has missed what came before.
        return Boolean(kind.value.toolCallId);
      case "toolRequested":
        return forOthersToo || Boolean(kind.value.call && this.#toolFor(kind.value.call));
      case "approvalRequested":
        return forOthersToo || this.#plan.approve !== undefined;
      case "stateChanged":
        return forOthersToo && kind.value.state !== AgentState.RUNNING;
      default:
        return forOthersToo && kind.case === "toolFinished";
    }
  }

  /** Begins whatever is pending. Returns the session, unless it has gone on to another turn. */
  async look({ sessionId, turnId }: Event): Promise<Session | undefined> {
    const { signal } = this.#scope;
    const { session } = await this.#connection.call(status, { sessionId }, { signal });
    this.#lookedThrough = session?.lastSequence ?? 0n;
    if (session?.turnId !== turnId || signal.aborted) return undefined;
    const { approve } = this.#plan;
    const turn = withoutBackground(session);
    for (const call of turn.pendingToolCalls) {
      const tool = this.#toolFor(call);
      if (!tool || !this.#claims.take(call.id)) continue;
      const running = this.#begin(`run ${call.id}`, (own) => this.#run(sessionId, call, tool, own));
      this.#connection.keep(running);
    }
    for (const call of turn.pendingApprovals) {
      if (!approve || this.#asked.has(call.id)) continue;
      this.#asked.add(call.id);
      void this.#begin(`ask ${call.id}`, (own) => this.#ask(sessionId, call, approve, own));
    }
    return turn;
  }

  /**
   * Undefined if the call is not this reader's. A stream whose options were merged declines a
   * call to a tool of an earlier turn, for which it would otherwise wait in vain.
   */
  #toolFor({ name, originSessionId, question }: ToolCall): Tool | undefined {
    if (question) return undefined;
    const declines = this.#plan.inheritsTools && !this.#untilOthersNeeded && !originSessionId;
    return this.#plan.tools.get(name) ?? (declines ? absent(name) : undefined);
  }

  async #begin(key: string, work: (signal: AbortSignal) => Promise<void>): Promise<void> {
    const own = new Scope(this.#scope.signal);
    this.#underWay.set(key, own);
    try {
      await work(own.signal);
    } catch (error) {
      const overtaken = error instanceof CallError && OVERTAKEN.includes(error.reason);
      if (!overtaken && !own.signal.aborted) this.#scope.abort(error);
    } finally {
      own.release();
      this.#underWay.delete(key);
    }
  }

  async #run(sessionId: string, call: ToolCall, tool: Tool, signal: AbortSignal): Promise<void> {
    await this.#connection.fill(sessionId, call, signal);
    const { contextJson, userId } = this.#plan.fields;
    const context = {
      callId: call.id,
      sessionId: call.originSessionId || sessionId,
      contextJson,
      userId,
      signal,
    };
    // With no signal: once the tool has run, its result is worth sending, even late.
    await answer(
      () => tool.invoke(call.argumentsJson, context),
      context,
      (result) => this.#connection.call(submitToolResult, { sessionId, results: [result] }),
    );
  }

  async #ask(
    sessionId: string,
    call: ToolCall,
    approve: Approver,
    signal: AbortSignal,
  ): Promise<void> {
    await this.#connection.fill(sessionId, call, signal);
    const given = await approve(call, signal);
    const decision: Decision = typeof given === "boolean" ? { allow: given } : given;
    // A truthy "no" must never allow a call.
    if (typeof decision?.allow !== "boolean") {
      throw new TypeError("approve must return a boolean or a Decision");
    }
    const { allow, reason, actor } = decision;
    const argumentsJson = stringify(decision.arguments);
    const request = { sessionId, toolCallId: call.id, allow, reason, actor, argumentsJson };
    await this.#connection.call(confirmToolCall, request, { signal });
  }
}
