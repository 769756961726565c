import { clone, create, equals, type MessageInitShape, merge } from "@bufbuild/protobuf";
import { randomId } from "./bytes.js";
import type { Approver } from "./duties.js";
import {
  type AgentConfig,
  AgentConfigSchema,
  OnBusy,
  type RunRequest,
  RunRequestSchema,
} from "./gen/v1.js";
import { byName, type Tool } from "./tool.js";

type RequestFields = Omit<
  Exclude<MessageInitShape<typeof RunRequestSchema>, RunRequest>,
  "task" | "$typeName"
>;

/** Each changes only what it names: in `config` or, with none, in the session's config. */
interface ConfigChanges {
  agentId?: string;
  model?: string;
  systemPrompt?: string;
  /** Added to the tools whose calls wait for a decision. */
  requireApproval?: readonly string[];
  /** Added to the tools, by name. A string names one of the server's own. */
  tools?: readonly (Tool | string)[];
}

/** The fields of `RunRequest`, and what this program does for the turn. */
export interface TurnOptions extends RequestFields, ConfigChanges {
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

export interface StartOptions extends Omit<TurnOptions, "handlers" | "approve"> {
  /** By default, now. */
  startTime?: Date;
}

/** `contextJson` is only for your own tools: the server has kept the turn's. */
export interface RetryOptions
  extends Omit<
    TurnOptions,
    "sessionId" | "sessionKey" | "userId" | "attachments" | "onBusy" | "attempt" | "labels"
  > {
  /** By default, the session's last turn. */
  turnId?: string;
}

export interface Plan {
  /** Common to `Run`, `RunStream` and `Start`. */
  fields: Omit<RunRequest, "$typeName">;
  tools: Map<string, Tool>;
  /** Whether the merged config may hold tools that no one is there to run. */
  inheritsTools: boolean;
  approve: Approver | undefined;
  signal: AbortSignal | undefined;
}

export function plan(task: string, options: TurnOptions): Plan {
  const { handlers = [], approve, signal, ...request } = options;
  const { agentId, model, systemPrompt, requireApproval = [], tools = [], ...given } = request;
  const unknown = Object.keys(given).find((key) => !(key in RunRequestSchema.field));
  if (unknown) {
    const hint = unknown in AgentConfigSchema.field ? ": it belongs in config" : "";
    throw new TypeError(`unknown option ${unknown}${hint}`);
  }
  const { $typeName: _, ...fields } = create(RunRequestSchema, { ...given, task });
  fields.requestId ||= randomId();
  const offered = tools.filter((each) => typeof each !== "string");
  for (const { spec } of offered) {
    if (spec.background && !spec.queue) {
      throw new TypeError(`${spec.name}: a background call outlasts its turn; give it a queue`);
    }
  }
  applyChanges(
    fields,
    create(AgentConfigSchema, {
      agentId,
      model,
      systemPrompt,
      requireApproval: [...requireApproval],
      clientTools: offered.map((each) => each.spec),
      tools: tools.filter((each) => typeof each === "string"),
    }),
  );
  const merged = !given.config && fields.config !== undefined;
  const continues = Boolean(fields.sessionId || fields.sessionKey);
  const inheritsTools = merged && (offered.length > 0 || (continues && agentId === undefined));
  const local = byName([...handlers, ...offered]);
  if (fields.onBusy === OnBusy.STEER && (local.size || approve)) {
    throw new TypeError("a message that steers takes no tools or approve: its turn has a caller");
  }
  return { fields, tools: local, inheritsTools, approve, signal };
}

/** Puts changes on top of the request's config or, with none, has the server put them on the session's. */
function applyChanges(fields: Plan["fields"], changes: AgentConfig): void {
  const empty = create(AgentConfigSchema);
  if (equals(AgentConfigSchema, changes, empty)) return;
  fields.mergeConfig ||= !fields.config;
  const config = clone(AgentConfigSchema, fields.config ?? empty);
  const names = changes.clientTools.map(({ name }) => name);
  config.clientTools = config.clientTools.filter(({ name }) => !names.includes(name));
  merge(AgentConfigSchema, config, changes);
  fields.config = config;
}
