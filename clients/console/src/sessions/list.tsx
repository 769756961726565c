import { useRef } from "preact/hooks";
import { AgentState, type Session } from "turnkeep-client/v1";
import { Virtualizer, type VirtualizerHandle } from "virtua";
import { Field, Filter } from "../parts/controls.js";
import { count, dollars, tokens, words } from "../parts/format.js";
import { Empty, Page, Shown, State, When } from "../parts/layout.js";
import { call, can } from "../server/connection.js";
import { useLoaded } from "../server/loading.js";
import { link, setQuery, useQuery } from "../shell/route.js";
import { useRows } from "./rows.js";

const NEAR_END_PIXELS = 1200;
const STATES = Object.keys(AgentState)
  .filter((name) => /^[A-Z]/.test(name) && name !== "UNSPECIFIED")
  .map((name): [string, string] => [name.toLowerCase(), words(name)]);

export function nameOf(session: Session): string {
  return session.title || session.sessionKey || session.sessionId;
}

export function agentOf({ config }: Session): string {
  return config?.agentId || config?.backend || config?.model || "";
}

export function SessionList() {
  const query = useQuery();
  const { loaded, more } = useRows(query);
  const list = useRef<VirtualizerHandle>(null);
  const isFiltered = Object.keys(query).length > 0;
  function onScroll(offset: number) {
    const { scrollSize = 0, viewportSize = 0 } = list.current ?? {};
    if (offset + viewportSize > scrollSize - NEAR_END_PIXELS) more();
  }
  return (
    <Page title="Sessions" actions={isFiltered && <a href={link(["sessions"])}>Clear filters</a>}>
      <Filters />
      <Shown loaded={loaded}>
        {({ sessions, isIncomplete }) => (
          <>
            {isIncomplete && (
              <p class="notice warn">The search index is being built, so some may be missing.</p>
            )}
            {sessions.length ? (
              <section class="list" aria-label="Sessions">
                <Heads />
                <Virtualizer ref={list} data={sessions} onScroll={onScroll} bufferSize={400}>
                  {(session: Session) => <Row key={session.sessionId} session={session} />}
                </Virtualizer>
              </section>
            ) : isFiltered ? (
              <Empty title="No session passes these filters" />
            ) : (
              <Empty title="No sessions yet">
                {can("run") && <a href={link(["playground"])}>Start one in the playground</a>}
              </Empty>
            )}
          </>
        )}
      </Shown>
    </Page>
  );
}

function Filters() {
  const query = useQuery();
  const { data } = useLoaded("agents", (signal) => call("listAgents", {}, { signal }));
  const agents = new Set([...(data?.agents.map((each) => each.agentId) ?? []), query.agent ?? ""]);
  agents.delete("");
  const bound = (name: string) => ({
    value: query[name],
    onChange: (value: string) => setQuery({ [name]: value }),
  });
  return (
    <search class="filters">
      <Filter label="Search" type="search" placeholder="Words in messages" isMain {...bound("q")} />
      <Field label="State" options={[["", "any"], ...STATES]} {...bound("state")} />
      <Field
        label="Agent"
        options={[["", "any"], ...[...agents].map((id): [string, string] => [id, id])]}
        {...bound("agent")}
      />
      <Filter label="User" {...bound("user")} />
      <Filter label="Label" placeholder="key=value" {...bound("label")} />
      <Filter label="From" type="datetime-local" {...bound("from")} />
      <Filter label="To" type="datetime-local" {...bound("to")} />
    </search>
  );
}

function Heads() {
  return (
    <div class="session-row heads wide-only" aria-hidden="true">
      <span>Session</span>
      <span>State</span>
      <span>Agent</span>
      <span>User</span>
      <span class="number">Tokens</span>
      <span class="number">Cost</span>
      <span class="number">Updated</span>
    </div>
  );
}

function Row({ session }: { session: Session }) {
  const cost = session.usage?.costMicros;
  const labels = Object.entries(session.labels).map((pair) => pair.join("="));
  return (
    <a class="session-row" href={link(["sessions", session.sessionId])} data-row>
      <span class="clipped">
        <strong>{nameOf(session)}</strong>{" "}
        <span class="muted">{[can("admin") ? session.owner : "", ...labels].join(" ")}</span>
      </span>
      <span>
        <State state={session.state} />
      </span>
      <span class="clipped muted">{agentOf(session)}</span>
      <span class="clipped muted wide-only">{session.userId}</span>
      <span class="number muted wide-only">{count(tokens(session.usage))}</span>
      <span class="number muted wide-only">{cost === undefined ? "" : dollars(cost)}</span>
      <span class="number muted">
        <When time={session.updateTime} />
      </span>
    </a>
  );
}
