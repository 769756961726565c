/** The playground's call, as code. Whatever was typed stays a string, and the token stays out. */

import { type JsonObject, toJson } from "@bufbuild/protobuf";
import { type RunRequest, RunRequestSchema } from "turnkeep-client/v1";

interface Target {
  address: string;
  needsToken: boolean;
}

const shellQuoted = (text: string) => `'${text.replaceAll("'", `'\\''`)}'`;

function json(request: RunRequest, useProtoFieldName: boolean): string {
  const fields = toJson(RunRequestSchema, request, { useProtoFieldName }) as JsonObject;
  return JSON.stringify(fields, null, 2);
}

function curl(request: RunRequest, { address, needsToken }: Target): string {
  return [
    `curl ${shellQuoted(`${address}/turnkeep.v1.AgentRuntimeService/Run`)}`,
    "-H 'content-type: application/json'",
    ...(needsToken ? ['-H "authorization: Bearer $TURNKEEP_TOKEN"'] : []),
    `-d ${shellQuoted(json(request, true))}`,
  ].join(" \\\n  ");
}

/** The request holds only strings, lists and objects, whose JSON is also Python. */
function python(request: RunRequest, { needsToken }: Target): string {
  const { task, config, ...rest } = JSON.parse(json(request, true));
  const given = Object.entries(rest).map(([name, value]) => `${name}=${JSON.stringify(value)}`);
  if (config) given.push(`config=v1.AgentConfig(**${JSON.stringify(config)})`);
  return `${needsToken ? "import os\n\n" : ""}from turnkeep import v1
from turnkeep.client import Client

# This is the default gRPC address. Put your server's here.
with Client("127.0.0.1:50051"${needsToken ? ', token=os.environ["TURNKEEP_TOKEN"]' : ""}) as client:
    result = client.run(
        ${[JSON.stringify(task), ...given].join(",\n        ")},
    )
    print(result.output)`;
}

function typescript(request: RunRequest, { address, needsToken }: Target): string {
  const options = needsToken ? ", { token: process.env.TURNKEEP_TOKEN }" : "";
  return `import { Client } from "turnkeep-client/browser";

const client = new Client(${JSON.stringify(address)}${options});
const { result } = await client.call("run", ${json(request, false)});
console.log(result?.output);`;
}

export const SNIPPETS = { curl, Python: python, TypeScript: typescript };
