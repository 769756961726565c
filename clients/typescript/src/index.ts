export { Client, type ClientOptions } from "./node-client.js";
export * from "./shared.js";
export type { WorkOptions } from "./worker.js";
