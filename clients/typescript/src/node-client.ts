import type { ConnectionOptions } from "node:tls";
import { createGrpcTransport, Http2SessionManager } from "@connectrpc/connect-node";
import { SharedClient } from "./client.js";
import { type CallOptions, Connection, type Link, type SharedOptions } from "./connection.js";
import { openSocket } from "./socket.js";
import type { Tool } from "./tool.js";
import { type WorkOptions, work } from "./worker.js";

export interface ClientOptions extends SharedOptions {
  /** True for Node's own roots, or your `ca`, `cert` and `key`. */
  tls?: boolean | ConnectionOptions;
  /** The time between pings during a call. 30 seconds by default. */
  keepaliveMs?: number;
}

/** A connection to a turnkeep server. It connects on first use. */
export class Client extends SharedClient {
  constructor(address = "127.0.0.1:50051", options: ClientOptions = {}) {
    super(new Connection(options, () => grpcLink(address, options)));
  }

  /** Runs the calls on a queue, until `signal` aborts or the client is closed. */
  work(queue: string, tools: readonly Tool[], options: WorkOptions = {}): Promise<void> {
    return work(this.connection, queue, tools, options);
  }

  override async readBlob(sessionId: string, blobId: string, options?: CallOptions) {
    const bytes = await super.readBlob(sessionId, blobId, options);
    return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length) as Uint8Array;
  }
}

function grpcLink(address: string, { tls, keepaliveMs, interceptors }: ClientOptions): Link {
  const secure = tls === true ? {} : tls || undefined;
  const baseUrl = `${secure ? "https" : "http"}://${address}`;
  if (address.includes("/") || !URL.canParse(baseUrl)) {
    throw new TypeError(`the address must be HOST:PORT, not ${JSON.stringify(address)}`);
  }
  const sessionManager = new Http2SessionManager(
    baseUrl,
    { pingIntervalMs: keepaliveMs ?? 30_000 },
    { createConnection: (url) => openSocket(url, secure) },
  );
  const transport = createGrpcTransport({ baseUrl, interceptors, sessionManager });
  return { transport, close: () => sessionManager.abort() };
}
