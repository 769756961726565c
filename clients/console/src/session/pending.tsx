/** What a session needs from a person: decisions, answers and tools' results. */

import { useState } from "preact/hooks";
import type { Session, ToolCall } from "turnkeep-client/v1";
import { Approval } from "../approvals/approval.js";
import { Whole } from "../parts/blobs.js";
import { Field, Form, Submit } from "../parts/controls.js";
import { indented } from "../parts/format.js";
import { Code } from "../parts/text.js";
import { call } from "../server/connection.js";
import { mayRun } from "./actions.js";
import { Standing } from "./standing.js";

export function Pending({ session }: { session: Session }) {
  return (
    <div class="pending stack">
      <Standing session={session} />
      {session.pendingApprovals.map((each) => (
        <div key={each.id} class="card">
          <Approval session={session} toolCall={each} />
        </div>
      ))}
      {session.pendingToolCalls.map((each) =>
        each.question ? (
          <p key={each.id} class="notice warn">
            <strong>The agent asks:</strong> {each.question} The next message answers it.
          </p>
        ) : (
          <ClientCall key={each.id} session={session} toolCall={each} />
        ),
      )}
    </div>
  );
}

function ClientCall({ session, toolCall }: { session: Session; toolCall: ToolCall }) {
  const { sessionId } = session;
  const [content, setContent] = useState("");
  const [isError, setError] = useState(false);
  const results = [{ toolCallId: toolCall.id, content, isError }];
  return (
    <Form class="card stack" action={() => call("submitToolResult", { sessionId, results })}>
      <p>
        It waits for its caller to run <code>{toolCall.name}</code>.
      </p>
      <Whole sessionId={sessionId} blobId={toolCall.argumentsBlobId} text={toolCall.argumentsJson}>
        {(text) => <Code>{indented(text)}</Code>}
      </Whole>
      {mayRun(session) && (
        <>
          <Field label="Result" rows={2} isCode value={content} onChange={setContent} />
          <div class="row">
            <Submit>Send result</Submit>
            <label class="row">
              <input type="checkbox" checked={isError} onChange={() => setError(!isError)} />
              It failed
            </label>
          </div>
        </>
      )}
    </Form>
  );
}
