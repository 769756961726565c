"""Agents over A2A, called by `a2a-sdk`'s own client."""

import contextlib
import json
import uuid

import httpx
import pytest
from a2a import types
from a2a.client import A2ACardResolver, ClientConfig, create_client
from a2a.helpers import new_data_part
from a2a.utils import errors
from google.protobuf.json_format import MessageToDict

from tests.support import effects, tenants
from tests.support.calls import tool
from tests.support.plans import Follower, plan, use
from tests.support.scripted import Drop, Fail, Gate, Say, Use
from turnkeep_server.sessions import streams

AGENTS = f"""{effects.TOOLS}
[agents.clerk]
description = "Handles refunds."
tools = ["refund", "ask_user"]
[agents.counter]
output_schema_json = '{{"type": "object"}}'
"""
REFUND = plan(use("refund", order=7))


@pytest.fixture(autouse=True)
def follower(model):
    model.respond = Follower()
    return model.respond


@pytest.fixture
async def connect():
    async with contextlib.AsyncExitStack() as stack:

        async def client_for(server, agent="clerk", token="", **config):
            headers = {"authorization": f"Bearer {token}"} if token else {}
            http = httpx.AsyncClient(headers=headers, timeout=60)
            await stack.enter_async_context(http)
            url = f"{server.url}/a2a/{agent}"
            return await create_client(url, ClientConfig(httpx_client=http, **config))

        yield client_for


def saying(*parts, configuration=None, **fields):
    """A part is text, a dict of data, or a `Part`."""
    made = {str: lambda text: types.Part(text=text), dict: new_data_part}
    message = types.Message(
        role="ROLE_USER",
        parts=[made.get(type(part), lambda same: same)(part) for part in parts],
        **{"message_id": str(uuid.uuid4())} | fields,
    )
    return types.SendMessageRequest(message=message, configuration=configuration)


async def outcome(responses):
    """The task, with each update applied as the specification says."""
    task = None
    async for response in responses:
        assert response.HasField("task") == (task is None)
        if task is None:
            task = response.task
        elif response.HasField("status_update"):
            task.status.CopyFrom(response.status_update.status)
        elif (update := response.artifact_update).append:
            task.artifacts[0].parts.extend(update.artifact.parts)
        else:
            del task.artifacts[:]
            task.artifacts.append(update.artifact)
    return task


def send(client, *parts, **fields):
    return outcome(client.send_message(saying(*parts, **fields)))


def summary(task):
    text = "".join(part.text for artifact in task.artifacts for part in artifact.parts)
    return types.TaskState.Name(task.status.state).removeprefix("TASK_STATE_"), text


def pending(task):
    return MessageToDict(task.status.message.parts[1].data)


def get(client, task, **fields):
    return client.get_task(types.GetTaskRequest(id=task.id, **fields))


@pytest.mark.parametrize("streaming", [True, False])
async def test_a_task_ends_with_only_its_answer(serve_http, connect, model, streaming):
    server = await serve_http(AGENTS)
    client = await connect(server, streaming=streaming)
    model.script(
        Say("a lost draft", Drop()), Say("Let me see.", calls=[Use("none", {})]), Say("one ", "two")
    )
    file = types.Part(raw=b"a note", media_type="text/plain", filename="note.txt")
    task = await send(client, "hi", {"order": "seven"}, file, message_id="m")
    assert summary(task) == summary(await get(client, task)) == ("COMPLETED", "one two")
    sent = (await model.received()).last_user_text
    assert all(words in sent for words in ("hi", "seven", "a note"))
    history = (await get(client, task, history_length=2)).history
    assert [each.parts[0].text for each in history] == ["Let me see.", "one two"]
    repeat = await send(client, "hi", {"order": "seven"}, file, message_id="m")
    assert (repeat.id, summary(repeat)) == (task.id, summary(task))

    later = await send(client, "more", context_id=task.context_id)
    assert later.context_id == task.context_id == task.metadata["sessionId"] and later.id != task.id
    named = await send(client, "hi", context_id="mine")
    assert named.context_id == (await get(client, named)).context_id == "mine"

    model.script(Say("half", Drop()), Fail(400, "no good"), Say("no", finish="refusal"))
    failed, refused = await send(client, "hi"), await send(client, "hi")
    assert summary(failed) == ("FAILED", "") and "no good" in failed.status.message.parts[0].text
    assert summary(refused)[0] == "REJECTED"
    model.script(Say('{\n"n": "3"}'))
    counted = await send(await connect(server, "counter", streaming=streaming), "count")
    assert [MessageToDict(part.data) for part in counted.artifacts[0].parts] == [{"n": "3"}]


