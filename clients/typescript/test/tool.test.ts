import assert from "node:assert/strict";
import { test } from "node:test";
import { z } from "zod";
import { CallError, Code, tool } from "../src/index.js";
import { answer } from "../src/tool.js";

const context = {
  callId: "c",
  sessionId: "s",
  contextJson: "",
  userId: "",
  signal: new AbortController().signal,
};

async function sent(run: () => Promise<unknown>, refusals: CallError[] = []) {
  const results: [string, boolean][] = [];
  await answer(run, context, async ({ content, isError }) => {
    if (refusals.length) throw refusals.pop();
    results.push([content, isError]);
  });
  return results;
}

test("numbers pass through a tool exactly, at any depth", async () => {
  const echo = tool({ name: "echo", run: (input) => input });
  const json = '{"a":[-9223372036854775808,9007199254740993,7,0.1],"b":"1234567890123456"}';
  assert.deepEqual(await sent(() => echo.invoke(json, context)), [[json, false]]);
});

test("a bigint is offered as an integer, and one that would refuse small ones is an error", () => {
  const define = (id: z.ZodType) => tool({ name: "t", input: z.object({ id }), run() {} });
  const { properties } = JSON.parse(define(z.coerce.bigint()).spec.inputSchemaJson);
  assert.deepEqual(properties, { id: { type: "integer" } });
  assert.throws(() => define(z.bigint()), /z\.coerce\.bigint/);
});

test("arguments that fail the schema name their field, and the function does not run", async () => {
  const strict = tool({ name: "t", input: z.object({ id: z.number() }), run: () => assert.fail() });
  const [result] = await sent(() => strict.invoke('{"id":9007199254740993}', context));
  assert.match(`${result}`, /^The arguments are not valid: id: .*,true$/);
});

test("a call that is withdrawn while its arguments are checked does not run", async () => {
  const wanted = new AbortController();
  const input = z.object({}).refine(async () => {
    wanted.abort(new Error("withdrawn"));
    return true;
  });
  const slow = tool({ name: "t", input, run: () => assert.fail("it ran") });
  await assert.rejects(slow.invoke("{}", { ...context, signal: wanted.signal }), /withdrawn/);
});

test("a result that the server refuses for its size is replaced by an error", async () => {
  const results = await sent(async () => "x", [new CallError("too large", Code.ResourceExhausted)]);
  assert.deepEqual(results, [
    ["The tool ran, but its result could not be stored: too large", true],
  ]);
});
