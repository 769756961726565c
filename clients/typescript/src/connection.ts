import type {
  DescMessage,
  DescMethodUnary,
  Message,
  MessageInitShape,
  MessageShape,
} from "@bufbuild/protobuf";
import { type Client, createClient, type Interceptor, type Transport } from "@connectrpc/connect";
import { context, propagation } from "@opentelemetry/api";
import { largeFields } from "./blobs.js";
import { joined, randomId, textOf } from "./bytes.js";
import { closed } from "./errors.js";
import { AgentRuntimeService } from "./gen/v1.js";
import { type Contact, Retries } from "./retries.js";
import { Scope, sleep } from "./scope.js";
import { Token } from "./token.js";

export interface SharedOptions {
  /** Sent as `authorization: Bearer …`. A function is asked again when its token expires. */
  token?: string | (() => string | Promise<string>);
  /** How long one call or stream waits for a server that has gone away. A minute by default. */
  retryForMs?: number;
  interceptors?: Interceptor[];
  /** Replaces the address, and the options for reaching it. It stays yours to close. */
  transport?: Transport;
}

/** A transport that the client has made, and so closes. */
export interface Link {
  transport: Transport;
  close?(): void;
}

export interface CallOptions {
  signal?: AbortSignal;
  /** For the call and all its retries. */
  timeoutMs?: number;
}

/** What a client's calls share: the transport, the headers, and the work that `close` awaits. */
export class Connection implements Contact {
  readonly transport: Transport;
  readonly stub: Client<typeof AgentRuntimeService>;
  readonly retryForMs: number;
  reached = false;
  readonly #token: Token;
  readonly #link: Link;
  readonly #work = new Set<Promise<unknown>>();
  // In between the two, tools that are finishing can still send their results.
  readonly #closing = new Scope();
  readonly #closed = new Scope();

  constructor(options: SharedOptions, open: () => Link) {
    this.#token = new Token(options.token);
    this.retryForMs = options.retryForMs ?? 60_000;
    if (options.transport && options.interceptors) {
      throw new TypeError("give the interceptors to your own transport");
    }
    this.#link = options.transport ? { transport: options.transport } : open();
    this.transport = this.#link.transport;
    this.stub = createClient(AgentRuntimeService, this.transport);
  }

  get closing(): AbortSignal {
    return this.#closing.signal;
  }

  forgetToken(): boolean {
    return this.#token.forget();
  }

  async headers(signal: AbortSignal): Promise<Record<string, string>> {
    const trace: Record<string, string> = {};
    propagation.inject(context.active(), trace);
    const { traceparent, tracestate } = trace;
    const token = await this.#token.get(signal);
    return {
      ...(token && { authorization: `Bearer ${token}` }),
      ...(traceparent && { traceparent }),
      ...(tracestate && { tracestate }),
    };
  }

  call<I extends DescMessage, O extends DescMessage>(
    method: DescMethodUnary<I, O>,
    request: MessageInitShape<I>,
    options: CallOptions = {},
  ): Promise<MessageShape<O>> {
    const lacksId = "requestId" in method.input.field && !Reflect.get(request, "requestId");
    const sent = lacksId ? { ...request, requestId: randomId() } : request;
    return this.#retrying(options, async (signal, timeoutMs) => {
      const headers = await this.headers(signal);
      return (await this.transport.unary(method, signal, timeoutMs, headers, sent)).message;
    });
  }

  readBlob(sessionId: string, blobId: string, options: CallOptions = {}): Promise<Uint8Array> {
    return this.#retrying(options, async (signal, timeoutMs) => {
      const pieces: Uint8Array[] = [];
      const call = { signal, timeoutMs, headers: await this.headers(signal) };
      for await (const { data } of this.stub.readBlob({ sessionId, blobId }, call))
        pieces.push(data);
      return joined(pieces);
    });
  }

  /** Replaces each preview in the message with the whole text. */
  async fill(sessionId: string, message: Message, signal?: AbortSignal): Promise<void> {
    for (const [blobId, fillers] of largeFields(message)) {
      const text = textOf(await this.readBlob(sessionId, blobId, { signal }));
      for (const fill of fillers) fill(text);
    }
  }

  /** Makes `close` wait for the promise. */
  keep<T>(work: Promise<T>): Promise<T> {
    const forget = () => this.#work.delete(work);
    this.#work.add(work);
    work.then(forget, forget);
    return work;
  }

  async close(): Promise<void> {
    this.#closing.abort(closed("client"));
    await Promise.allSettled(this.#work);
    this.#closed.abort(closed("client"));
    this.#link.close?.();
  }

  async #retrying<T>(
    options: CallOptions,
    attempt: (signal: AbortSignal, timeoutMs?: number) => Promise<T>,
  ): Promise<T> {
    const retries = new Retries(this, options.timeoutMs);
    const scope = new Scope(options.signal, this.#closed.signal);
    try {
      for (;;) {
        scope.signal.throwIfAborted();
        try {
          const value = await attempt(scope.signal, retries.timeLeftMs);
          retries.progressed();
          return value;
        } catch (failure) {
          scope.signal.throwIfAborted();
          await sleep(retries.delayAfter(failure), scope.signal, this.closing);
          this.closing.throwIfAborted();
        }
      }
    } finally {
      scope.release();
    }
  }
}
