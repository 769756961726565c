import {
  AgentState,
  BackendChannel,
  ChangeKind,
  type Changes,
  MessageOrigin,
  OnBusy,
  type Session,
  StopReason,
  ToolOutcome,
} from "turnkeep-client/v1";
import { download, Files, readText, Whole } from "../parts/blobs.js";
import { Action } from "../parts/controls.js";
import { dotted, indented, spent, words } from "../parts/format.js";
import { Badge, Shown, State, When } from "../parts/layout.js";
import { Code, Diff, Folded, Markdown, Outside } from "../parts/text.js";
import { caller } from "../server/connection.js";
import { useLoaded } from "../server/loading.js";
import { link, setQuery } from "../shell/route.js";
import { Fork, mayRun } from "./actions.js";
import { type Entry, verdict } from "./entries.js";
import type { Draft, Log } from "./log.js";

interface Props<Type = Entry["type"]> {
  entry: Entry & { type: Type };
  session: Session;
}

const ORDINARY_ENDS = [StopReason.UNSPECIFIED, StopReason.END_TURN, StopReason.TOOL_CALLS];

const plain = (text: string) => text && <p class="plain-text">{text}</p>;
const code = (text: string) => <Code>{indented(text) || "(empty)"}</Code>;

export function EntryView({ entry, session, log }: Props & { log: Log }) {
  switch (entry.type) {
    case "user":
      return <UserView entry={entry} session={session} />;
    case "reply":
      return <ReplyView entry={entry} session={session} />;
    case "call":
      return <CallView entry={entry} session={session} live={log.subagents.get(entry.key)} />;
    case "cli":
      return <CliView entry={entry} session={session} />;
    case "end":
      return <EndView entry={entry} session={session} />;
    case "note":
      return (
        <Folded class="note" summary={entry.title}>
          {plain(entry.detail || "No more is known.")}
        </Folded>
      );
  }
}

function UserView({ entry: { message, time }, session }: Props<"user">) {
  const { sessionId } = session;
  const isOwn = message.origin > MessageOrigin.CALLER;
  const how = dotted(
    message.onBusy === OnBusy.STEER && "steering",
    message.retryOfTurnId && "a retry of the turn before",
  );
  return (
    <div class="said user">
      <div class="byline">
        <strong>{isOwn ? words(MessageOrigin[message.origin]) : session.userId || "User"}</strong>
        {how && <span>{how}</span>}
        <When time={time} />
      </div>
      <Whole sessionId={sessionId} blobId={message.textBlobId} text={message.text}>
        {plain}
      </Whole>
      <Files sessionId={sessionId} files={message.attachments} />
      {message.instructions && (
        <Folded class="note" summary="Instructions for this turn">
          {plain(message.instructions)}
        </Folded>
      )}
    </div>
  );
}

export function Trace({ id }: { id: string }) {
  const { traceUrl } = caller();
  if (!traceUrl) return <code title="Set telemetry.trace_url to make this a link">{id}</code>;
  return <Outside href={traceUrl.replaceAll("{trace_id}", id)}>Trace</Outside>;
}

function ReplyView({ entry: { message, traceId }, session }: Props<"reply">) {
  const { sessionId } = session;
  const hasRequest = message.messageId && !session.config?.backend;
  return (
    <div class="said reply">
      <div class="byline">
        <strong>{message.model || "Agent"}</strong>
        <span>{spent(message.usage)}</span>
        {!ORDINARY_ENDS.includes(message.stopReason) && (
          <Badge tone="warn">
            {dotted(words(StopReason[message.stopReason]), message.stopDetail)}
          </Badge>
        )}
        <span class="grow" />
        {hasRequest && (
          <button
            type="button"
            class="link"
            onClick={() => setQuery({ request: message.messageId })}
          >
            Request
          </button>
        )}
        {traceId && <Trace id={traceId} />}
      </div>
      {message.reasoning && (
        <Folded class="note" summary="Reasoning">
          <Whole sessionId={sessionId} blobId={message.reasoningBlobId} text={message.reasoning}>
            {plain}
          </Whole>
        </Folded>
      )}
      <Whole sessionId={sessionId} blobId={message.textBlobId} text={message.text}>
        {(text) => text && <Markdown text={text} />}
      </Whole>
      {message.citations.length > 0 && (
        <Folded class="note" summary={`Sources: ${message.citations.length}`}>
          {message.citations.map(({ url, title }, index) => (
            <Outside key={index} href={url}>
              {title || url}
            </Outside>
          ))}
        </Folded>
      )}
    </div>
  );
}

