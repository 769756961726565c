import { create, isMessage } from "@bufbuild/protobuf";
import { durationFromMs } from "@bufbuild/protobuf/wkt";
import { Code } from "@connectrpc/connect";
import type { StandardJSONSchemaV1, StandardSchemaV1 } from "@standard-schema/spec";
import { isInteger, parse, stringify } from "lossless-json";
import { CallError } from "./errors.js";
import { type ToolResult, ToolResultSchema, type ToolSpec, ToolSpecSchema } from "./gen/v1.js";

/** What a tool can know about its call. */
export interface ToolContext {
  /** The same if the call runs again, so it serves as an idempotency key. */
  callId: string;
  sessionId: string;
  /** The request's `contextJson`. May be empty. */
  contextJson: string;
  /** The session's end user, for a worker. A caller's own tool is told the request's. */
  userId: string;
  /** Aborts once the result is no longer wanted. */
  signal: AbortSignal;
}

export interface ToolDefinition<Input> {
  name: string;
  description?: string;
  /** An object schema of zod, or of any library with Standard Schema and its JSON Schema. */
  input?: StandardSchemaV1<unknown, Input> & StandardJSONSchemaV1<unknown, Input>;
  /** A string or a `ToolResult` is sent as it is, and anything else as JSON. */
  run: (input: Input, context: ToolContext) => unknown;
  timeoutMs?: number;
  /** As in `ToolSpec`: with a queue, a worker runs the calls. */
  queue?: string;
  sticky?: boolean;
  idempotent?: boolean;
  /** A reply's calls to the tools that set this run one at a time, in order. */
  sequential?: boolean;
  /** The turn goes on without the result, which starts a new one. It needs a `queue`. */
  background?: boolean;
}

export interface Tool {
  readonly spec: ToolSpec;
  /** Checks the arguments, and runs the function. */
  invoke(argumentsJson: string, context: ToolContext): Promise<unknown>;
}

/** Throw it to give the model an error in exactly your own words. */
export class ToolError extends Error {
  override name = "ToolError";
}

/** Describes a typed function for a model. */
export function tool<Input = unknown>(definition: ToolDefinition<Input>): Tool {
  const { name, description, input, timeoutMs } = definition;
  const { queue, sticky, idempotent, sequential, background } = definition;
  const handling = { queue, sticky, idempotent, sequential, background };
  const spec = create(ToolSpecSchema, { name, description, ...handling });
  if (input) spec.inputSchemaJson = schemaJson(name, input);
  if (timeoutMs !== undefined) spec.timeout = durationFromMs(timeoutMs);
  return {
    spec,
    async invoke(argumentsJson, context) {
      const given = parseExactly(argumentsJson || "{}");
      const checked = (await input?.["~standard"].validate(given)) ?? { value: given as Input };
      context.signal.throwIfAborted(); // A check may take long enough for the call to be withdrawn.
      if (!checked.issues) return definition.run(checked.value, context);
      throw new ToolError(
        `The arguments are not valid: ${checked.issues.map(describe).join("; ")}`,
      );
    },
  };
}

export function byName(tools: readonly Tool[]): Map<string, Tool> {
  const found = new Map<string, Tool>();
  for (const each of tools) {
    if (found.has(each.spec.name)) throw new TypeError(`two tools are named ${each.spec.name}`);
    found.set(each.spec.name, each);
  }
  return found;
}

/** Stands in for a tool that this program has no function for, and tells the model so. */
export function absent(name: string): Tool {
  const message = `The tool "${name}" did not run: the program that was asked has no function for it.`;
  const invoke = () => Promise.reject(new ToolError(message));
  return { spec: create(ToolSpecSchema, { name }), invoke };
}

/** Runs a call and sends what came of it. A tool that gives up when aborted has nothing to send. */
export async function answer(
  run: () => Promise<unknown>,
  { callId, signal }: ToolContext,
  send: (result: ToolResult) => Promise<unknown>,
): Promise<void> {
  const failure = (content: string) => create(ToolResultSchema, { content, isError: true });
  let result: ToolResult;
  try {
    signal.throwIfAborted();
    result = resultOf(await run());
  } catch (error) {
    if (signal.aborted) return;
    result = failure(error instanceof ToolError ? error.message : String(error));
  }
  try {
    await send({ ...result, toolCallId: callId });
  } catch (error) {
    const forItsContent = [Code.InvalidArgument, Code.ResourceExhausted];
    if (!(error instanceof CallError && forItsContent.includes(error.code))) throw error;
    const content = `The tool ran, but its result could not be stored: ${error.message}`;
    await send({ ...failure(content), toolCallId: callId });
  }
}

function resultOf(value: unknown): ToolResult {
  if (isMessage(value, ToolResultSchema)) return value;
  const content = typeof value === "string" ? value : (stringify(value) ?? "");
  return create(ToolResultSchema, { content });
}

/** An integer that a `number` would round becomes a `bigint`. */
function parseExactly(json: string): unknown {
  if (!/\d{16}/.test(json)) return JSON.parse(json); // Many times faster, and exact below that.
  return parse(json, null, (digits) => {
    const number = Number(digits);
    return isInteger(digits) && !Number.isSafeInteger(number) ? BigInt(digits) : number;
  });
}

interface ZodNode {
  zodSchema: { _zod: { def: { type: string; coerce?: boolean } } };
  jsonSchema: { type?: string };
}

function schemaJson(name: string, input: StandardJSONSchemaV1): string {
  // zod has no JSON Schema for a bigint unless it is told one.
  const override = ({ zodSchema, jsonSchema }: ZodNode) => {
    const { type, coerce } = zodSchema._zod.def;
    if (type !== "bigint") return;
    if (!coerce)
      throw new TypeError(`${name}: use z.coerce.bigint(), as small integers are numbers`);
    jsonSchema.type = "integer";
  };
  const { vendor, jsonSchema } = input["~standard"];
  if (!jsonSchema) throw new TypeError(`${name}: its input has no JSON Schema; zod has from 4.2`);
  const libraryOptions = vendor === "zod" ? { unrepresentable: "any", override } : undefined;
  const { $schema: _, ...schema } = jsonSchema.input({ target: "draft-2020-12", libraryOptions });
  return stringify(schema) ?? "";
}

function describe({ path = [], message }: StandardSchemaV1.Issue): string {
  const keys = path.map((step) => String(typeof step === "object" ? step.key : step));
  return `${keys.join(".") || "arguments"}: ${message}`;
}
