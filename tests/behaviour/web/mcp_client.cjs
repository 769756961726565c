// Calls a tool with the TypeScript SDK, allows what it asks, and prints each step.
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StreamableHTTPClientTransport } = require("@modelcontextprotocol/sdk/client/streamableHttp.js");
const { ElicitRequestSchema } = require("@modelcontextprotocol/sdk/types.js");

async function main(url, name, task) {
  const client = new Client({ name: "test", version: "1" }, { capabilities: { elicitation: {} } });
  client.setRequestHandler(ElicitRequestSchema, () => ({ action: "accept", content: { allow: true } }));
  // By default it tries twice, and a busy machine can take longer than that to restart a server.
  const reconnectionOptions = {
    maxRetries: 40,
    initialReconnectionDelay: 1000,
    maxReconnectionDelay: 30000,
    reconnectionDelayGrowFactor: 1.5,
  };
  await client.connect(new StreamableHTTPClientTransport(new URL(url), { reconnectionOptions }));
  await client.listTools(); // So that it checks the result against the tool's schema.
  const onprogress = ({ message }) => console.log(message);
  const result = await client.callTool({ name, arguments: { task } }, undefined, { onprogress, timeout: 120000 });
  console.log(result.structuredContent.output);
  await client.close();
}

main(...process.argv.slice(2));
