// The page shows the session's log and nothing else, so a refresh or a second tab shows the same.
import { Client } from "turnkeep-client/browser";
import { AgentState } from "turnkeep-client/v1";

const log = document.querySelector("#log");
const problem = document.querySelector("#problem");
const form = document.querySelector("form");
const input = document.querySelector("input");
const send = document.querySelector("#send");
const stop = document.querySelector("#stop");

const drafts = new Map();
let runningTurnId;

/** Whatever a model or a user wrote goes in as text, never as HTML. */
function addLine(className, textContent) {
  return log.appendChild(Object.assign(document.createElement("p"), { className, textContent }));
}

function show({ turnId, kind: { case: kind, value } }) {
  switch (kind) {
    case "userMessage":
      if (value.text) addLine("user", value.text);
      break;
    case "delta":
      if (!drafts.has(value.messageId)) drafts.set(value.messageId, addLine("agent", ""));
      drafts.get(value.messageId).append(value.text);
      break;
    case "draftDiscarded":
      drafts.get(value.messageId)?.remove();
      drafts.delete(value.messageId);
      break;
    case "assistantMessage":
      drafts.delete(value.messageId);
      break;
    case "toolRequested":
      if (value.call.question) addLine("agent", value.call.question);
      break;
    case "toolStarted":
      addLine("note", `Using ${value.call.name}`);
      break;
    case "approvalRequested":
      addLine("note", `Waiting for ${value.call.name} to be approved`);
      break;
    case "turnStarted":
      runningTurnId = turnId;
      break;
    case "turnFinished":
      if (runningTurnId === turnId) runningTurnId = undefined;
      if (value.result.error) addLine("note", `Failed: ${value.result.error.message}`);
      if (value.result.state === AgentState.INTERRUPTED) addLine("note", "Stopped");
      break;
  }
  stop.hidden = !runningTurnId;
}

function report(error) {
  problem.textContent = error.message;
}

async function signIn() {
  return (await fetch("/token", { method: "POST" })).json();
}

async function chat() {
  const first = await signIn();
  const tokens = [first.token];
  // The client asks for another token when one expires, and waits for a server that is away.
  const token = async () => tokens.pop() ?? (await signIn()).token;
  const client = new Client(first.url, { token, retryForMs: Number.POSITIVE_INFINITY });
  const { sessionId } = (await client.call("createSession", { sessionKey: "main" })).session;

  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    send.disabled = input.readOnly = true;
    problem.textContent = "";
    await client.start(input.value, { sessionId }).then(() => form.reset(), report);
    send.disabled = input.readOnly = false;
  });
  stop.addEventListener("click", () => client.interrupt(sessionId, runningTurnId).catch(report));
  send.disabled = false;

  for await (const event of client.watch(sessionId, { follow: true })) show(event);
  addLine("note", "This conversation has been closed.");
}

chat().catch(report);
