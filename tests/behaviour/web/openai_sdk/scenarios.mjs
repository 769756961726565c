// Takes the folder that holds the SDK and the server's address, and prints what each step gave.
import { createRequire } from "node:module";

const [folder, baseURL] = process.argv.slice(2);
const { OpenAI } = createRequire(`${folder}/`)("openai");
const client = new OpenAI({ baseURL, apiKey: "unused" });
const model = "default";
const add = { name: "add", parameters: { type: "object" } };
const tools = [{ type: "function", ...add }];
const seen = {};

const first = await client.responses.stream({ model, input: "sum", tools }).finalResponse();
const call = first.output.find((item) => item.type === "function_call");
seen.first = [first.output_text ?? first.output[0].content[0].text, call.arguments];

const input = [{ type: "function_call_output", call_id: call.call_id, output: "3" }];
const second = await client.responses.create({ model, input, previous_response_id: first.id });
seen.second = second.output_text;

const rejoined = await client.responses.retrieve(second.id, { stream: true, starting_after: 1 });
seen.rejoined = [];
for await (const event of rejoined) seen.rejoined.push(event.type);

const waiting = await client.responses.create({ model, input: "wait", background: true });
seen.cancelled = (await client.responses.cancel(waiting.id)).status;
await client.responses.delete(waiting.id);
seen.deleted = await client.responses.retrieve(waiting.id).catch((error) => error.status);

const runner = client.chat.completions.runTools({
  model,
  stream: true,
  messages: [{ role: "user", content: "chat" }],
  tools: [{ type: "function", function: { ...add, function: () => "3" } }],
});
seen.chat = await runner.finalContent();
seen.failed = await client.responses.create({ model, input: "fail" }).catch((error) => error.code);
seen.models = (await client.models.list()).data.map((each) => each.id);
console.log(JSON.stringify(seen));
