import { fromJsonString, type JsonObject, toJson } from "@bufbuild/protobuf";
import { useState } from "preact/hooks";
import { CallError } from "turnkeep-client/browser";
import { AgentConfigSchema, type AgentVersion, ErrorReason } from "turnkeep-client/v1";
import { Field, Form, Submit } from "../parts/controls.js";
import { confirm, tell } from "../parts/dialogs.js";
import { Shown } from "../parts/layout.js";
import { call, can } from "../server/connection.js";
import { useLoaded } from "../server/loading.js";
import type { AgentProps } from "./agent.js";

/** A version as the texts that a person edits and compares. */
export function textsOf({ description, config }: AgentVersion) {
  const json = config ? toJson(AgentConfigSchema, config, { useProtoFieldName: true }) : {};
  const { model: _model, system_prompt: _prompt, ...rest } = json as JsonObject;
  const { model = "", systemPrompt: prompt = "" } = config ?? {};
  return { description, model, prompt, rest: JSON.stringify(rest, null, 2) };
}

export async function versionOf(agentId: string, throughVersion: number, signal?: AbortSignal) {
  const request = { agentId, throughVersion, pageSize: 1 };
  const { versions, currentVersion } = await call("listAgentVersions", request, { signal });
  if (!versions[0]) throw new Error(`There is no version ${throughVersion}.`);
  return { version: versions[0], currentVersion };
}

export function Editor({ agent, onChange }: AgentProps) {
  const loaded = useLoaded(agent.agentId, (signal) =>
    versionOf(agent.agentId, Number(agent.version), signal),
  );
  return (
    <Shown loaded={loaded}>
      {({ version }) => <Fields agent={agent} onChange={onChange} from={version} />}
    </Shown>
  );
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
      const isOvertaken =
        failure instanceof CallError && failure.reason === ErrorReason.AGENT_VERSION_CONFLICT;
      if (!isOvertaken) throw failure;
      const { currentVersion } = await versionOf(agentId, 0);
      const title = `Version ${currentVersion} became current while you edited`;
      const detail = "Yours would not have its changes. It would stay in the list of versions.";
      if (await confirm({ title, detail }, "Save mine anyway")) await save(currentVersion);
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
