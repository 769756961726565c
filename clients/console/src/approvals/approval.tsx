import { useState } from "preact/hooks";
import { CallError } from "turnkeep-client/browser";
import {
  type Action as Effect,
  ErrorReason,
  FileOperation,
  type Session,
  type ToolCall,
} from "turnkeep-client/v1";
import { readText } from "../parts/blobs.js";
import { Action, Field, Form, Submit } from "../parts/controls.js";
import { tell } from "../parts/dialogs.js";
import { indented, relative, unmasked, words } from "../parts/format.js";
import { Shown } from "../parts/layout.js";
import { Code, Diff } from "../parts/text.js";
import { call, can } from "../server/connection.js";
import { changes } from "../server/live.js";
import { useLoaded } from "../server/loading.js";

interface Props {
  session: Session;
  toolCall: ToolCall;
}

const TOO_LATE = [
  ErrorReason.DECISION_CONFLICT,
  ErrorReason.TOOL_CALL_SETTLED,
  ErrorReason.SESSION_NOT_FOUND,
];

/** A call that waits for a decision. It cannot be allowed until all its arguments are shown. */
export function Approval({ session, toolCall }: Props) {
  const { id, name, argumentsBlobId, argumentsJson, approvalReason, expireTime } = toolCall;
  const loaded = useLoaded(id, async (signal) =>
    argumentsBlobId ? readText(session.sessionId, argumentsBlobId, signal) : argumentsJson,
  );
  return (
    <div class="stack">
      <div class="row">
        <strong class="grow">
          Allow <code>{name}</code>?
        </strong>
        {expireTime && <span class="muted">Counts as denied {relative(expireTime)}</span>}
      </div>
      {approvalReason && <p class="notice warn">{approvalReason}</p>}
      <Shown loaded={loaded}>
        {(json) => <Decision session={session} toolCall={toolCall} json={json} />}
      </Shown>
    </div>
  );
}

function Decision({ session, toolCall, json }: Props & { json: string }) {
  const shown = unmasked(indented(json).replace(/\r/g, " "));
  const [mode, setMode] = useState<"edit" | "deny">();
  const [edited, setEdited] = useState(shown);
  const [reason, setReason] = useState("");
  const { sessionId } = session;

  async function decide(decision: { allow: boolean; reason?: string; argumentsJson?: string }) {
    try {
      await call("confirmToolCall", { sessionId, toolCallId: toolCall.id, ...decision });
    } catch (failure) {
      if (!(failure instanceof CallError && TOO_LATE.includes(failure.reason))) throw failure;
      tell("That call was settled first by someone else, so your decision was not used.");
    }
    changes.set(new Set([sessionId]));
  }
  async function allowEdited() {
    if (!edited.trim()) throw new Error("Write the arguments as a JSON object, such as {}.");
    await decide({ allow: true, argumentsJson: edited === shown ? "" : edited });
  }
  const modeButton = (next: typeof mode, label: string) => (
    <button type="button" onClick={() => setMode(next)}>
      {label}
    </button>
  );

  if (mode === "edit") {
    const rows = Math.min(14, edited.split("\n").length + 1);
    return (
      <Form action={allowEdited}>
        <Field label="Arguments" rows={rows} isCode value={edited} onChange={setEdited} />
        <div class="row">
          <Submit>Allow as edited</Submit>
          {modeButton(undefined, "Cancel")}
        </div>
      </Form>
    );
  }
  return (
    <>
      {toolCall.action ? <Effects effect={toolCall.action} /> : <Code>{shown}</Code>}
      {!can("approve", session.owner) ? (
        <p class="muted">Deciding needs a token of {session.owner} with the scope approve.</p>
      ) : mode === "deny" ? (
        <Form action={() => decide({ allow: false, reason })}>
          <Field label="Reason, which the model is told" value={reason} onChange={setReason} />
          <div class="row">
            <Submit>Deny the call</Submit>
            {modeButton(undefined, "Cancel")}
          </div>
        </Form>
      ) : (
        <div class="row">
          <Action class="primary" run={() => decide({ allow: true })}>
            Allow
          </Action>
          {modeButton("edit", "Edit")}
          {modeButton("deny", "Deny")}
        </div>
      )}
    </>
  );
}

function Effects({ effect: { command, directory, files } }: { effect: Effect }) {
  return (
    <>
      {command && <Code>{unmasked(`${directory}$ ${command}`)}</Code>}
      {files.map(({ operation, path, newPath, diff }) => (
        <div key={path} class="stack">
          <p>
            {words(FileOperation[operation])}{" "}
            <code>{unmasked(newPath ? `${path} → ${newPath}` : path)}</code>
          </p>
          {diff && <Diff patch={unmasked(diff)} />}
        </div>
      ))}
    </>
  );
}
