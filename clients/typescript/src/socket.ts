import * as net from "node:net";
import * as tls from "node:tls";

const CONNECT_TIMEOUT_MS = 5000;

/** Connects as `node:http2` would, but does not wait minutes for an address that drops packets. */
export function openSocket(url: URL, secure: tls.ConnectionOptions | undefined): net.Socket {
  const host = url.hostname.replace(/^\[|\]$/g, "");
  const port = Number(url.port || (secure ? 443 : 80));
  const servername = net.isIP(host) ? undefined : host;
  const socket = secure
    ? tls.connect({ host, port, servername, ALPNProtocols: ["h2"], ...secure })
    : net.connect({ host, port });
  const timer = setTimeout(() => {
    const error = new Error(`connect ETIMEDOUT ${url.host}`);
    socket.destroy(Object.assign(error, { code: "ETIMEDOUT" }));
  }, CONNECT_TIMEOUT_MS);
  for (const event of [secure ? "secureConnect" : "connect", "close"]) {
    socket.once(event, () => clearTimeout(timer));
  }
  return socket;
}
