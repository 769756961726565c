export { Code } from "@connectrpc/connect";
export { Client, type WatchOptions } from "./client.js";
export type { CallOptions, ClientOptions } from "./connection.js";
export type { Approver, Decision } from "./duties.js";
export { CallError, TurnFailedError, TurnkeepError } from "./errors.js";
export type { StreamOptions, TurnOptions } from "./request.js";
export { type Tool, type ToolContext, type ToolDefinition, ToolError, tool } from "./tool.js";
export type { TextOptions, Turn } from "./turn.js";
export type { WorkOptions } from "./worker.js";
