/** The entry for browsers, and anywhere else that has only `fetch`. It calls the HTTP port. */

import { createConnectTransport } from "@connectrpc/connect-web";
import { SharedClient } from "./client.js";
import { Connection, type Link, type SharedOptions } from "./connection.js";

export * from "./shared.js";

export interface ClientOptions extends SharedOptions {
  /** A stream that is silent this long is rejoined. 45 seconds, or three heartbeats, by default. */
  silenceMs?: number;
}

/** A connection to a turnkeep server's HTTP port, such as `https://agents.example.com`. */
export class Client extends SharedClient {
  constructor(url: string, options: ClientOptions = {}) {
    super(new Connection(options, () => connectLink(url, options)));
  }
}

function connectLink(baseUrl: string, { interceptors, silenceMs = 45_000 }: ClientOptions): Link {
  if (!/^(https?:\/)?\//.test(baseUrl)) {
    const given = JSON.stringify(baseUrl);
    throw new TypeError(`the address must start with https://, http:// or /, not ${given}`);
  }
  const transport = createConnectTransport({
    baseUrl,
    interceptors,
    useBinaryFormat: true,
    fetch: async (url, init) => failingWhenSilent(await fetch(url, init), silenceMs),
  });
  return { transport };
}

/** `fetch` cannot ping, so it would wait for ever on a connection that died without a word. */
function failingWhenSilent(response: Response, silenceMs: number): Response {
  const reader = response.body?.getReader();
  if (!reader) return response;
  const body = new ReadableStream({
    async pull(controller) {
      const timer = setTimeout(() => {
        controller.error(new TypeError("the network has gone silent"));
        reader.cancel().catch(() => {});
      }, silenceMs);
      const { value, done } = await reader.read().finally(() => clearTimeout(timer));
      if (done) controller.close();
      else controller.enqueue(value);
    },
    cancel: (reason) => reader.cancel(reason),
  });
  return new Response(body, response);
}