@pytest.mark.parametrize("streaming", [True, False])
async def test_input_required_for_a_question_an_approval_and_a_tool(serve_http, connect, streaming):
    server = await serve_http(AGENTS)
    client = await connect(server, streaming=streaming)
    asked = await send(client, plan(use("ask_user", question="Which order?")))
    assert summary(asked) == ("INPUT_REQUIRED", "")
    assert asked.status.message.parts[0].text == "Which order?"
    answered = await send(client, "seven", task_id=asked.id, context_id=asked.context_id)
    assert (answered.id, summary(answered)) == (asked.id, ("COMPLETED", "seven"))

    gated = await send(client, plan(use("refund", order=7), use("refund", order=8)))
    first, second = pending(gated)["approvals"]
    assert (first["name"], json.loads(first["argumentsJson"])) == ("refund", {"order": 7})
    with pytest.raises(errors.InvalidParamsError, match="alow"):
        await send(client, {"toolCallId": first["toolCallId"], "alow": True}, task_id=gated.id)
    denial = {"toolCallId": first["toolCallId"], "allow": False, "reason": "too much"}
    assert pending(await send(client, denial, task_id=gated.id)) == {"approvals": [second]}
    done = await send(client, {"toolCallId": second["toolCallId"], "allow": True}, task_id=gated.id)
    assert "too much" in summary(done)[1] and summary(done)[1].count("refunded") == 1

    await server.api.CreateSession(session_key="k", config={"client_tools": [tool("add")]})
    waits = await send(client, plan(use("add")), context_id="k")
    behind = await send(await connect(server, streaming=False), "next", context_id="k")
    assert pending(behind) == {"blockedByTaskId": waits.id}
    result = {"toolCallId": pending(waits)["toolCalls"][0]["toolCallId"], "result": "3"}
    assert summary(await send(client, result, task_id=waits.id)) == ("COMPLETED", "3")


async def test_a_queued_task_is_told_when_the_one_ahead_begins_to_wait(
    serve_http, connect, model, monkeypatch
):
    monkeypatch.setattr(streams, "HEARTBEAT_SECONDS", 3600)
    server = await serve_http(AGENTS)
    model.script(Say(gate := Gate(), calls=[Use("refund", {"order": 7})]))
    ahead = await send(await connect(server, streaming=False, polling=True), "refund")
    client = await connect(server)
    sent = client.send_message(saying("next", context_id=ahead.context_id))
    queued = (await anext(sent)).task
    subscribed = client.subscribe(types.SubscribeToTaskRequest(id=queued.id))
    await anext(subscribed)
    gate.open()
    for stream in (sent, subscribed):
        [last] = [each async for each in stream]
        assert last.status_update.status.state == types.TaskState.TASK_STATE_INPUT_REQUIRED


async def test_a_task_is_polled_cancelled_and_resubscribed_to(serve_http, connect, follower, model):
    server = await serve_http(AGENTS)
    polling = await connect(server, streaming=False, polling=True)
    held = await send(polling, "hold a")
    await follower.gates["a"].reached()
    queued = await send(polling, "next", context_id=held.context_id)
    assert [summary(await get(polling, each))[0] for each in (held, queued)] == [
        "WORKING",
        "SUBMITTED",
    ]
    for each in (queued, held, held):
        cancelled = await polling.cancel_task(types.CancelTaskRequest(id=each.id))
        assert summary(cancelled) == ("CANCELED", "")

    model.script(Say("a lost draft", Gate()), Say("the ", gate := Gate(), "answer"))
    stream = (await connect(server)).send_message(saying("hi"))
    task = (await anext(stream)).task
    while not (await anext(stream)).HasField("artifact_update"):
        pass
    await server.stop()
    with pytest.raises(errors.InternalError, match="shutting down"):
        _ = [each async for each in stream]

    client = await connect(await serve_http(AGENTS))
    await gate.reached()

    async def opening_the_gate(responses):
        async for response in responses:
            yield response
            gate.open()

    again = client.subscribe(types.SubscribeToTaskRequest(id=task.id))
    assert summary(await outcome(opening_the_gate(again))) == ("COMPLETED", "the answer")


