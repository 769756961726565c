import type { DescMethodUnary, MessageInitShape, MessageShape } from "@bufbuild/protobuf";
import { timestampFromDate } from "@bufbuild/protobuf/wkt";
import type { Client as Stub } from "@connectrpc/connect";
import type { CallOptions, Connection } from "./connection.js";
import { Claims } from "./duties.js";
import { TurnkeepError } from "./errors.js";
import { type FeedRequest, readingFeed } from "./feed.js";
import {
  type AgentResult,
  AgentRuntimeService,
  AgentService,
  type Event,
  type ListTurnsRequestSchema,
  ScheduleService,
  type StartResponse,
  ToolWorkerService,
  type TurnSummary,
  type WatchFeedResponse,
} from "./gen/v1.js";
import { watching } from "./rejoin.js";
import {
  plan,
  type RetryOptions,
  type StartOptions,
  type StreamOptions,
  type TurnOptions,
} from "./request.js";
import { runRetry } from "./retry-turn.js";
import { runTurn, Turn } from "./turn.js";

type Methods = typeof AgentRuntimeService.method &
  typeof AgentService.method &
  typeof ScheduleService.method &
  typeof ToolWorkerService.method;
type Unary = {
  [Name in keyof Methods]: Methods[Name] extends { methodKind: "unary" } ? Name : never;
}[keyof Methods];

const METHODS: Methods = {
  ...AgentRuntimeService.method,
  ...AgentService.method,
  ...ScheduleService.method,
  ...ToolWorkerService.method,
};

export interface WatchOptions {
  afterSequence?: bigint;
  follow?: boolean;
  skipDeltas?: boolean;
  signal?: AbortSignal;
}

/** What a client does, in Node and in a browser alike. */
export abstract class SharedClient implements AsyncDisposable {
  protected readonly connection: Connection;
  readonly #claims = new Claims();

  constructor(connection: Connection) {
    this.connection = connection;
  }

  /** The generated stub on this connection, with no token and no retries. */
  get stub(): Stub<typeof AgentRuntimeService> {
    return this.connection.stub;
  }

  /**
   * Runs a turn to its end, with its tools and approvals. Throws `TurnFailedError` if it fails.
   * If it asks a `question`, or waits for something that was not passed here, it is returned with
   * `done` false. So is one that is queued behind a turn that needs a person, with `blockedByTurnId`.
   */
  async run(task: string, options: TurnOptions = {}): Promise<AgentResult> {
    return runTurn(this.connection, plan(task, options), this.#claims);
  }

  /** A turn to iterate over. It starts, and its tools run, as it is read. */
  stream(task: string, { abortOnCancel, ...options }: StreamOptions = {}): Turn {
    return new Turn(this.connection, plan(task, options), this.#claims, { abortOnCancel });
  }

  /** Stores a turn, to run now or at `startTime`, and does not wait for it. */
  async start(task: string, { startTime, ...options }: StartOptions = {}): Promise<StartResponse> {
    const { fields, tools, approve, signal } = plan(task, options);
    if (approve || [...tools.values()].some(({ spec }) => !spec.queue)) {
      throw new TypeError("start waits for nothing, so it takes only workers' tools");
    }
    const request = { ...fields, startTime: startTime && timestampFromDate(startTime) };
    return this.call("start", request, { signal });
  }

  /** Ends that turn, or withdraws it if it has not begun. False if it had already ended. */
  async interrupt(sessionId: string, turnId: string, reason = ""): Promise<boolean> {
    return (await this.call("interrupt", { sessionId, turnId, reason })).interrupted;
  }

  /** As `run`, but goes on from a failed or interrupted turn. */
  retry(sessionId: string, options: RetryOptions = {}): Promise<AgentResult> {
    return runRetry(this.connection, sessionId, options, this.#claims);
  }

  /** Every turn that passes the filters, newest first. */
  async *turns(
    filters: MessageInitShape<typeof ListTurnsRequestSchema> = {},
    options?: CallOptions,
  ): AsyncGenerator<TurnSummary, void> {
    let { pageToken = "" } = filters;
    do {
      const page = await this.call("listTurns", { ...filters, pageToken }, options);
      if (page.incomplete) {
        throw new TurnkeepError(
          "the server is still indexing an older release's turns; ask again soon",
        );
      }
      yield* page.turns;
      pageToken = page.nextPageToken;
    } while (pageToken);
  }

  /** A session's events, as `Watch` gives them, across any dropped connection. */
  watch(sessionId: string, { signal, ...fields }: WatchOptions = {}): AsyncGenerator<Event, void> {
    return watching(this.connection, { ...fields, sessionId }, signal);
  }

  /** The responses of `WatchFeed`, across any dropped connection. Some have only a cursor. */
  feed(
    request: FeedRequest = {},
    { signal }: Pick<CallOptions, "signal"> = {},
  ): AsyncGenerator<WatchFeedResponse, void> {
    return readingFeed(this.connection, request, signal);
  }

  /** Any unary RPC, with the token, a `requestId`, retries and typed errors. */
  call<Name extends Unary>(
    name: Name,
    request: MessageInitShape<Methods[Name]["input"]>,
    options?: CallOptions,
  ): Promise<MessageShape<Methods[Name]["output"]>> {
    const method = METHODS[name] as DescMethodUnary<
      Methods[Name]["input"],
      Methods[Name]["output"]
    >;
    return this.connection.call(method, request, options);
  }

  /** An attachment, or a field that was too large to show. */
  readBlob(sessionId: string, blobId: string, options?: CallOptions): Promise<Uint8Array> {
    return this.connection.readBlob(sessionId, blobId, options);
  }

  /** Ends its streams and workers, aborts its tools' signals, and waits for those tools. */
  close(): Promise<void> {
    return this.connection.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
