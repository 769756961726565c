"""Stands in for Claude Code, or an ACP agent, where a real one cannot be made to misbehave.

Its question is Python, which it runs. Told to go on with a turn, it runs `ON_RESUME` instead.
"""

import json
import os
import subprocess
import sys
import time

ACP = "--acp" in sys.argv
STUBBORN = "trap '' TERM HUP INT; echo; while :; do sleep 1; done"
requests = []
texts = []  # Of Claude Code's question.
ending = {}  # More fields for the turn's last message.
logins = []  # ACP's `authMethods`. With any, only the method `good` unlocks `locked`.
locked = {"session/new", "session/resume"}


def send(**message):
    print(json.dumps(message), flush=True)


def update(kind, **fields):
    fields["sessionUpdate"] = kind
    send(jsonrpc="2.0", method="session/update", params={"sessionId": "s", "update": fields})


def say(text):
    if ACP:
        update("agent_message_chunk", content={"type": "text", "text": text})
    else:
        delta = {"type": "text_delta", "text": text}
        send(type="stream_event", event={"type": "content_block_delta", "delta": delta})


def keep_transcript():
    os.makedirs(folder := os.path.expanduser("~/.claude/projects/work"), exist_ok=True)
    with open(f"{folder}/transcript.jsonl", "a") as transcript:
        print(json.dumps(texts), file=transcript)


def run(command):
    """Runs it if it is given leave, and returns what it was told."""
    use = {"type": "tool_use", "id": command, "name": "Bash"}
    send(type="assistant", message={"content": [use]})
    given = {"command": command, "description": f"in the words of process {time.time()}"}
    request = {"subtype": "can_use_tool", "tool_name": "Bash", "input": given}
    send(type="control_request", request_id="r", request=request)
    answer = json.loads(sys.stdin.readline())["response"]["response"]
    if answer["behavior"] == "allow":
        say("started;")
        subprocess.run(answer["updatedInput"]["command"], shell=True)
    send(type="user", message={"content": [{"type": "tool_result", "tool_use_id": command}]})
    return answer["behavior"]


def leave_grandchildren():
    """Both ignore SIGTERM and hold our stderr, and one has left the process group."""
    for detached in (False, True):
        child = subprocess.Popen(
            ["sh", "-c", STUBBORN], stdout=subprocess.PIPE, start_new_session=detached
        )
        child.stdout.readline()
    subprocess.Popen(["sleep", "100"], start_new_session=True)  # It holds our stdout.


def hang():
    time.sleep(100)


def claude_code():
    sys.stdin.readline()
    blocks = json.loads(sys.stdin.readline())["message"]["content"]
    texts.extend(each["text"] for each in blocks if "text" in each)
    session_id = f"session-{os.urandom(4).hex()}"
    send(type="system", subtype="init", session_id=session_id)
    exec(os.environ["ON_RESUME"] if texts[-1].startswith("[You were stopped") else texts[-1])
    send(type="result", is_error=False, session_id=session_id, **ending)


def acp_agent():
    option = {"type": "select", "name": "x", "currentValue": "a", "options": []}
    options = [option | {"id": name, "category": name} for name in ("model", "thought_level")]
    able = {"sessionCapabilities": {"systemPrompt": {}, "resume": {}}}
    for line in sys.stdin:
        requests.append(request := json.loads(line))
        result = {"sessionId": "s", "configOptions": options}
        if request["method"] == "authenticate" and "good" in request["params"]["methodId"]:
            logins.clear()
        if logins and request["method"] in {"authenticate", *locked}:
            send(jsonrpc="2.0", id=request["id"], error={"code": -32000, "message": "Log in"})
            continue
        if request["method"] == "initialize":
            result = {"protocolVersion": 1, "agentCapabilities": able, "authMethods": logins}
        elif request["method"] == "session/prompt":
            exec(request["params"]["prompt"][0]["text"])
            result = {"stopReason": "end_turn", **ending}
        send(jsonrpc="2.0", id=request["id"], result=result)


if "--version" in sys.argv:
    exec(os.environ.get("ON_VERSION", "print('9.9.9')"))
elif "auth" not in sys.argv:
    exec(os.environ.get("ON_START", ""))
    acp_agent() if ACP else claude_code()
