// Runs in the browser: connect-web's four ways of calling, bare and under the client.
import { createClient } from "@connectrpc/connect";
import { createConnectTransport, createGrpcWebTransport } from "@connectrpc/connect-web";
import { Client, Code, tool } from "turnkeep-client/browser";
import { AgentRuntimeService, ErrorReason } from "turnkeep-client/v1";

const told = (error) => [Code[error.code], ErrorReason[error.reason], error.field];

export async function callEachWay(baseUrl, task) {
  const found = [];
  for (const create of [createConnectTransport, createGrpcWebTransport]) {
    for (const useBinaryFormat of [true, false]) {
      const transport = create({ baseUrl, useBinaryFormat });
      const stub = createClient(AgentRuntimeService, transport);
      const client = new Client("", { transport });
      const { result } = await stub.run({ task: "é" });
      const kinds = [];
      for await (const { event } of stub.runStream({ task: "é" })) kinds.push(event.kind.case);
      const tools = [tool({ name: "where", run: () => "\ufeffé".repeat(100_000) })];
      const used = await client.run(task, { tools });
      found.push({
        unary: result.output,
        streamed: [kinds.includes("delta"), kinds.at(-1)],
        tool: used.toolResults[0].content === "\ufeffé".repeat(100_000),
        refused: await client.call("run", {}).catch(told),
        refusedStream: await client.watch("ses_0").next().catch(told),
      });
    }
  }
  return found;
}

/** A refusal with the code `Aborted` is the server's answer, and no cut connection. */
export async function beBusy(url) {
  const client = new Client(url);
  const config = { clientTools: [{ name: "where" }] };
  const { sessionId } = await client.run('plan [["where", {}]]', { config });
  return client.run("more", { sessionId, onBusy: 4 }).catch(told);
}

export function callNobody(url) {
  return new Client(url, { retryForMs: 200 }).run("hi").catch(told);
}

/** Keeps the text so far in `window.text`. */
export async function read(url, task, options) {
  window.text = "";
  const onDiscard = (length) => (window.text = window.text.slice(0, window.text.length - length));
  for await (const piece of new Client(url, options).stream(task).text({ onDiscard })) {
    window.text += piece;
  }
  return window.text;
}
