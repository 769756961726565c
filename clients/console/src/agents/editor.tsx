import { fromJsonString, type JsonObject, toJson } from "@bufbuild/protobuf";
import { useState } from "preact/hooks";
import { CallError } from "turnkeep-client/browser";
import { AgentConfigSchema, type AgentVersion, ErrorReason } from "turnkeep-client/v1";
import { Field, Form, Submit } from "../parts/controls.js";
import { confirm, type Question, tell } from "../parts/dialogs.js";
import { Shown } from "../parts/layout.js";
import { call, can } from "../server/connection.js";
import { useLoaded } from "../server/loading.js";
import type { AgentProps } from "./agent.js";

/** A version as the texts that a person edits and compares. */
export function textsOf({ description, config }: AgentVersion) {
  const json = config ? toJson(AgentConfigSchema, config, { useProtoFieldName: true }) : {};
  const { model = "", systemPrompt: prompt = "" } = config ?? {};
  // One that is set but empty stays in the JSON, since an empty field on the page means unset.
  const rest = { ...(json as JsonObject) };
  if (model) delete rest.model;
  if (prompt) delete rest.system_prompt;
  return { description, model, prompt, rest: JSON.stringify(rest, null, 2) };
}

export async function versionOf(agentId: string, throughVersion: number, signal?: AbortSignal) {
  const request = { agentId, throughVersion, pageSize: 1 };
  const { versions } = await call("listAgentVersions", request, { signal });
  if (!versions[0]) throw new Error(`There is no version ${throughVersion}.`);
  return versions[0];
}

export function Editor({ agent, onChange }: AgentProps) {
  const loaded = useLoaded(agent.agentId, (signal) =>
    versionOf(agent.agentId, Number(agent.version), signal),
  );
  return (
    <Shown loaded={loaded}>
      {(version) => <Fields agent={agent} onChange={onChange} from={version} />}
    </Shown>
  );
}

export function isOvertaken(failure: unknown): boolean {
  return failure instanceof CallError && failure.reason === ErrorReason.AGENT_VERSION_CONFLICT;
}

function overtakenBy(version: number): Question {
  if (!version) {
    return { title: "This agent was deleted while you edited", detail: "Saving makes it anew." };
  }
  return {
    title: `Version ${version} became current while you edited`,
    detail: `Yours would not have its changes. Version ${version} would stay in the list of versions.`,
  };
}

function Fields({ agent: { agentId }, onChange, from }: AgentProps & { from: AgentVersion }) {
  const [texts, setTexts] = useState(textsOf(from));
  const [base, setBase] = useState(from.version);
  const bound = (name: keyof typeof texts) => ({
    value: texts[name],
    onChange: (value: string) => setTexts((now) => ({ ...now, [name]: value })),
  });

  async function save(baseVersion: number): Promise<void> {
    const config = fromJsonString(AgentConfigSchema, texts.rest.trim() || "{}");
    if (texts.model) config.model = texts.model;
    if (texts.prompt) config.systemPrompt = texts.prompt;
    const { description } = texts;
    try {
      const { version } = await call("putAgent", { agentId, description, config, baseVersion });
      setBase(version);
      tell(`Version ${version} is now current.`);
      onChange();
    } catch (failure) {
      if (!isOvertaken(failure)) throw failure;
      const { agents } = await call("listAgents", {});
      const current = Number(agents.find((each) => each.agentId === agentId)?.version ?? 0);
      if (await confirm(overtakenBy(current), "Save mine anyway")) await save(current);
    }
  }

  return (
    <Form action={() => save(base)}>
      <fieldset class="stack editor" disabled={!can("manage")}>
        <Field label="Description" {...bound("description")} />
        <Field label="Model" placeholder="The server's default" {...bound("model")} />
        <Field label="System prompt" rows={10} {...bound("prompt")} />
        <Field label="Other fields of AgentConfig, as JSON" rows={8} isCode {...bound("rest")} />
        {can("manage") && <Submit>Save as a new version</Submit>}
      </fieldset>
    </Form>
  );
}
