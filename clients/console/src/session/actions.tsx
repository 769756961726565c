import { AgentState, type Session } from "turnkeep-client/v1";
import { Action } from "../parts/controls.js";
import { tell } from "../parts/dialogs.js";
import { call, can } from "../server/connection.js";
import { go } from "../shell/route.js";

const ACTIVE = [
  AgentState.QUEUED,
  AgentState.RUNNING,
  AgentState.TOOL_CALLING,
  AgentState.WAITING_TOOL,
  AgentState.WAITING_APPROVAL,
  AgentState.PAUSED,
];

export function isActive(session: Session): boolean {
  return ACTIVE.includes(session.state);
}

/** A subagent's commands go to its root. */
export function mayRun(session: Session): boolean {
  return can("run", session.owner) && !session.parentSessionId;
}

export function takesMessages(session: Session): boolean {
  return mayRun(session) && !session.isReplay && session.state !== AgentState.STOPPED;
}

export function Fork({ session, throughTurnId }: { session: Session; throughTurnId?: string }) {
  if (!mayRun(session) || session.isReplay) return null;
  async function fork() {
    const made = await call("forkSession", { sessionId: session.sessionId, throughTurnId });
    go(["sessions", made.session?.sessionId ?? ""]);
    tell("This is the fork.");
  }
  return (
    <Action class={throughTurnId && "link"} run={fork}>
      {throughTurnId ? "Fork from here" : "Fork"}
    </Action>
  );
}

export function Actions({ session }: { session: Session }) {
  const { sessionId, state } = session;
  if (session.parentSessionId) return null;
  const isHeld = session.pauseRequested || state === AgentState.PAUSED;
  const hasEndedEarly = state === AgentState.FAILED || state === AgentState.INTERRUPTED;
  // Naming the turn spares a later one that starts while the question is open.
  const turnId = state === AgentState.QUEUED ? "" : session.turnId;
  async function release() {
    await call("releaseSession", { sessionId });
    go(["sessions"]);
  }
  return (
    <>
      {mayRun(session) && isActive(session) && (
        <Action run={() => call(isHeld ? "resume" : "pause", { sessionId })}>
          {isHeld ? "Resume" : "Pause"}
        </Action>
      )}
      {(mayRun(session) || can("admin")) && isActive(session) && (
        <Action
          run={() => call("interrupt", { sessionId, turnId, reason: "from the console" })}
          ask={{
            title: "Interrupt this turn?",
            detail: "It ends now. A tool that is running may or may not finish its work.",
          }}
        >
          Interrupt
        </Action>
      )}
      {takesMessages(session) && hasEndedEarly && (
        <Action run={() => call("retryTurn", { sessionId })}>Retry</Action>
      )}
      {!isActive(session) && session.turnId && <Fork session={session} />}
      {mayRun(session) && (
        <Action
          run={release}
          ask={{
            title: "Release this session?",
            detail: "Its conversation, files and subagents are deleted. This cannot be undone.",
          }}
        >
          Release
        </Action>
      )}
    </>
  );
}
