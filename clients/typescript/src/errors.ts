import { fromBinary } from "@bufbuild/protobuf";
import { BinaryReader, WireType } from "@bufbuild/protobuf/wire";
import { DurationSchema, durationMs } from "@bufbuild/protobuf/wkt";
import { Code, type ConnectError } from "@connectrpc/connect";
import { textOf } from "./bytes.js";
import { type AgentResult, AgentState, ErrorReason, ErrorReasonSchema } from "./gen/v1.js";

/** Any failure of the client's. */
export class TurnkeepError extends Error {
  override name = "TurnkeepError";
  /** Unspecified if the server gave none. */
  reason: ErrorReason = ErrorReason.UNSPECIFIED;
}

/** A call was refused or did not complete. With `Code.Unavailable`, an admitted turn goes on. */
export class CallError extends TurnkeepError {
  override name = "CallError";
  readonly code: Code;
  /** The request's field at fault, if the server named one. */
  field = "";
  retryAfterMs?: number;

  constructor(message: string, code: Code, options?: ErrorOptions) {
    super(message, options);
    this.code = code;
  }
}

/** The turn ended as failed. Its session takes new messages. */
export class TurnFailedError extends TurnkeepError {
  override name = "TurnFailedError";
  readonly result: AgentResult;
  readonly retryable: boolean;

  constructor(result: AgentResult) {
    super(result.error?.message);
    this.result = result;
    this.reason = result.error?.reason ?? ErrorReason.UNSPECIFIED;
    this.retryable = result.error?.retryable ?? false;
  }
}

/** `text` gave part of a reply that was then written differently. The turn goes on. */
export class DraftDiscardedError extends TurnkeepError {
  override name = "DraftDiscardedError";

  constructor() {
    super(
      "the text so far ends with a draft that the model has replaced. The turn goes on: " +
        "call result() for its answer, or pass onDiscard to text() to take drafts back",
    );
  }
}

export function unlessFailed(result: AgentResult): AgentResult {
  if (result.state === AgentState.FAILED) throw new TurnFailedError(result);
  return result;
}

export function closed(what: string): CallError {
  return new CallError(`the ${what} is closed`, Code.Canceled);
}

export function fromStatus(failure: ConnectError, code = failure.code): CallError {
  const error = new CallError(failure.rawMessage || Code[code], code, { cause: failure });
  for (const detail of failure.details) {
    if (!("type" in detail)) continue;
    const first = field(detail.value, 1);
    if (detail.type === "google.rpc.ErrorInfo" && textOf(field(detail.value, 2)) === "turnkeep") {
      error.reason =
        ErrorReasonSchema.values.find(({ name }) => name === textOf(first))?.number ?? 0;
    } else if (detail.type === "google.rpc.BadRequest") {
      error.field = textOf(field(first, 1));
    } else if (detail.type === "google.rpc.RetryInfo") {
      error.retryAfterMs = durationMs(fromBinary(DurationSchema, first));
    }
  }
  return error;
}

/** The first string or message with that number. Four of these spare us google.rpc's stubs. */
function field(message: Uint8Array, wanted: number): Uint8Array {
  const reader = new BinaryReader(message);
  while (reader.pos < reader.len) {
    const [number, type] = reader.tag();
    if (number === wanted && type === WireType.LengthDelimited) return reader.bytes();
    reader.skip(type, number);
  }
  return new Uint8Array();
}
