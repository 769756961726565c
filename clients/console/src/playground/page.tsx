import { create } from "@bufbuild/protobuf";
import { useState } from "preact/hooks";
import { type AgentConfig, AgentConfigSchema, RunRequestSchema } from "turnkeep-client/v1";
import { Copy, Field } from "../parts/controls.js";
import { Dialog } from "../parts/dialogs.js";
import { Empty, Page, Problem, Scroller, State } from "../parts/layout.js";
import { Code, Folded } from "../parts/text.js";
import { address, call, hasToken } from "../server/connection.js";
import { useLoaded } from "../server/loading.js";
import { Actions } from "../session/actions.js";
import { Composer, type Message } from "../session/composer.js";
import { useSession } from "../session/log.js";
import { SessionBody } from "../session/page.js";
import { go, link, setQuery, useQuery } from "../shell/route.js";
import { SNIPPETS } from "./snippets.js";

type Settings = ReturnType<typeof useQuery>;

const TITLE_CHARACTERS = 60;

function configOf({ agent, model, tool, about, schema }: Settings): AgentConfig {
  return create(AgentConfigSchema, {
    agentId: agent,
    model,
    clientTools: tool ? [{ name: tool, description: about, inputSchemaJson: schema }] : [],
  });
}

export function Playground({ id }: { id?: string }) {
  return id ? <Chat key={id} id={id} /> : <NewChat />;
}

function NewChat() {
  const settings = useQuery();
  const agents = useLoaded("agents", (signal) => call("listAgents", {}, { signal }));
  const named = agents.data?.agents.map(({ agentId }): [string, string] => [agentId, agentId]);
  const bound = (name: string) => ({
    value: settings[name],
    onChange: (value: string) => setQuery({ [name]: value }),
  });

  async function start({ text, ...fields }: Message) {
    const { sessionId } = await call("start", {
      ...fields,
      task: text,
      config: configOf(settings),
      userId: settings.user,
      labels: { source: "playground" },
    });
    go(["playground", sessionId], settings);
    const title = [...text.replace(/\s+/g, " ").trim()].slice(0, TITLE_CHARACTERS).join("");
    await call("updateSession", { sessionId, title });
  }

  return (
    <Page title="Playground" actions={<AsCode task="Hello" />}>
      <div class="split">
        <div class="chat">
          <div class="conversation centred">
            <Empty title="Talk to an agent">
              This starts a real session, and its tools really run. If the server uses the embedded
              model, the first answer waits while that is downloaded and loaded.
            </Empty>
          </div>
          <Composer send={start} />
        </div>
        <Scroller class="side" label="Settings">
          <h2>Settings</h2>
          <Problem loaded={agents} />
          <Field
            label="Agent"
            options={[["", "The default"], ...(named ?? [])]}
            {...bound("agent")}
          />
          <Field label="Model" placeholder="The agent's own" {...bound("model")} />
          <Field label="End user" placeholder="None" {...bound("user")} />
          <Folded
            class="note"
            summary={`A client tool${settings.tool ? `: ${settings.tool}` : ""}`}
          >
            <p class="muted">When the model calls it, you type its result.</p>
            <Field label="Tool name" {...bound("tool")} />
            <Field label="What it does" {...bound("about")} />
            <Field label="JSON Schema of its arguments" rows={4} isCode {...bound("schema")} />
          </Folded>
        </Scroller>
      </div>
    </Page>
  );
}

function Chat({ id }: { id: string }) {
  const settings = useQuery();
  const { log, status } = useSession(id);
  const known = status.data;
  const first = log.events?.find((event) => event.kind.case === "userMessage")?.kind;
  return (
    <Page
      title="Playground"
      beside={known && <State state={known.state} />}
      actions={
        <>
          <a href={link(["playground"], { ...settings, request: "" })}>New chat</a>
          <AsCode task={first?.case === "userMessage" ? first.value.text : "Hello"} />
          {known && <Actions session={known} />}
        </>
      }
    >
      <SessionBody log={log} status={status}>
        <a href={link(["sessions", id])}>Open as a session</a>
      </SessionBody>
    </Page>
  );
}

function AsCode({ task }: { task: string }) {
  const settings = useQuery();
  const [language, setLanguage] = useState<keyof typeof SNIPPETS>();
  const config = configOf(settings);
  const request = create(RunRequestSchema, { task, config, userId: settings.user });
  const code = language && SNIPPETS[language](request, { address, needsToken: hasToken() });
  return (
    <>
      <button type="button" onClick={() => setLanguage("curl")}>
        Copy as code
      </button>
      {code && (
        <Dialog
          title="The call as code"
          isWide
          onClose={() => setLanguage(undefined)}
          actions={<Copy text={code} />}
        >
          <Field
            label="Language"
            options={Object.keys(SNIPPETS).map((name) => [name, name])}
            value={language}
            onChange={(name) => setLanguage(name as keyof typeof SNIPPETS)}
          />
          <Code>{code}</Code>
          <p class="muted">It sends the first message with these settings, and no attachments.</p>
        </Dialog>
      )}
    </>
  );
}
