// The scenario program for TypeScript: scenario.js ADDRESS SCENARIO [ARG]. See test_scenarios.py.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import {
  CallError,
  Client,
  Code,
  DraftDiscardedError,
  type Turn,
  TurnFailedError,
  tool,
} from "turnkeep-client";
import {
  type AgentResult,
  AgentState,
  AgentStateSchema,
  ErrorReasonSchema,
  Priority,
} from "turnkeep-client/v1";
import { z } from "zod";

const [address, scenario = "", argument = ""] = process.argv.slice(2);
const { TURNKEEP_TOKEN, NO_RETRIES, CA_FILE } = process.env;
const client = new Client(address, {
  token: TURNKEEP_TOKEN,
  retryForMs: NO_RETRIES ? 0 : undefined,
  tls: CA_FILE ? { ca: readFileSync(CA_FILE) } : undefined,
});

const say = (line: object) => console.log(JSON.stringify(line));
const ran = (name: string, json = "{}") => say({ ran: name, arguments: json });

const add = tool({
  name: "add",
  input: z.object({ a: z.coerce.bigint(), b: z.coerce.bigint() }),
  run: ({ a, b }) => {
    ran("add", `{"a":${a},"b":${b}}`);
    return a + b;
  },
});
const boom = tool({
  name: "boom",
  run: () => {
    ran("boom");
    throw new Error("boom");
  },
});
const big = tool({
  name: "big",
  run: () => {
    ran("big");
    return "x".repeat(5 * 2 ** 20);
  },
});
const size = tool({
  name: "size",
  input: z.object({ text: z.string() }),
  run: (input) => {
    ran("size", JSON.stringify(input));
    return input.text.length;
  },
});
const gate = tool({
  name: "gate",
  run: async (_, { signal }) => {
    ran("gate");
    if (scenario === "worker") {
      await once(signal, "abort");
      say({ cancelled: true });
    } else {
      await once(process.stdin, "data");
      process.stdin.destroy();
    }
    return "opened";
  },
});
const tools = [add, boom, big, size, gate];

function showResult({ state, output, sessionId, blockedByTurnId }: AgentResult) {
  say({
    result: {
      state: AgentStateSchema.value[state].name,
      output,
      session_id: sessionId,
      blocked_by: blockedByTurnId,
    },
  });
}

async function show(turn: Turn, afterFirstText?: () => Promise<unknown>) {
  let pending = afterFirstText;
  for await (const text of turn.text({ onDiscard: (discarded) => say({ discarded }) })) {
    say({ text });
    await pending?.();
    pending = undefined;
  }
  showResult(await turn.result());
}

async function plain(turn: Turn) {
  try {
    for await (const text of turn.text()) say({ text });
  } catch (error) {
    if (!(error instanceof DraftDiscardedError)) throw error;
    say({ replaced: error.message });
  }
  showResult(await turn.result());
}

function heap() {
  gc?.();
  return process.memoryUsage().heapUsed;
}