async def test_what_cannot_be_honoured_has_a2as_own_error(web, connect, http):
    client = await connect(web, "default", streaming=False)
    task = await send(client, "hi")
    hook = {"task_push_notification_config": {"url": "http://127.0.0.1:1/"}}
    pictures = {"accepted_output_modes": ["image/png"]}
    archive = types.Part(raw=b"PK", media_type="application/zip")
    for error, call in [
        (errors.TaskNotFoundError, client.get_task(types.GetTaskRequest(id="nothing"))),
        (errors.TaskNotFoundError, client.get_task(types.GetTaskRequest(id=f"{task.id}0"))),
        (errors.TaskNotCancelableError, client.cancel_task(types.CancelTaskRequest(id=task.id))),
        (errors.UnsupportedOperationError, send(client, "more", task_id=task.id)),
        (errors.UnsupportedOperationError, client.list_tasks(types.ListTasksRequest())),
        (errors.InvalidParamsError, send(client, "more", task_id=task.id, context_id="another")),
        (errors.InvalidParamsError, send(client, types.Part(url="http://127.0.0.1:1/a.png"))),
        (errors.InvalidParamsError, send(client)),
        (errors.PushNotificationNotSupportedError, send(client, "hi", configuration=hook)),
        (errors.ContentTypeNotSupportedError, send(client, "hi", configuration=pictures)),
        (errors.ContentTypeNotSupportedError, send(client, archive)),
    ]:
        with pytest.raises(error):
            await call
    older = {"jsonrpc": "2.0", "id": 1, "method": "message/send"}
    answer = await (await http.post(f"{web.url}/a2a/default", json=older)).json()
    assert answer["error"]["code"] == -32009
    assert len((await web.api.ListTurns()).turns) == 1


async def test_an_end_user_sees_only_its_own_agents_and_tasks(serve_http, connect, http):
    server = await serve_http(
        f'{AGENTS}[auth]\nallow = ["agent:clerk", "agent:counter"]\n{tenants.TOML}'
        + tenants.UNPACED,
        environ=tenants.ENVIRON,
    )
    mint = tenants.tenant(server, "acme").CreateUserToken
    tokens = [(await mint(user_id=name, agent_ids=["clerk"])).token for name in ("ana", "bo")]
    bearer, card = {"authorization": f"Bearer {tokens[0]}"}, ".well-known/agent-card.json"
    assert (await http.get(f"{server.url}/a2a/clerk/{card}")).status == 401
    assert (await http.get(f"{server.url}/a2a/counter/{card}", headers=bearer)).status == 404
    async with httpx.AsyncClient(headers=bearer) as own:
        read = await A2ACardResolver(own, f"{server.url}/a2a/clerk").get_agent_card()
    assert read.description == "Handles refunds."
    assert read.security_schemes["bearer"].http_auth_security_scheme.scheme == "Bearer"

    ana, bo = [await connect(server, token=token) for token in tokens]
    gated = await send(ana, REFUND, context_id="k")
    [call] = pending(await get(ana, gated))["approvals"]
    assert set(call) == {"toolCallId", "name"} and (await get(ana, gated)).context_id == "k"
    with pytest.raises(errors.InvalidRequestError, match="scope approve"):
        await send(ana, {"toolCallId": call["toolCallId"], "allow": True}, task_id=gated.id)
    with pytest.raises(errors.TaskNotFoundError):
        await get(bo, gated)
    assert summary(await send(bo, "hi", context_id="k")) == ("COMPLETED", "echo: hi")
