import type { AgentInfo } from "turnkeep-client/v1";
import { Action } from "../parts/controls.js";
import { Badge, Empty, Facts, Page, Scroller, Shown, Tabs } from "../parts/layout.js";
import { call, can } from "../server/connection.js";
import { useLoaded } from "../server/loading.js";
import { go, link } from "../shell/route.js";
import { Editor } from "./editor.js";
import { Replays } from "./replays.js";
import { Versions } from "./versions.js";

export interface AgentProps {
  agent: AgentInfo;
  onChange(): void;
}

export function AgentPage({ id, tab = "config" }: { id: string; tab?: string }) {
  const loaded = useLoaded(id, async (signal) => {
    const { agents } = await call("listAgents", {}, { signal });
    return agents.find((each) => each.agentId === id) ?? null;
  });
  const known = loaded.data;
  const tabs = ["config", known?.isStored && "versions", can("run") && "replay"];
  async function remove() {
    await call("deleteAgent", { agentId: id });
    go(["agents"]);
  }
  const detail = "All its versions go. Its sessions' turns fail until they name another agent.";
  return (
    <Page
      title={id}
      beside={known && <Badge>version {known.version}</Badge>}
      actions={
        <>
          <a href={link(["sessions"], { agent: id })}>Its sessions</a>
          {can("run") && <a href={link(["playground"], { agent: id })}>Try it</a>}
          {known?.isStored && can("manage") && (
            <Action run={remove} ask={{ title: `Delete ${id}?`, detail }}>
              Delete
            </Action>
          )}
        </>
      }
    >
      <Tabs
        base={["agents", id]}
        current={tab}
        tabs={tabs.filter((each) => each !== false && each !== undefined)}
      />
      <Scroller label={tab}>
        <Shown loaded={loaded}>
          {(agent) => {
            if (!agent) return <Empty title="There is no such agent" />;
            if (tab === "replay" && can("run")) return <Replays agent={agent} />;
            if (!agent.isStored) return <OfTheFile agent={agent} />;
            const Tab = tab === "versions" ? Versions : Editor;
            return <Tab agent={agent} onChange={loaded.reload} />;
          }}
        </Shown>
      </Scroller>
    </Page>
  );
}

function OfTheFile({ agent }: { agent: AgentInfo }) {
  const facts = { About: agent.description, Model: agent.model, Tools: agent.tools.join(", ") };
  return (
    <>
      <Facts facts={facts} />
      <p class="muted">This agent is in the operator's turnkeep.toml, and is changed there.</p>
    </>
  );
}
