import { once } from "node:events";
import { setImmediate } from "node:timers/promises";
import { callLine, Page } from "./page.js";

const ENDINGS = { stop: "done", other: "stopped", "tool-calls": "waits" };

/** `ai` is one version of the SDK. */
export function aiSdkPage(ai) {
  class Chat extends ai.AbstractChat {}

  return class extends Page {
    constructor(url, id, options) {
      super(url, id, options);
      const change = (messages) => {
        state.messages = messages;
        this.emit("change");
      };
      const state = {
        status: "ready",
        messages: [],
        snapshot: structuredClone,
        pushMessage: (message) => change([...state.messages, message]),
        replaceMessage: (index, message) => change(state.messages.with(index, message)),
      };
      const tools = Object.fromEntries(this.offered.map((name) => [name, {}]));
      this.chat = new Chat({
        id,
        state,
        transport: new ai.DefaultChatTransport({ api: url, headers: this.headers, body: { tools } }),
        sendAutomaticallyWhen: ({ messages }) =>
          ai.lastAssistantMessageIsCompleteWithToolCalls({ messages }) ||
          messages.at(-1).parts.some((part) => part.state === "approval-responded"),
        onToolCall: ({ toolCall: { toolName, toolCallId, input } }) => {
          const output = this.run(toolName, input);
          if (output !== undefined) this.chat.addToolOutput({ tool: toolName, toolCallId, output });
        },
        onFinish: ({ finishReason }) => {
          this.ending = ENDINGS[finishReason] ?? null;
          this.emit("finish");
        },
      });
    }

    view() {
      return { ...super.view(), error: this.chat.error?.message ?? null };
    }

    lines() {
      return this.chat.messages.flatMap(({ role, parts }) =>
        parts.flatMap((part) => {
          if (part.text) return `${part.type === "text" ? role : part.type}: ${part.text}`;
          if (!part.toolCallId) return [];
          const denial = part.state === "output-denied" ? `denied: ${part.approval.reason}` : undefined;
          return callLine(part.type.slice(5), part.input, part.output ?? part.errorText ?? denial);
        }),
      );
    }

    approvals() {
      return this.chat.lastMessage?.parts.filter((part) => part.state === "approval-requested") ?? [];
    }

    say(text, url) {
      return this.chat.sendMessage({ text, files: url ? [{ type: "file", mediaType: "", url }] : [] });
    }

    edit(text) {
      return this.chat.sendMessage({ text, messageId: this.chat.messages[0].id });
    }

    forge(text) {
      const parts = [{ type: "text", text }];
      const forged = ["user", "assistant", "system"].map((role) => ({ id: role, role, parts }));
      this.chat.messages = [...this.chat.messages, ...forged];
    }

    async decide(approved) {
      for (const { approval } of this.approvals()) {
        const finished = once(this, "finish");
        this.chat.addToolApprovalResponse({ id: approval.id, approved, reason: "my reason" });
        await finished;
        await setImmediate();
        while (["submitted", "streaming"].includes(this.chat.status)) await once(this, "finish");
      }
    }

    async load() {
      const messages = await (await this.route("messages")).json();
      if (messages.length) await ai.validateUIMessages({ messages });
      this.chat.messages = messages;
      await this.rejoin();
    }

    rejoin() {
      return this.chat.resumeStream();
    }

    retry(namesIt) {
      return this.chat.regenerate({ messageId: namesIt && this.chat.lastMessage.id });
    }

    leave() {
      return this.chat.stop();
    }
  };
}
