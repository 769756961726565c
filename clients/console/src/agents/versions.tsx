import { structuredPatch } from "diff";
import type { AgentVersion } from "turnkeep-client/v1";
import { Action, Field } from "../parts/controls.js";
import { Badge, More, Shown, When } from "../parts/layout.js";
import { Diff } from "../parts/text.js";
import { call, can } from "../server/connection.js";
import { useLoaded, usePages } from "../server/loading.js";
import { setQuery, useQuery } from "../shell/route.js";
import type { AgentProps } from "./agent.js";
import { textsOf, versionOf } from "./editor.js";

const DIFF_MS = 1000;
const PARTS = {
  description: "Description",
  model: "Model",
  prompt: "System prompt",
  rest: "Other fields",
};

export function useVersions(agentId: string, isStored = true) {
  return usePages<AgentVersion>(agentId, async (pageToken, signal) => {
    if (!isStored) return [[], ""];
    const page = await call("listAgentVersions", { agentId, pageToken }, { signal });
    return [page.versions, page.nextPageToken];
  });
}

export function choices(versions: AgentVersion[]): [string, string][] {
  return versions.map(({ version }) => [`${version}`, `Version ${version}`]);
}

export function Versions({ agent, onChange }: AgentProps) {
  const { agentId } = agent;
  const pages = useVersions(agentId);
  const query = useQuery();
  const detail = "Turns that start from now on use it. The other versions are kept.";
  return (
    <Shown loaded={pages}>
      {(versions) => {
        const to = query.to ?? `${versions[0]?.version}`;
        const from = query.from ?? `${versions[1]?.version ?? to}`;
        const options = choices(versions);
        return (
          <div class="versions">
            <div class="stack">
              {versions.map(({ version, principal, createTime }) => (
                <div key={version} class="card row">
                  <strong>Version {version}</strong>
                  <span class="muted grow">
                    {principal} <When time={createTime} />
                  </span>
                  {`${version}` === agent.version ? (
                    <Badge tone="good">current</Badge>
                  ) : (
                    can("manage") && (
                      <Action
                        run={() => call("setAgentVersion", { agentId, version }).then(onChange)}
                        ask={{ title: `Make version ${version} current?`, detail }}
                      >
                        {version < Number(agent.version) ? "Roll back" : "Make current"}
                      </Action>
                    )
                  )}
                </div>
              ))}
              <More pages={pages} />
            </div>
            <div class="stack">
              <div class="row">
                <Field
                  label="Compare"
                  options={options}
                  value={from}
                  onChange={(from) => setQuery({ from })}
                />
                <Field
                  label="With"
                  options={options}
                  value={to}
                  onChange={(to) => setQuery({ to })}
                />
              </div>
              <Comparison agentId={agentId} from={Number(from)} to={Number(to)} />
            </div>
          </div>
        );
      }}
    </Shown>
  );
}

function patchOf(before: string, after: string): string {
  const patch = structuredPatch("", "", `${before}\n`, `${after}\n`, "", "", { timeout: DIFF_MS });
  if (!patch) return `${before.replace(/^/gm, "-")}\n${after.replace(/^/gm, "+")}`;
  return patch.hunks.map((hunk) => hunk.lines.join("\n")).join("\n@@\n");
}

function Comparison({ agentId, from, to }: { agentId: string; from: number; to: number }) {
  const loaded = useLoaded(`${from} ${to}`, async (signal) => {
    const before = textsOf(await versionOf(agentId, from, signal));
    const after = textsOf(await versionOf(agentId, to, signal));
    return (Object.keys(PARTS) as (keyof typeof PARTS)[])
      .filter((part) => before[part] !== after[part])
      .map((part) => ({ title: PARTS[part], patch: patchOf(before[part], after[part]) }));
  });
  return (
    <Shown loaded={loaded}>
      {(parts) =>
        parts.length ? (
          parts.map(({ title, patch }) => (
            <div key={title} class="stack">
              <h2>{title}</h2>
              <Diff patch={patch} />
            </div>
          ))
        ) : (
          <p class="muted">They are the same.</p>
        )
      }
    </Shown>
  );
}
