/** What both entries export. */

export { Code } from "@connectrpc/connect";
export type { WatchOptions } from "./client.js";
export type { CallOptions } from "./connection.js";
export type { Approver, Decision } from "./duties.js";
export { CallError, DraftDiscardedError, TurnFailedError, TurnkeepError } from "./errors.js";
export type { RetryOptions, StartOptions, StreamOptions, TurnOptions } from "./request.js";
export { type Tool, type ToolContext, type ToolDefinition, ToolError, tool } from "./tool.js";
export type { TextOptions } from "./transcript.js";
export type { Turn } from "./turn.js";
