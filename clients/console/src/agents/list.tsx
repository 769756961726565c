import { useState } from "preact/hooks";
import { Field, Form, Submit } from "../parts/controls.js";
import { Dialog } from "../parts/dialogs.js";
import { dotted } from "../parts/format.js";
import { Badge, Empty, Page, Scroller, Shown } from "../parts/layout.js";
import { call, can } from "../server/connection.js";
import { useLoaded } from "../server/loading.js";
import { go, link } from "../shell/route.js";
import { isOvertaken } from "./editor.js";

export function AgentList() {
  const loaded = useLoaded("agents", (signal) => call("listAgents", {}, { signal }));
  return (
    <Page title="Agents" actions={can("manage") && <NewAgent />}>
      <Scroller label="Named agents" class="narrow">
        <Shown loaded={loaded}>
          {({ agents }) =>
            agents.length ? (
              agents.map((agent) => (
                <a
                  key={agent.agentId}
                  class="card stack"
                  href={link(["agents", agent.agentId])}
                  data-row
                >
                  <span class="row">
                    <strong class="grow">{agent.agentId}</strong>
                    {agent.isDefault && <Badge tone="busy">default</Badge>}
                    <Badge>{agent.isStored ? `version ${agent.version}` : "from the file"}</Badge>
                  </span>
                  <span class="muted">{dotted(agent.description, agent.model)}</span>
                </a>
              ))
            ) : (
              <Empty title="No named agents yet">
                An agent is a prompt, a model and tools under one name.
              </Empty>
            )
          }
        </Shown>
      </Scroller>
    </Page>
  );
}

function NewAgent() {
  const [agentId, setAgentId] = useState<string>();
  async function make() {
    try {
      await call("putAgent", { agentId, config: {}, baseVersion: 0 });
    } catch (failure) {
      throw isOvertaken(failure)
        ? new Error(`There is already an agent named ${agentId}.`)
        : failure;
    }
    go(["agents", agentId ?? ""]);
  }
  return (
    <>
      <button type="button" class="primary" onClick={() => setAgentId("")}>
        New agent
      </button>
      {agentId !== undefined && (
        <Dialog
          title="New agent"
          closer="Cancel"
          actions={<Submit form="new-agent">Create</Submit>}
          onClose={() => setAgentId(undefined)}
        >
          <Form id="new-agent" action={make}>
            <Field label="Name" value={agentId} onChange={setAgentId} required />
          </Form>
        </Dialog>
      )}
    </>
  );
}
