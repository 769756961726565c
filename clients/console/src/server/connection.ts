/** The page's one client, who it calls as, and whether the server answers. */

import { ConnectError, type Interceptor } from "@connectrpc/connect";
import { CallError, Client, Code } from "turnkeep-client/browser";
import { Shared } from "./shared.js";

export type Scope = "read" | "run" | "approve" | "manage" | "admin";

export interface Caller {
  owner: string;
  principal: string;
  scopes: string[];
  /** The address of a trace, with `{trace_id}` in it. Empty if the operator has set none. */
  traceUrl: string;
}

export type Access =
  { state: "unknown" } | { state: "refused"; why: string } | { state: "granted"; caller: Caller };

const TOKEN = "turnkeep.token";
const CALL_MS = 20_000;

/** A proxy may put the server under a path of its own. */
export const address = new URL(".", location.href).href.replace(/\/$/, "");
export const access = new Shared<Access>({ state: "unknown" });
export const online = new Shared(true);

const noticingOutages: Interceptor = (next) => async (request) => {
  try {
    const response = await next(request);
    online.set(true);
    return response;
  } catch (failure) {
    const isAway = failure instanceof ConnectError && failure.code === Code.Unavailable;
    if (isAway || failure instanceof TypeError) online.set(false);
    throw failure;
  }
};

let current: Client;

export function client(): Client {
  return current;
}

/** A unary RPC. It gives up in time, so that no click takes effect long after it was made. */
export const call: Client["call"] = (name, request, options) =>
  current.call(name, request, { timeoutMs: CALL_MS, ...options });

/** Asks who the token is. It is kept for this tab alone, and only once it has been accepted. */
export async function signIn(token = sessionStorage.getItem(TOKEN) ?? ""): Promise<void> {
  if (!/^[ -~]*$/.test(token)) return signOut("That token has characters that no token has.");
  const headers: HeadersInit = token ? { authorization: `Bearer ${token}` } : {};
  const response = await fetch(`${address}/console/caller`, { headers }).catch(() => undefined);
  online.set(response !== undefined && response.status < 500);
  if (!response || !online.get()) return;
  if (!response.ok) return signOut(token ? await response.text() : "");
  const caller: Caller = await response.json();
  sessionStorage.setItem(TOKEN, token);
  current = new Client(address, { token, retryForMs: Infinity, interceptors: [noticingOutages] });
  access.set({ state: "granted", caller });
}

export function signOut(why = ""): void {
  sessionStorage.removeItem(TOKEN);
  current?.close();
  access.set({ state: "refused", why });
}

export function hasToken(): boolean {
  return Boolean(sessionStorage.getItem(TOKEN));
}

export function caller(): Caller {
  const now = access.get();
  return now.state === "granted"
    ? now.caller
    : { owner: "", principal: "", scopes: [], traceUrl: "" };
}

/** Whether to offer what needs that scope. Only `admin` reaches what is another owner's. */
export function can(scope: Scope, owner = caller().owner): boolean {
  return caller().scopes.includes(scope) && (scope === "admin" || owner === caller().owner);
}

/** What to tell a person. If the token no longer works, the page also asks for another. */
export function explain(failure: unknown): string {
  const message = failure instanceof Error ? failure.message : String(failure);
  if (!(failure instanceof CallError)) return message;
  if (failure.code === Code.Unauthenticated) signOut(message);
  const isUnanswered = failure.code === Code.Unavailable || failure.code === Code.DeadlineExceeded;
  return isUnanswered ? `The server did not answer (${message}).` : message;
}