const scenarios: Record<string, () => Promise<void>> = {
  run: async () => showResult(await client.run(argument, { tools })),
  stream: () => show(client.stream(argument, { tools })),
  missing: async () => showResult(await client.run("hi", { sessionId: argument })),
  plain: () => plain(client.stream(argument, { tools })),
  later: async () => showResult(await client.run("hi", { sessionId: argument, tools: [add] })),
  later_stream: () => plain(client.stream("hi", { sessionId: argument, tools: [add] })),
  agent: async () => showResult(await client.run("hi", { agentId: argument, tools: [add] })),

  later_approve: () =>
    plain(client.stream("hi", { sessionId: argument, tools: [add], approve: () => true })),

  async delayed() {
    const tools = [tool({ name: "add", queue: "q", background: true, run: () => "" })];
    const startTime = new Date(Date.now() + 86_400_000);
    const turn = await client.start("hi", { startTime, sessionKey: argument, tools });
    say({ withdrawn: await client.interrupt(turn.sessionId, turn.turnId) });
  },

  async schedule() {
    say({ turn: (await client.call("triggerSchedule", { scheduleId: argument })).turnId });
  },

  async replace() {
    const config = { systemPrompt: "Whole.", clientTools: [{ name: "add" }] };
    showResult(await client.run("hi", { sessionId: argument, config, tools: [add] }));
  },

  approve() {
    const turn = client.stream(argument, {
      tools,
      config: { requireApproval: ["add"] },
      approve(call) {
        say({ asked: call.name });
        const { a } = JSON.parse(call.argumentsJson);
        if (a === 2) return { allow: false, reason: "no" };
        return a === 1 || { allow: true, arguments: { a: 10, b: 20 } };
      },
    });
    return show(turn);
  },

  interrupt() {
    const turn = client.stream(argument);
    return show(turn, () => turn.interrupt());
  },

  async cancel() {
    const busy = () => process.getActiveResourcesInfo().filter((kind) => /Timeout|TCP/.test(kind));
    const stop = new AbortController();
    const turn = client.stream(argument, { signal: stop.signal });
    const error = await show(turn, async () => stop.abort()).catch((thrown) => thrown);
    if (error !== stop.signal.reason) throw new Error(`the abort gave ${error}`);
    await client.close();
    for (let tries = 0; busy().length; tries++) {
      if (tries === 500) throw new Error(`left behind: ${busy()}`);
      await sleep(10); // A socket closes on a later tick.
    }
    say({ cancelled: true });
  },

  async batch() {
    const inOrder = tool({
      name: "add",
      sequential: true,
      input: z.object({ a: z.number(), b: z.number() }),
      run: ({ a, b }) => a + b,
    });
    showResult(await client.run(argument, { tools: [inOrder], priority: Priority.LOW }));
  },

  async retry() {
    const failed = client.turns({ states: [AgentState.FAILED], pageSize: 1 });
    for await (const { sessionId, turnId } of failed) {
      showResult(await client.retry(sessionId, { turnId, handlers: tools }));
    }
  },

  async feed() {
    const responses = client.feed({ cursor: argument, kinds: ["turn_finished"] });
    for await (const { event, sessionKey, cursor } of responses) {
      if (event?.kind.case === "turnFinished") {
        say({ ended: [sessionKey, event.kind.value.result?.output.length] });
      }
      say({ cursor });
    }
  },

  async calls() {
    for await (const { kind } of client.stream(argument)) {
      if (kind.case !== "toolCallDelta") continue;
      say({ piece: [kind.value.index, Number(kind.value.offset), kind.value.arguments] });
    }
  },

  async worker() {
    const stop = new AbortController();
    process.once("SIGTERM", () => stop.abort());
    say({ ready: true });
    await client.work(argument, tools, { signal: stop.signal });
  },

  async delegate() {
    const config = { clientTools: [{ ...add.spec, queue: argument }], requireApproval: ["add"] };
    showResult(await client.stream("go", { config, sessionKey: "mixed" }).result());
  },

  async confirm() {
    const sessionId = (await client.call("status", { sessionKey: argument })).session?.sessionId;
    const call = (await client.call("wait", { sessionId })).result?.pendingApprovals[0];
    await client.call("confirmToolCall", { sessionId, toolCallId: call?.id, allow: true });
    say({ asked: call?.name });
  },

  async bench() {
    const timed = async (open: () => AsyncIterable<unknown>) => {
      const start = performance.now();
      for await (const _ of open());
      return performance.now() - start;
    };
    const median = (times: number[]) => times.sort((a, b) => a - b)[times.length >> 1];
    const [bare, helper]: [number[], number[]] = [[], []];
    while (bare.length < Number(argument)) {
      bare.push(await timed(() => client.stub.runStream({ task: "hi", requestId: randomUUID() })));
      helper.push(await timed(() => client.stream("hi").text()));
    }
    say({ stub_ms: median(bare), helper_ms: median(helper) });
  },

  async mint() {
    const whose = tool({ name: "whose", run: (_, { userId }) => userId });
    const { sessionId, output } = await client.run("hi", { userId: argument, tools: [whose] });
    await client.call("updateSession", { sessionId, title: output });
    const { token } = await client.call("createUserToken", { userId: argument, clientTools: true });
    say({ token });
  },

  async flood() {
    let [events, early, late] = [0, 0, 0];
    for await (const { kind } of client.stream("flood")) {
      if (++events === 10_000) early = heap();
      if (kind.case === "turnFinished") late = heap();
    }
    say({ events, early_bytes: early, late_bytes: late });
  },
};

try {
  await scenarios[scenario]();
} catch (error) {
  if (error instanceof TurnFailedError) {
    showResult(error.result);
  } else if (error instanceof CallError) {
    const code = Code[error.code].replace(/\B[A-Z]/g, "_$&").toUpperCase();
    const reason = error.reason ? ErrorReasonSchema.value[error.reason].name : "";
    say({ error: { code, reason, message: error.message } });
  } else {
    throw error;
  }
} finally {
  await client.close();
}
