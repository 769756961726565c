import assert from "node:assert/strict";
import { AsyncLocalStorage } from "node:async_hooks";
import { execFileSync } from "node:child_process";
import { getEventListeners, once } from "node:events";
import { createSecureServer } from "node:http2";
import type { AddressInfo } from "node:net";
import { test } from "node:test";
import {
  ConnectError,
  createRouterTransport,
  type Interceptor,
  type ServiceImpl,
} from "@connectrpc/connect";
import { connectNodeAdapter } from "@connectrpc/connect-node";
import {
  type Context,
  context,
  createContextKey,
  propagation,
  ROOT_CONTEXT,
} from "@opentelemetry/api";
import { AgentRuntimeService, AgentState, ToolWorkerService } from "../src/gen/v1.js";
import { Client, Code, tool } from "../src/index.js";

const IDS = { sessionId: "s", turnId: "t" };
const DONE = { ...IDS, done: true, state: AgentState.COMPLETED, output: "done" };

function connect(
  runtime: Partial<ServiceImpl<typeof AgentRuntimeService>>,
  workers: Partial<ServiceImpl<typeof ToolWorkerService>> = {},
) {
  const transport = createRouterTransport((router) => {
    router.service(AgentRuntimeService, runtime).service(ToolWorkerService, workers);
  });
  return new Client(undefined, { transport, retryForMs: 200 });
}

/** A turn that waits for ever for the call "slow", as a tool call or an approval. */
function waiting(kind: "toolRequested" | "approvalRequested"): Parameters<typeof connect>[0] {
  const call = { id: "c", name: "slow" };
  const pending =
    kind === "toolRequested" ? { pendingToolCalls: [call] } : { pendingApprovals: [call] };
  return {
    run: () => ({ result: { ...IDS, ...pending } }),
    status: () => ({ session: { ...IDS, ...pending, lastSequence: 1n } }),
    async *runStream(_, { signal }) {
      yield { event: { ...IDS, sequence: 1n, kind: { case: kind, value: { call } } } };
      await once(signal, "abort");
    },
  };
}

test("it connects over TLS, with its token and interceptors", async (t) => {
  const flags = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost";
  const pem = execFileSync("openssl", [...flags.split(" "), "-keyout", "-"], { stdio: "pipe" });
  const handler = connectNodeAdapter({
    routes: (router) =>
      router.rpc(AgentRuntimeService.method.run, (_, { requestHeader: sent }) => ({
        result: { ...DONE, output: `${sent.get("authorization")} ${sent.get("x-team")}` },
      })),
  });
  const server = createSecureServer({ key: pem, cert: pem }, handler).listen(0, "127.0.0.1");
  await once(server, "listening");
  const address = `localhost:${(server.address() as AddressInfo).port}`;
  const team: Interceptor = (next) => (request) => {
    request.header.set("x-team", "shop");
    return next(request);
  };
  const client = new Client(address, { tls: { ca: pem }, token: "key\n", interceptors: [team] });
  const wary = new Client(address, { tls: true, retryForMs: 0 });
  t.after(() => Promise.all([client.close(), wary.close(), server.close()]));
  assert.equal((await client.run("hi")).output, "Bearer key shop");
  await assert.rejects(wary.run("hi"), { code: Code.Unavailable, message: /certificate/ });
});

test("retries keep their request id, and are bounded", async () => {
  const ids: string[] = [];
  const client = connect({
    interrupt({ requestId }) {
      ids.push(requestId);
      throw new ConnectError("draining", Code.Unavailable);
    },
  });
  await assert.rejects(client.call("interrupt", IDS), { name: "CallError", message: "draining" });
  assert.ok(ids[1] && ids.every((id) => id === ids[0]));
});

test("an error has its field, and the delay that the server asks for", async () => {
  const client = connect({
    status() {
      const error = new ConnectError("later", Code.Unavailable);
      error.details = [
        { type: "google.rpc.RetryInfo", value: Buffer.from("0a020805", "hex") },
        { type: "google.rpc.BadRequest", value: Buffer.from("\n\x06\n\x04task") },
      ];
      throw error;
    },
  });
  await assert.rejects(client.call("status", {}), { retryAfterMs: 5000, field: "task" });
});

