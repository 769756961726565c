import pytest

from tests.support import invariants
from tests.support.calls import of_kind, refused
from tests.support.plans import ask, children, ending, plan, use
from tests.support.scripted import FORMATS, Fail
from turnkeep import v1

AGENTS = 'default_agent = "a"\n[agents.a]\ntools = ["agent:a"]\nclient_tools = [{ name = "look" }]'


@pytest.fixture
async def api(serve):
    return (await serve(AGENTS)).api


async def fork(api, session_id, **fields):
    return (await api.ForkSession(session_id=session_id, **fields)).session


def users(request):
    return [each.text for each in request.messages if each.role == "user"]


async def test_a_fork_has_the_turns_up_to_the_one_named_and_their_config(api, model):
    one = await api.run("one", labels={"a": "b"})
    source = one.session_id
    two = await api.run("two", session_id=source, config={"system_prompt": "then"})
    await api.run("three", session_id=source, config={"system_prompt": "now"})
    copy = await fork(api, source, through_turn_id=two.turn_id, request_id="r")
    assert (copy.forked_from_session_id, copy.labels) == (source, {"a": "b"})
    assert await fork(api, source, through_turn_id=two.turn_id, request_id="r") == copy
    assert (await api.wait(copy.session_id)).output == "echo: two"
    await api.run("other", session_id=copy.session_id)
    assert (users(model.requests[-1]), model.requests[-1].system) == (
        ["one", "two", "other"],
        "then",
    )

    changed = await fork(api, source, config={"system_prompt": "own"})
    assert changed.config.system_prompt == "own"
    await api.run("four", session_id=changed.session_id)
    assert (len(users(model.requests[-1])), model.requests[-1].system) == (4, "own")


async def test_a_fork_leaves_out_open_turns_and_their_calls(api, model):
    source = (await api.run("one", config={"step_mode": True})).session_id
    with refused("FAILED_PRECONDITION", "TURN_NOT_FINISHED"):
        await fork(api, source)
    await api.Resume(session_id=source)
    await api.wait(source)
    waiting = await api.run(plan(use("look")), session_id=source, config={})
    queued = await api.SendMessage(session_id=source, message="never")
    await api.Interrupt(session_id=source, turn_id=queued.turn_id)
    with refused("FAILED_PRECONDITION", "TURN_NOT_FINISHED"):
        await fork(api, source, through_turn_id=waiting.turn_id)
    with refused("NOT_FOUND", "TURN_NOT_FOUND"):
        await fork(api, source, through_turn_id="turn_none")
    copy = await fork(api, source)
    await api.run("next", session_id=copy.session_id, config={})
    assert users(model.requests[-1]) == ["one", "next"]
    assert invariants.check_turns(await api.log(copy.session_id)) == []


async def test_a_fork_outlives_its_source_with_its_blobs(serve, model, both_stores):
    first = await serve(AGENTS)
    file = v1.Attachment(media_type="text/plain", data=b"the file")
    source = (await first.api.run(attachments=[file])).session_id
    waiting = await first.api.run(plan(ask("a", plan(use("look")))), session_id=source)
    (call,) = waiting.pending_tool_calls
    await first.api.answer(source, call, "z" * 300_000)
    await first.api.wait(source)
    stopped = (await first.api.Stop(session_id=source)).session
    copy = await fork(first.api, source)
    assert copy.usage == stopped.usage
    await first.api.ReleaseSession(session_id=source)
    await first.stop()

    api = (await serve(AGENTS)).api
    blob_id = of_kind(await api.log(copy.session_id), "tool_finished")[0].result.content_blob_id
    assert await api.blob(copy.session_id, blob_id) == b"z" * 300_000
    with refused("NOT_FOUND", "TOOL_CALL_NOT_FOUND"):
        await api.answer(copy.session_id, call)
    assert (
        await api.run(plan(ask("a", "anew")), session_id=copy.session_id)
    ).output == "echo: anew"
    assert users(model.requests[-2]) == ["anew"] and b"the file" in model.requests[-1].body
    assert len(await children(api, copy.session_id)) == 1


async def test_a_fork_keeps_input_that_a_mistyped_model_never_saw(api, model):
    source = (await api.run()).session_id
    model.script(Fail(404))
    await api.run("m" * 300_000, session_id=source, config={"model": "openai:typo"})
    await api.run(session_id=source, config={})
    await api.run(session_id=(await fork(api, source)).session_id)
    assert len(users(model.requests[-1])[1]) == 300_000


def user(text="hi", **fields):
    return v1.AgentMessage(role=v1.ROLE_USER, text=text, **fields)


def assistant(*ids, text="", arguments="{}"):
    calls = [v1.ToolCall(id=each, name="old.tool", arguments_json=arguments) for each in ids]
    return v1.AgentMessage(role=v1.ROLE_ASSISTANT, text=text, tool_calls=calls)


def result(call_id, text="ok"):
    return v1.AgentMessage(role=v1.ROLE_TOOL, tool_call_id=call_id, text=text)


@pytest.mark.parametrize("wire", FORMATS)
async def test_an_imported_history_is_sent_to_any_provider(api, model, wire):
    messages = [
        assistant(text="Welcome!"),
        user("m" * 300_000),
        assistant("1", "a b", arguments='{"id":9007199254740993}'),
        result("a b", "second"),
        result("1", "first"),
        assistant("1"),
        result("1", ""),
    ]
    made = await api.CreateSession(messages=messages, config={"model": f"{wire}:m"})
    assert made.session.state == v1.AGENT_STATE_IDLE
    assert ending(await api.run("go on", session_id=made.session.session_id)) == "COMPLETED"
    seen = model.requests[0].messages
    assert (seen[1].text, len(seen[2].text), seen[-1].text) == ("Welcome!", 300_000, "go on")
    assert seen[3].calls[0].arguments == {"id": 9007199254740993}
    assert "first" in seen[4].text and "second" in seen[5].text


async def test_an_imported_history_is_stored_once(serve, model, both_stores):
    first = await serve()
    for _ in range(2):
        await first.api.CreateSession(session_key="k", messages=[user("old"), assistant(text="ok")])
    await first.stop()
    await (await serve()).api.run("new", session_key="k")
    assert [each.text for each in model.requests[0].messages] == ["old", "ok", "new"]


async def test_a_history_that_a_provider_would_refuse_is_refused(api):
    for messages in (
        [v1.AgentMessage(text="no role")],
        [user(" ")],
        [user(), assistant("1")],
        [user(), assistant("1"), user(), result("1")],
        [user(), result("1")],
        [user(), assistant("1"), result("1"), result("1")],
        [user(), assistant("1", "1"), result("1")],
        [user(), assistant("1", arguments="[1]"), result("1")],
        [user(), assistant("1", arguments='{"a'), result("1")],
        [user(text_blob_id="blob_1")],
    ):
        with refused("INVALID_ARGUMENT", "INVALID_HISTORY"):
            await api.CreateSession(messages=messages)
    assert not (await api.ListSessions()).sessions
