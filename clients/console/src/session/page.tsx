import type { ComponentChildren } from "preact";
import type { Session } from "turnkeep-client/v1";
import { date, spent } from "../parts/format.js";
import { Empty, Facts, Page, Scroller, Shown, State } from "../parts/layout.js";
import { call, can } from "../server/connection.js";
import { nameOf } from "../sessions/list.js";
import { link } from "../shell/route.js";
import { Actions, takesMessages } from "./actions.js";
import { Composer, type Message } from "./composer.js";
import { Conversation } from "./conversation.js";
import { Trace } from "./entry.js";
import { useSession } from "./log.js";
import { Pending } from "./pending.js";
import { Timeline } from "./timeline.js";

export function SessionPage({ id }: { id: string }) {
  const { log, status } = useSession(id);
  const session = status.data;
  return (
    <Page
      title={session ? nameOf(session) : "Session"}
      beside={session && <State state={session.state} />}
      actions={session && <Actions session={session} />}
    >
      <SessionBody log={log} status={status}>
        {session && <Details session={session} />}
      </SessionBody>
    </Page>
  );
}

/** The conversation and, beside it, the children and the timeline. */
export function SessionBody(
  props: ReturnType<typeof useSession> & { children: ComponentChildren },
) {
  const { log, status } = props;
  const send = ({ text, ...fields }: Message) =>
    call("sendMessage", { sessionId: log.sessionId, message: text, ...fields });
  return (
    <Shown loaded={status}>
      {(session) =>
        session ? (
          <div class="split">
            <div class="chat">
              <Conversation log={log} session={session} />
              <Pending session={session} />
              {takesMessages(session) && <Composer session={session} send={send} />}
            </div>
            <Scroller class="side" label="Details and timeline">
              {props.children}
              <Timeline events={log.events} />
            </Scroller>
          </div>
        ) : (
          <Empty title="There is no such session">It was released, or is another owner's.</Empty>
        )
      }
    </Shown>
  );
}

function Details({ session }: { session: Session }) {
  const { config, userId, traceId } = session;
  const sessionLink = (id: string) => id && <a href={link(["sessions", id])}>{id}</a>;
  const agent = config?.agentId;
  // Those views show the caller's own agents and users, who may only share a name with these.
  const ownLink = (name: string, href: string) =>
    can("read", session.owner) ? <a href={href}>{name}</a> : name;
  const labels = Object.entries(session.labels).map((pair) => pair.join("="));
  return (
    <Facts
      facts={{
        Session: <code>{session.sessionId}</code>,
        Owner: can("admin") && session.owner,
        Agent: agent && ownLink(agent, link(["agents", agent.replace(/@.*/, "")])),
        CLI: config?.backend,
        Model: config?.model,
        User: userId && ownLink(userId, link(["operations", "users"], { user: userId })),
        Labels: labels.join(", "),
        "Called by": sessionLink(session.parentSessionId),
        [session.isReplay ? "Replay of" : "Fork of"]: sessionLink(session.forkedFromSessionId),
        Used: spent(session.usage),
        "Queued turns": session.queuedTurns,
        "Last turn": traceId && <Trace id={traceId} />,
        Created: date(session.createTime),
        Expires: date(session.expireTime),
      }}
    />
  );
}
