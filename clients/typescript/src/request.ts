import { randomUUID } from "node:crypto";
import { clone, create, type MessageInitShape } from "@bufbuild/protobuf";
import type { Approver } from "./duties.js";
import { AgentConfigSchema, OnBusy, type RunRequest, RunRequestSchema } from "./gen/v1.js";
import { byName, type Tool } from "./tool.js";

type RequestFields = Omit<
  Exclude<MessageInitShape<typeof RunRequestSchema>, RunRequest>,
  "task" | "$typeName"
>;

/** The fields of `RunRequest`, and what this program does for the turn. */
export interface TurnOptions extends RequestFields {
  /** Added to `config`. A string names one of the server's own. */
  tools?: readonly (Tool | string)[];
  /** Run if they are called, but not offered: for the client tools of a named agent or subagent. */
  handlers?: readonly Tool[];
  /** Without it, approvals are left to someone else. */
  approve?: Approver;
  /** Stops waiting, and aborts the tools' signals. The turn goes on. */
  signal?: AbortSignal;
}

export interface StreamOptions extends TurnOptions {
  /** Interrupt the turn if the stream is closed, aborted or cut. */
  abortOnCancel?: boolean;
}

export interface Plan {
  /** Common to `Run`, `RunStream` and `Start`. */
  fields: Omit<RunRequest, "$typeName">;
  tools: Map<string, Tool>;
  approve: Approver | undefined;
  signal: AbortSignal | undefined;
}

export function plan(task: string, options: TurnOptions): Plan {
  const { tools = [], handlers = [], approve, signal, ...given } = options;
  const unknown = Object.keys(given).find((key) => !(key in RunRequestSchema.field));
  if (unknown) {
    const hint = unknown in AgentConfigSchema.field ? ": it belongs in config" : "";
    throw new TypeError(`unknown option ${unknown}${hint}`);
  }
  const { $typeName: _, ...fields } = create(RunRequestSchema, { ...given, task });
  fields.requestId ||= randomUUID();
  const offered = tools.filter((each) => typeof each !== "string");
  if (tools.length) {
    fields.config = clone(AgentConfigSchema, fields.config ?? create(AgentConfigSchema));
    fields.config.clientTools.push(...offered.map((each) => each.spec));
    fields.config.tools.push(...tools.filter((each) => typeof each === "string"));
  }
  const local = byName([...handlers, ...offered]);
  if (fields.onBusy === OnBusy.STEER && (local.size || approve)) {
    throw new TypeError("a message that steers takes no tools or approve: its turn has a caller");
  }
  return { fields, tools: local, approve, signal };
}
