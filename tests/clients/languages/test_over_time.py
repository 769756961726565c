"""What the client of every language does with questions, background calls and delayed turns."""

import time

import pytest

from tests.support import schedules, tenants
from tests.support.calls import of_kind, tool
from tests.support.scripted import Gate, Say, Use
from turnkeep import v1

pytestmark = pytest.mark.timeout(900)  # A language's first test builds its program.

ADD = Use("add", {"a": 1, "b": 2})
QUESTION = Use("ask_user", {"question": "Which?"})


async def test_a_question_ends_a_stream_and_the_next_one_goes_on(start, server, model):
    config = {"tools": ["ask_user"], "client_tools": [tool("add")], "require_approval": ["add"]}
    session_id = (await server.api.run(config=config)).session_id
    model.script(Say("One moment.", calls=[QUESTION]), Say(calls=[QUESTION, ADD]), Say("done"))
    first = await start(server.address, "later_stream", session_id)
    assert await first.outcome() == ("WAITING_TOOL", "One moment.")

    second = await start(server.address, "later", session_id)
    assert await second.outcome() == ("WAITING_TOOL", "")
    # Its approval was asked for before this stream's first event.
    third = await start(server.address, "later_approve", session_id)
    assert await third.outcome() == ("COMPLETED", "done")
    assert "".join(third.all("text")) == "done"
    results = of_kind(await server.api.log(session_id), "tool_finished")
    assert [each.result.content for each in results] == ["hi", "hi", "3"]


async def test_run_returns_behind_a_question_that_was_asked_after_it(start, server, model):
    model.script(Say("Hm.", gate := Gate(), calls=[QUESTION]))
    ahead = await server.api.Start(task="first", config={"tools": ["ask_user"]})
    program = await start(server.address, "later", ahead.session_id)
    async for response in server.api.Watch(session_id=ahead.session_id):
        if response.event.user_message.text == "hi":
            break
    gate.open()
    assert await program.outcome() == ("QUEUED", "")


async def test_a_stream_leaves_background_calls_to_others(start, server, model):
    tools = [tool("gated", background=True), tool("other", background=True)]
    config = {"client_tools": tools, "require_approval": ["gated"]}
    session_id = (await server.api.run(config=config)).session_id
    model.script(Say(calls=[Use("gated"), Use("other"), ADD]), Say("done"))
    program = await start(server.address, "later_approve", session_id)
    assert await program.outcome() == ("COMPLETED", "done")
    session = await server.api.status(session_id)
    pending = [*session.pending_approvals, *session.pending_tool_calls]
    assert [call.name for call in pending] == ["gated", "other"]


async def test_a_turn_is_stored_for_tomorrow_and_withdrawn(start, server, model):
    program = await start(server.address, "delayed", "k")
    assert await program.finish() == {"withdrawn": True}
    (turn,) = (await server.api.ListTurns()).turns
    assert turn.state == v1.AGENT_STATE_INTERRUPTED and not model.requests
    assert round((turn.due_time.seconds - time.time()) / 3600) == 24
    assert (await server.api.status(turn.session_id)).config.client_tools[0].background


async def test_schedules_are_reached_with_the_clients_token(start, serve):
    server = await serve(tenants.TOML, environ=tenants.ENVIRON)
    await schedules.put(acme := tenants.tenant(server, "acme"))
    token = tenants.ENVIRON["T_acme_all"]
    program = await start(server.address, "schedule", "job", TURNKEEP_TOKEN=token)
    assert await program.finish() == {"turn": (await schedules.get(acme)).last_turn_id}
