import { useEffect } from "preact/hooks";
import {
  type AgentInfo,
  type AgentResult,
  AgentState,
  Role,
  type Session,
} from "turnkeep-client/v1";
import { Whole } from "../parts/blobs.js";
import { Action, Field } from "../parts/controls.js";
import { dotted, spent } from "../parts/format.js";
import { Badge, Empty, More, Shown, State } from "../parts/layout.js";
import { Code, Markdown } from "../parts/text.js";
import { call, caller } from "../server/connection.js";
import { type Loaded, useLoaded, usePages } from "../server/loading.js";
import { nameOf } from "../sessions/list.js";
import { link, setQuery, useQuery } from "../shell/route.js";
import { choices, useVersions } from "./versions.js";

const PAGE_SIZE = 10;
const POLL_MS = 700;
const ENDED = [AgentState.COMPLETED, AgentState.FAILED, AgentState.INTERRUPTED];

/**
 * The last turn of each of an agent's sessions, or the one turn that the address names, beside a
 * replay. The address also names the replays.
 */
export function Replays({ agent }: { agent: AgentInfo }) {
  const { agentId } = agent;
  const query = useQuery();
  const versions = useVersions(agentId, agent.isStored).data ?? [];
  const pages = usePages<Session>(`${agentId} ${query.turn}`, async (pageToken, signal) => {
    if (query.session && query.turn) {
      const { session } = await call("status", { sessionId: query.session }, { signal });
      return [session ? [{ ...session, turnId: query.turn }] : [], ""];
    }
    const filters = { agentId, owner: caller().owner, states: ENDED, pageSize: PAGE_SIZE };
    const page = await call("listSessions", { ...filters, pageToken }, { signal });
    return [page.sessions, page.nextPageToken];
  });
  async function replay({ sessionId, turnId }: Session) {
    const pinned = query.version ? `${agentId}@${query.version}` : agentId;
    const config = { agentId: pinned, model: query.model };
    const made = await call("replayTurn", { sessionId, turnId, config });
    setQuery({ [turnId]: made.sessionId });
  }
  async function replayAll() {
    for (const session of pages.data ?? []) await replay(session);
  }
  return (
    <>
      <p class="muted">
        A replay calls the model again, at its usual price. No tool runs: each call gets the result
        that was recorded. For a session's earlier turn, open the session and choose Replay there.
      </p>
      <div class="row fields">
        <Field
          label="Replay with"
          options={[["", "The current version"], ...choices(versions)]}
          value={query.version}
          onChange={(version) => setQuery({ version })}
        />
        <Field
          label="Model"
          placeholder="The agent's own"
          value={query.model}
          onChange={(model) => setQuery({ model })}
        />
        <Action class="primary" run={replayAll} disabled={!pages.data?.length}>
          Replay all shown
        </Action>
      </div>
      <Shown loaded={pages}>
        {(sessions) =>
          sessions.length ? (
            sessions.map((session) => (
              <Pair
                key={session.turnId}
                session={session}
                replayId={query[session.turnId]}
                replay={() => replay(session)}
              />
            ))
          ) : (
            <Empty title="This agent has no finished turns to replay" />
          )
        }
      </Shown>
      <More pages={pages} />
    </>
  );
}

/** It asks again until the turn ends, since a call that waited would hold a connection. */
function useResult(sessionId?: string, turnId?: string): Loaded<AgentResult | undefined> {
  const loaded = useLoaded(`${sessionId}`, async (signal) => {
    if (!sessionId) return undefined;
    return (await call("wait", { sessionId, turnId, immediate: true }, { signal })).result;
  });
  const { data, reload } = loaded;
  useEffect(() => {
    if (!data || data.done) return;
    const timer = setTimeout(reload, POLL_MS);
    return () => clearTimeout(timer);
  }, [data, reload]);
  return loaded;
}

function Pair(props: { session: Session; replayId?: string; replay(): Promise<void> }) {
  const { session, replayId } = props;
  const recorded = useResult(session.sessionId, session.turnId);
  const replayed = useResult(replayId);
  const task = recorded.data?.messages.find((message) => message.role === Role.USER)?.text;
  return (
    <article class="card stack" aria-label={nameOf(session)}>
      <div class="row">
        <strong class="grow clipped">{task || nameOf(session)}</strong>
        {replayed.data?.toolResults.some((each) => each.diverged) && (
          <Badge tone="warn">made other calls</Badge>
        )}
        <Action run={props.replay}>Replay</Action>
      </div>
      <div class="pair">
        <Side title="Recorded" loaded={recorded} />
        {replayId ? (
          <Side title="Replayed" loaded={replayed} />
        ) : (
          <p class="muted">Not replayed.</p>
        )}
      </div>
    </article>
  );
}

function Side({ title, loaded }: { title: string; loaded: Loaded<AgentResult | undefined> }) {
  return (
    <div class="stack">
      <Shown loaded={loaded}>
        {(result) =>
          result && (
            <>
              <div class="byline">
                <a href={link(["sessions", result.sessionId])}>{title}</a>
                <State state={result.state} />
                {dotted(
                  result.agentVersion && `version ${result.agentVersion}`,
                  spent(result.usage),
                )}
              </div>
              {result.toolCalls.length > 0 && (
                <Code>
                  {result.toolCalls.map((each) => `${each.name} ${each.argumentsJson}`).join("\n")}
                </Code>
              )}
              {result.error && <p class="notice bad">{result.error.message}</p>}
              <Whole sessionId={result.sessionId} blobId={result.outputBlobId} text={result.output}>
                {(text) => <Markdown text={text} />}
              </Whole>
            </>
          )
        }
      </Shown>
    </div>
  );
}