export function DraftView({ draft }: { draft: Draft }) {
  return (
    <div class="said reply">
      <div class="byline">
        <Badge tone="busy">writing</Badge>
      </div>
      {draft.reasoning && <p class="plain-text muted">{draft.reasoning}</p>}
      {draft.text && <Markdown text={draft.text} />}
      {draft.calls.map((call, index) => (
        <Code key={index}>{`${call.name} ${call.arguments}`}</Code>
      ))}
    </div>
  );
}

function CallView({ entry, session: { sessionId }, live }: Props<"call"> & { live?: string }) {
  const { call, result, decision } = entry;
  const hasReturned = result?.outcome === ToolOutcome.RETURNED;
  const summary = (
    <>
      <code>{call?.name ?? result?.name}</code>
      <span class="clipped muted grow">{call?.argumentsJson.slice(0, 200)}</span>
      {!result ? (
        <Badge tone={entry.stage === "running" ? "busy" : "warn"}>{entry.stage}</Badge>
      ) : hasReturned ? (
        <Badge tone={result.isError ? "bad" : "good"}>{result.isError ? "error" : "done"}</Badge>
      ) : (
        <Badge tone="bad">{words(ToolOutcome[result.outcome])}</Badge>
      )}
    </>
  );
  const child = call?.childSessionId || call?.originSessionId;
  return (
    <div class="call">
      <Folded summary={summary}>
        {call && (
          <Whole sessionId={sessionId} blobId={call.argumentsBlobId} text={call.argumentsJson}>
            {code}
          </Whole>
        )}
        {decision && <p>{verdict(decision)}</p>}
        {result && (
          <>
            <p class="muted">Result</p>
            <Whole sessionId={sessionId} blobId={result.contentBlobId} text={result.content}>
              {code}
            </Whole>
            <Files sessionId={sessionId} files={result.attachments} />
          </>
        )}
      </Folded>
      {child && (
        <p class="subagent">
          <a href={link(["sessions", child])}>Open the subagent</a>{" "}
          {!result && <span class="muted">{live}</span>}
        </p>
      )}
    </div>
  );
}

function CliView({ entry: { event }, session: { sessionId } }: Props<"cli">) {
  const summary = (
    <>
      <Badge tone={event.channel === BackendChannel.ERROR ? "bad" : "plain"}>
        {words(BackendChannel[event.channel])}
      </Badge>
      <span class="clipped grow">{event.text.slice(0, 200)}</span>
    </>
  );
  return (
    <Folded class="note" summary={summary}>
      <Whole sessionId={sessionId} blobId={event.textBlobId} text={event.text}>
        {plain}
      </Whole>
      <Whole sessionId={sessionId} blobId={event.rawBlobId} text={event.rawJson}>
        {(text) => text && code(text)}
      </Whole>
    </Folded>
  );
}

function EndView({ entry: { result, turnId }, session }: Props<"end">) {
  const why = result.state === AgentState.FAILED ? result.error?.message : result.interruptReason;
  const version = result.agentVersion && `version ${result.agentVersion}`;
  const agent = mayRun(session) && !session.isReplay && session.config?.agentId?.replace(/@.*/, "");
  const turn = { session: session.sessionId, turn: turnId };
  return (
    <div class="turn-end stack">
      {result.changes?.patchBlobId && (
        <ChangesView sessionId={session.sessionId} changes={result.changes} />
      )}
      <div class="byline">
        <State state={result.state} />
        <span class="grow">{dotted(why, spent(result.usage), version)}</span>
        {agent && <a href={link(["agents", agent, "replay"], turn)}>Replay</a>}
        <Fork session={session} throughTurnId={turnId} />
      </div>
    </div>
  );
}

interface Changed {
  sessionId: string;
  changes: Changes;
}

function ChangesView({ sessionId, changes }: Changed) {
  const { files, filesTruncated, holdsSecret, patchBlobId } = changes;
  return (
    <Folded class="call" summary={`Changed files: ${files.length}${filesTruncated ? "+" : ""}`}>
      {holdsSecret && <p class="notice warn">This patch holds a secret that the server knows.</p>}
      <Code>
        {files
          .map((file) => {
            const lines = `+${file.linesAdded} −${file.linesRemoved}`;
            return `${words(ChangeKind[file.kind])} ${file.path} ${lines}`;
          })
          .join("\n")}
      </Code>
      <Patch sessionId={sessionId} changes={changes} />
      <Action class="more" run={() => download(sessionId, patchBlobId, "changes.patch")}>
        Download the patch
      </Action>
    </Folded>
  );
}

function Patch({ sessionId, changes: { patchBlobId } }: Changed) {
  const loaded = useLoaded(patchBlobId, (signal) => readText(sessionId, patchBlobId, signal));
  return <Shown loaded={loaded}>{(patch) => <Diff patch={patch} />}</Shown>;
}
