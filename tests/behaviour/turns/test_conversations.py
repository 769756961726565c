"""Sessions of many turns, and the ways to read them."""

import asyncio

from tests.support.calls import kinds, of_kind, read_all, refused, tool
from tests.support.scripted import Fail, Gate, Say, Use
from turnkeep import v1


async def test_the_model_sees_earlier_turns_and_a_result_shows_only_its_own(api, model):
    first = await api.run("one")
    second = await api.run("two", session_id=first.session_id)
    assert [each.text for each in model.requests[1].messages] == ["one", "echo: one", "two"]
    assert [each.text for each in second.messages] == ["two", "echo: two"]
    assert await api.wait(first.session_id) == second
    assert await api.wait(first.session_id, turn_id=first.turn_id) == first


async def test_a_key_names_one_session_even_if_first_used_by_many_at_once(api):
    with refused("NOT_FOUND", "SESSION_NOT_FOUND"):
        await api.SendMessage(session_key="k", message="hi")
    results = await asyncio.gather(*[api.run(f"{n}", session_key="k") for n in range(8)])
    assert [result.output for result in results] == [f"echo: {n}" for n in range(8)]
    session = (await api.Status(session_key="k")).session
    assert {result.session_id for result in results} == {session.session_id}
    assert (session.session_key, session.owner) == ("k", "default")


async def test_queued_messages_run_in_order_however_the_turn_before_ends(api, model):
    model.script(Say(gate := Gate(), "first"), Fail(401))
    started = await api.Start(task="a", labels={"team": "shop"})
    turns = [started] + [
        await api.SendMessage(session_id=started.session_id, message=text) for text in "bc"
    ]
    session = await api.status(started.session_id)
    assert (session.state, session.turn_id) == (v1.AGENT_STATE_RUNNING, started.turn_id)
    assert (session.queued_turns, dict(session.labels)) == (2, {"team": "shop"})
    gate.open()
    results = [await api.wait(started.session_id, turn_id=turn.turn_id) for turn in turns]
    assert [result.output for result in results] == ["first", "", "echo: c"]
    assert [each.text for each in model.requests[1].messages] == ["a", "first", "b"]


async def test_run_behind_a_turn_that_needs_the_caller_returns_as_queued(api, model):
    model.script(Say(calls=[Use("add")]))
    waiting = await api.run(config={"client_tools": [tool()]})
    queued = await api.run("next", session_id=waiting.session_id)
    assert (queued.state, queued.done) == (v1.AGENT_STATE_QUEUED, False)
    assert queued.blocked_by_turn_id == waiting.turn_id
    await api.answer(waiting.session_id, waiting.pending_tool_calls[0])
    assert (await api.wait(waiting.session_id, turn_id=queued.turn_id)).output == "echo: next"


async def test_list_events_pages_the_log_that_watch_replays(api):
    result = await api.run()
    log = await read_all(api.Watch(session_id=result.session_id))
    assert [event.sequence for event in log] == list(range(1, result.last_sequence + 1))
    for after in range(len(log) + 1):
        page = await api.ListEvents(session_id=result.session_id, after_sequence=after, page_size=3)
        assert (list(page.events), page.has_more) == (log[after : after + 3], after + 3 < len(log))
    for name in ("messages", "tool_calls", "tool_results"):
        result.ClearField(name)
    assert log[-1].turn_finished.result == result


async def test_nul_survives_in_every_kind_of_content(api, model):
    model.script(Say("a\0", reasoning="r\0", calls=[Use("add", {"k": "\0"})]), Fail(400, "e\0rror"))
    config = {"client_tools": [tool()], "system_prompt": "s\0"}
    waiting = await api.run("t\0", config=config, labels={"k": "l\0"})
    await api.answer(waiting.session_id, waiting.pending_tool_calls[0], "c\0")
    result = await api.wait(waiting.session_id)
    log = await api.log(result.session_id)
    assert [message.text for message in result.messages] == ["t\0", "a\0", "c\0"]
    assert [message.text for message in model.requests[1].messages] == ["t\0", "a\0", "c\0"]
    assert of_kind(log, "assistant_message")[0].reasoning == "r\0"
    (listed,) = (await api.ListSessions(labels={"k": "l\0"})).sessions
    assert (listed.labels["k"], listed.config.system_prompt) == ("l\0", "s\0")
    assert listed.error == result.error and "rror" in result.error.message


async def test_half_a_surrogate_pair_is_rejoined_or_replaced(api, model):
    model.script(Say("a\ud83d", "\ude00b\ud800", calls=[Use("add", '{"k":"\ud800"}')]))
    result = await api.run(config={"client_tools": [tool()]})
    assert result.output == "a\U0001f600b\ufffd"
    assert result.pending_tool_calls[0].arguments_json == '{"k":"\ufffd"}'
    assert "assistant_message" in kinds(await api.log(result.session_id))