test("a token's function is asked again once the server refuses its token", async () => {
  const refusal = (reason: string) => {
    const error = new ConnectError("refused", Code.Unauthenticated);
    const info = `\n\x1aERROR_REASON_TOKEN_${reason}\x12\x08turnkeep`;
    error.details = [{ type: "google.rpc.ErrorInfo", value: Buffer.from(info) }];
    return error;
  };
  const transport = createRouterTransport((router) => {
    router.service(AgentRuntimeService, {
      async *watch({ afterSequence }, { requestHeader }) {
        const kind = { case: "turnStarted", value: {} } as const;
        yield { event: { ...IDS, sequence: afterSequence + 1n, kind } };
        if (requestHeader.get("authorization") === "Bearer 1") throw refusal("EXPIRED");
      },
      status() {
        throw refusal("INVALID");
      },
    });
  });
  let asked = 0;
  const client = new Client(undefined, { transport, token: async () => `${++asked}` });
  const sequences: bigint[] = [];
  for await (const event of client.watch("s")) sequences.push(event.sequence);
  assert.deepEqual([sequences, asked], [[1n, 2n], 2]);
  await assert.rejects(client.call("status", {}), { code: Code.Unauthenticated });
  assert.equal(asked, 3);
});

test("a watch yields all of a batch before it rejoins", async () => {
  const client = connect({
    async *watch({ afterSequence, batchEvents }) {
      assert.ok(batchEvents);
      const kind = { case: "turnStarted", value: {} } as const;
      yield { events: [1n, 2n].map((n) => ({ ...IDS, sequence: afterSequence + n, kind })) };
      if (!afterSequence) throw new ConnectError("cut", Code.Unavailable);
    },
  });
  const sequences: bigint[] = [];
  for await (const event of client.watch("s")) sequences.push(event.sequence);
  assert.deepEqual(sequences, [1n, 2n, 3n, 4n]);
});

test("an abort reaches a running tool, and leaves no listener on the signal", async () => {
  const client = connect(waiting("toolRequested"));
  const stop = new AbortController();
  let heard = false;
  const slow = tool({
    name: "slow",
    run(_, { signal }) {
      stop.abort(new Error("enough"));
      heard = signal.aborted;
      signal.throwIfAborted();
    },
  });
  await assert.rejects(client.run("hi", { tools: [slow], signal: stop.signal }), /enough/);
  await client.close();
  assert.deepEqual([heard, getEventListeners(stop.signal, "abort")], [true, []]);
  await assert.rejects(client.run("hi"), { code: Code.Canceled, message: "the client is closed" });
});

test("a truthy answer that is no decision allows nothing", async () => {
  const client = connect({ ...waiting("approvalRequested"), confirmToolCall: () => assert.fail() });
  await assert.rejects(client.run("hi", { approve: () => "no" as never }), TypeError);
});

test("with no callback, run leaves an approval to someone else", async () => {
  const result = await connect(waiting("approvalRequested")).run("hi");
  assert.deepEqual([result.done, result.pendingApprovals.length], [false, 1]);
});

test("a config field among the options is an error, and is not dropped", async () => {
  await assert.rejects(connect({}).run("hi", { temperature: 1 } as never), /belongs in config/);
});

test("a worker's tool runs in its call's trace, which its own calls carry on", async () => {
  const key = createContextKey("traceparent");
  const storage = new AsyncLocalStorage<Context>();
  context.setGlobalContextManager({
    active: () => storage.getStore() ?? ROOT_CONTEXT,
    with: (active: Context, run: () => unknown) => storage.run(active, run),
  } as never);
  propagation.setGlobalPropagator({
    fields: () => ["traceparent"],
    inject: (active, carrier) => Object.assign(carrier, { traceparent: active.getValue(key) }),
    extract: (active, carrier) => active.setValue(key, carrier.traceparent),
  });
  const stop = new AbortController();
  const answers: (string | undefined)[] = [];
  const client = connect(
    {
      run: (_, { requestHeader }) => ({
        result: { ...DONE, output: `${requestHeader.get("traceparent")}` },
      }),
    },
    {
      pollToolCall: () => ({ call: { name: "ask" }, traceContext: { traceparent: "parent" } }),
      respondToolCall({ result }) {
        answers.push(result?.content);
        stop.abort();
        return {};
      },
    },
  );
  const ask = tool({ name: "ask", run: async () => (await client.run("hi")).output });
  await client.work("jobs", [ask], { concurrency: 1, signal: stop.signal });
  assert.deepEqual(answers, ["parent"]);
});
