import { randomUUID } from "node:crypto";
import type { ConnectionOptions } from "node:tls";
import type {
  DescMessage,
  DescMethodUnary,
  Message,
  MessageInitShape,
  MessageShape,
} from "@bufbuild/protobuf";
import { type Client, createClient, type Interceptor, type Transport } from "@connectrpc/connect";
import { createGrpcTransport, Http2SessionManager } from "@connectrpc/connect-node";
import { context, propagation } from "@opentelemetry/api";
import { largeFields } from "./blobs.js";
import { closed } from "./errors.js";
import { AgentRuntimeService } from "./gen/v1.js";
import { type Contact, Retries } from "./retries.js";
import { Scope, sleep } from "./scope.js";
import { openSocket } from "./socket.js";
import { Token } from "./token.js";

export interface ClientOptions {
  /** Sent as `authorization: Bearer …`. A function is asked again when its token expires. */
  token?: string | (() => string | Promise<string>);
  /** True for Node's own roots, or your `ca`, `cert` and `key`. */
  tls?: boolean | ConnectionOptions;
  /** The time between pings during a call. 30 seconds by default. */
  keepaliveMs?: number;
  /** How long one call or stream waits for a server that has gone away. A minute by default. */
  retryForMs?: number;
  interceptors?: Interceptor[];
  /** Replaces the address, `tls`, `keepaliveMs` and `interceptors`. It stays yours to close. */
  transport?: Transport;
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
  readonly #sessions: Http2SessionManager | undefined;
  readonly #work = new Set<Promise<unknown>>();
  // In between the two, tools that are finishing can still send their results.
  readonly #closing = new Scope();
  readonly #closed = new Scope();

  constructor(address: string, options: ClientOptions) {
    this.#token = new Token(options.token);
    this.retryForMs = options.retryForMs ?? 60_000;
    if (options.transport) {
      if (options.interceptors) throw new TypeError("give the interceptors to your own transport");
      this.transport = options.transport;
    } else {
      const secure = options.tls === true ? {} : options.tls || undefined;
      const baseUrl = `${secure ? "https" : "http"}://${address}`;
      if (address.includes("/") || !URL.canParse(baseUrl)) {
        throw new TypeError(`the address must be HOST:PORT, not ${JSON.stringify(address)}`);
      }
      this.#sessions = new Http2SessionManager(
        baseUrl,
        { pingIntervalMs: options.keepaliveMs ?? 30_000 },
        { createConnection: (url) => openSocket(url, secure) },
      );
      const { interceptors } = options;
      this.transport = createGrpcTransport({
        baseUrl,
        interceptors,
        sessionManager: this.#sessions,
      });
    }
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
    const sent = lacksId ? { ...request, requestId: randomUUID() } : request;
    return this.#retrying(options, async (signal, timeoutMs) => {
      const headers = await this.headers(signal);
      return (await this.transport.unary(method, signal, timeoutMs, headers, sent)).message;
    });
  }

  readBlob(sessionId: string, blobId: string, options: CallOptions = {}): Promise<Buffer> {
    return this.#retrying(options, async (signal, timeoutMs) => {
      const pieces: Uint8Array[] = [];
      const call = { signal, timeoutMs, headers: await this.headers(signal) };
      for await (const { data } of this.stub.readBlob({ sessionId, blobId }, call))
        pieces.push(data);
      return Buffer.concat(pieces);
    });
  }

  /** Replaces each preview in the message with the whole text. */
  async fill(sessionId: string, message: Message, signal?: AbortSignal): Promise<void> {
    for (const [blobId, fillers] of largeFields(message)) {
      const text = (await this.readBlob(sessionId, blobId, { signal })).toString();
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
    this.#sessions?.abort();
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
