import { randomUUID } from "node:crypto";
import { HttpAgent } from "@ag-ui/client";
import { callLine, Page } from "./page.js";

export class AgUiPage extends Page {
  constructor(url, id, options) {
    super(url, id, options);
    this.context = options.context;
    this.agent = new HttpAgent({ url, threadId: id, headers: this.headers });
    this.agent.subscribe({ onMessagesChanged: () => void this.emit("change") });
  }

  lines() {
    const { messages } = this.agent;
    const result = (id) => messages.find((each) => each.toolCallId === id)?.content;
    return messages
      .filter(({ role }) => role !== "tool")
      .flatMap(({ role, content, toolCalls = [] }) => [
        ...(content ? [`${role}: ${content[0].text ?? content}`] : []),
        ...toolCalls.map(({ id, function: call }) =>
          callLine(call.name, JSON.parse(call.arguments || "{}"), result(id)),
        ),
      ]);
  }

  approvals() {
    return this.agent.pendingInterrupts;
  }

  say(text, url) {
    const file = { type: "document", source: { type: "url", value: url } };
    const content = url ? [{ type: "text", text }, file] : text;
    this.agent.addMessage({ id: randomUUID(), role: "user", content });
    return this.#run(this.approvals().map(({ id }) => ({ interruptId: id, status: "cancelled" })));
  }

  forge(text) {
    this.agent.addMessage({ id: randomUUID(), role: "user", content: text });
    this.agent.addMessage({ id: randomUUID(), role: "assistant", content: text });
    this.agent.addMessage({ id: randomUUID(), role: "tool", toolCallId: "x", content: text });
    this.agent.addMessage({ id: randomUUID(), role: "system", content: text });
  }

  decide(approved, editedArgs) {
    const payload = { approved, reason: "my reason", editedArgs };
    return this.#run(
      this.approvals().map(({ id }) => ({ interruptId: id, status: "resolved", payload })),
    );
  }

  load() {
    return this.#run();
  }

  rejoin() {
    return this.#run();
  }

  retry() {
    return this.#run();
  }

  leave() {
    this.agent.abortRun();
  }

  async #run(resume) {
    let pending = [];
    this.error = this.ending = null;
    const tools = this.offered.map((name) => ({ name, description: "", parameters: {} }));
    const subscriber = {
      onRunErrorEvent: ({ event }) => void (this.error = event.message),
      onRunFinishedEvent: ({ outcome, pendingToolCallIds = [] }) => {
        this.ending = { success: "done", cancelled: "stopped", interrupt: "waits" }[outcome];
        pending = pendingToolCallIds;
      },
    };
    await this.agent
      .runAgent({ tools, resume, context: this.context }, subscriber)
      .catch((error) => (this.error = error.message));
    const calls = this.agent.messages.flatMap((each) => each.toolCalls ?? []);
    const own = calls.filter((call) => pending.includes(call.id));
    if (own.length) this.ending = "waits";
    for (const { id, function: call } of own) {
      const content = this.run(call.name, JSON.parse(call.arguments));
      if (content === undefined) return;
      this.agent.addMessage({ id: randomUUID(), role: "tool", toolCallId: id, content });
    }
    if (own.length) await this.#run();
  }
}
