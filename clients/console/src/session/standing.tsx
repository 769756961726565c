/** Why a session has failed or is waiting, and what to do about it. */

import { AgentState, ErrorReason, type Session } from "turnkeep-client/v1";
import { relative, words } from "../parts/format.js";

const WAITS: Record<string, string> = {
  capacity: "The servers are full or draining. It starts by itself; add a server if this lasts.",
  owner_limit: "Its owner is at max_running_turns. It starts when another of their turns ends.",
  provider_capacity: "The provider is at max_concurrent. It goes on when another call ends.",
  provider_backoff: "A call to the provider failed, and will be made again in a moment.",
  provider_outage: "The provider is down. The turn keeps trying; interrupt it to give up.",
  provider_rate_limit:
    "The provider is throttling. The turn keeps trying; interrupt it to give up.",
  spend_limit: "Other calls hold the rest of the day's money. It goes on if they leave some.",
  memory: "Other large work is using the server's memory. It goes on when that ends.",
  cli_capacity: "The server is at max_cli_processes. It starts when another CLI stops.",
  workspace: "Its workspace is being made. It starts when that is ready.",
  restart: "Its CLI was stopped by a restart, and will go on by itself.",
  files_elsewhere: "Its files are on another server. Start that server if it is down.",
};

const CURES: Partial<Record<ErrorReason, string>> = {
  [ErrorReason.PROVIDER_AUTHENTICATION]: "Give the server a working key, and then retry.",
  [ErrorReason.PROVIDER_QUOTA]: "Add credit at the provider, and then retry.",
  [ErrorReason.SPEND_LIMIT]: "Raise usd_per_day, or retry after midnight UTC.",
  [ErrorReason.MAX_ITERATIONS]: "Retry to let it go on, or raise max_iterations.",
  [ErrorReason.CONTEXT_OVERFLOW]: "Fork from an earlier turn, or use a model with a larger window.",
  [ErrorReason.INTERNAL]: "The server's log has the details.",
};

function reasonToWait(session: Session): string | undefined {
  const { state, waitReason, waitDetail, retryTime } = session;
  if (state === AgentState.PAUSED) return "Paused. Nothing new starts until it is resumed.";
  if (session.pauseRequested) return "It will pause when the call in flight has finished.";
  if (waitReason) {
    const why = WAITS[waitReason] ?? `It waits for: ${words(waitReason)}.`;
    return [why, waitDetail, retryTime && `Next try: ${relative(retryTime)}.`].join(" ");
  }
  if (state === AgentState.STOPPED) return "Stopped. It takes no more messages, but can be forked.";
  const [delayed] = session.delayedTurns;
  return delayed && `A turn is due ${relative(delayed.startTime)}: ${delayed.text}`;
}

export function Standing({ session }: { session: Session }) {
  const { error } = session;
  if (!error) {
    const why = reasonToWait(session);
    return why ? <p class="notice warn">{why}</p> : null;
  }
  const usual = error.retryable
    ? "Retrying may work, and repeats no tool that has a result."
    : "Mend the cause first, and then retry or send another message.";
  return (
    <p class="notice bad">
      <strong>Failed: {words(ErrorReason[error.reason])}.</strong> {error.message}
      <br />
      {CURES[error.reason] ?? usual}
    </p>
  );
}
