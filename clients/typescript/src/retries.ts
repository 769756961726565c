import { Code, ConnectError } from "@connectrpc/connect";
import { type CallError, fromStatus } from "./errors.js";
import { ErrorReason } from "./gen/v1.js";

const FIRST_CONTACT_MS = 2000;
const RENEWALS = 20; // In a row. A long wait may outlast several tokens.
const THROTTLED = [ErrorReason.RATE_LIMIT, ErrorReason.STREAM_LIMIT];
const CUT_AFTER_CONNECTING = /^(ECONNRESET|EPIPE|ERR_HTTP2_|ERR_STREAM_|UND_ERR_SOCKET)/;

/** What a client's calls know of their server. */
export interface Contact {
  readonly retryForMs: number;
  reached: boolean;
  /** Whether the next try will have another token. */
  forgetToken(): boolean;
}

/** The back-off of one call or stream. */
export class Retries {
  readonly #contact: Contact;
  readonly #deadline: number;
  #failingSince: number | undefined;
  #renewals = 0;

  constructor(contact: Contact, timeoutMs = Number.POSITIVE_INFINITY) {
    this.#contact = contact;
    this.#deadline = performance.now() + timeoutMs;
  }

  get timeLeftMs(): number | undefined {
    const left = this.#deadline - performance.now();
    return Number.isFinite(left) ? Math.max(1, Math.ceil(left)) : undefined;
  }

  progressed(): void {
    this.#contact.reached = true;
    this.#failingSince = undefined;
    this.#renewals = 0;
  }

  /** How long to wait before the next try. Throws the typed error if there is to be none. */
  delayAfter(failure: unknown): number {
    if (!(failure instanceof ConnectError)) throw failure;
    const error = fromStatus(failure, wasCut(failure) ? Code.Unavailable : failure.code);
    if (this.#renewsToken(error)) return 0;
    if (!isTransient(error)) throw error;
    const cause = systemCode(failure);
    if (cause ? CUT_AFTER_CONNECTING.test(cause) : !failedToFetch(failure)) {
      this.#contact.reached = true;
    }

    // A server that was never there is a wrong address; one that went away is restarting.
    const { reached, retryForMs } = this.#contact;
    const patience = reached ? retryForMs : Math.min(retryForMs, FIRST_CONTACT_MS);
    const now = performance.now();
    this.#failingSince ??= now;
    const waited = now - this.#failingSince;
    const backoff = Math.min(Math.max(waited / 2, 50), 1000) * (0.5 + Math.random() / 2);
    const delay = Math.max(backoff, error.retryAfterMs ?? 0);
    if (waited + delay > patience || now + delay >= this.#deadline) throw error;
    return delay;
  }

  /** A token that expired long ago is unknown by now. A second unknown one is simply wrong. */
  #renewsToken({ reason }: CallError): boolean {
    const isUnknown = reason === ErrorReason.TOKEN_INVALID && this.#renewals === 0;
    if (!isUnknown && reason !== ErrorReason.TOKEN_EXPIRED) return false;
    return ++this.#renewals <= RENEWALS && this.#contact.forgetToken();
  }
}

/** Whether the same call may succeed later. Do not ask it about the caller's own abort. */
export function isTransient({ code, reason }: CallError): boolean {
  // gRPC itself answers CANCELLED while a server stops.
  return code === Code.Unavailable || code === Code.Canceled || THROTTLED.includes(reason);
}

/** Connect gives a broken connection one of several codes, by where in a frame it broke. */
function wasCut(failure: ConnectError): boolean {
  const isServers = failure.metadata.has("grpc-status") || failure.details.length > 0;
  if (isServers || failure.code === Code.DeadlineExceeded) return false;
  return (
    failure.code === Code.Aborted ||
    systemCode(failure) !== undefined ||
    failedToFetch(failure) ||
    /^(protocol error|http\/2|premature|missing (EndStream|trailer))/.test(failure.rawMessage)
  );
}

/** A browser tells no more than this about any failure of the network. */
function failedToFetch({ cause }: ConnectError): boolean {
  return (
    cause instanceof TypeError && /fetch|network|load failed|input stream/i.test(cause.message)
  );
}

function systemCode(error: unknown): string | undefined {
  if (!(error instanceof Error)) return undefined;
  const own = "code" in error && typeof error.code === "string" ? error.code : undefined;
  return systemCode(error.cause) ?? own;
}
