import { create } from "@bufbuild/protobuf";
import { textOf, utf8 } from "./bytes.js";
import {
  type AssistantMessage,
  type Delta,
  DeltaChannel,
  DeltaSchema,
  type Event,
  EventSchema,
  type ToolCallDelta,
} from "./gen/v1.js";

/** How far a reader has come: its cursor in the log, and its offsets in the open drafts. */
export class Position {
  sessionId = "";
  turnId = "";
  /** Whether the stream has had its last event. */
  finished = false;
  /** Its `afterSequence` moves on, so sending it again rejoins. */
  readonly #request: { afterSequence: bigint; skipDeltas: boolean };
  readonly #endsWithTurn: boolean;
  /** By message, and then by channel or call. */
  readonly #offsets = new Map<string, Map<string, number>>();

  constructor(request: { afterSequence: bigint; skipDeltas: boolean }, endsWithTurn: boolean) {
    this.#request = request;
    this.#endsWithTurn = endsWithTurn;
  }

  /** The events to hand over for this one. Over a message, deltas add up to its text. */
  advance(event: Event): Event[] {
    const { kind } = event;
    this.sessionId = event.sessionId || this.sessionId;
    this.turnId = event.turnId || this.turnId;
    if (kind.case === "delta" || kind.case === "toolCallDelta") {
      return this.#trim(kind.value) ? [event] : [];
    }
    if (event.sequence > this.#request.afterSequence) this.#request.afterSequence = event.sequence;
    if (kind.case === undefined || kind.case === "heartbeat") return [];
    const wanted = kind.case === "assistantMessage" && !this.#request.skipDeltas;
    const missed = wanted ? this.#missed(event, kind.value) : [];
    if (kind.case === "assistantMessage" || kind.case === "draftDiscarded") {
      this.#offsets.delete(kind.value.messageId);
    }
    if (kind.case === "turnFinished") this.finished = this.#endsWithTurn;
    return [...missed, event];
  }

  /** Cuts what was handed over before a rejoin. False if nothing is left. */
  #trim(delta: Delta | ToolCallDelta): boolean {
    const offsets = this.#offsets.get(delta.messageId) ?? new Map<string, number>();
    this.#offsets.set(delta.messageId, offsets);
    const isCall = "arguments" in delta;
    const part = isCall ? `call ${delta.index}` : `channel ${delta.channel}`;
    const text = isCall ? delta.arguments : delta.text;
    const seen = offsets.get(part) ?? 0;
    const start = Number(delta.offset);
    const bytes = utf8(text);
    const end = start + bytes.length;
    const opensCall = isCall && !offsets.has(part); // That is news even with no arguments yet.
    if (end <= seen && !opensCall) return false;
    if (start < seen) {
      const unseen = textOf(bytes.subarray(seen - start));
      if (isCall) delta.arguments = unseen;
      else delta.text = unseen;
      delta.offset = BigInt(seen);
    }
    offsets.set(part, end);
    return true;
  }

  #missed(
    { sessionId, turnId, time }: Event,
    { messageId, reasoning, text }: AssistantMessage,
  ): Event[] {
    return [
      create(DeltaSchema, { messageId, channel: DeltaChannel.REASONING, text: reasoning }),
      create(DeltaSchema, { messageId, channel: DeltaChannel.TEXT, text }),
    ]
      .filter((delta) => this.#trim(delta))
      .map((value) =>
        create(EventSchema, { sessionId, turnId, time, kind: { case: "delta", value } }),
      );
  }
}
