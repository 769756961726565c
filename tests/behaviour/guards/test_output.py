"""Nothing that a model writes is shown or stored until the output guards have passed it."""

import asyncio

import pytest

from tests.behaviour.guards import functions
from tests.behaviour.guards.sections import guard, sent_to, verdicts
from tests.support.calls import kinds, of_kind, read_all, read_until, tool
from tests.support.otlp import Collector
from tests.support.plans import ask, calling, ending, outcomes, plan
from tests.support.scripted import Gate, Say, Use, searches
from tests.support.scripted.replies import Verbatim
from tests.support.servers import FORMATS
from turnkeep_server.telemetry import signals

OUTPUT = guard("output")


async def test_a_blocked_reply_is_on_no_stream_or_span_and_not_in_the_store(
    serve, model, stored, monkeypatch
):
    monkeypatch.setattr(signals, "FLUSH_SECONDS", 30)
    reply = Say("a FORB", "IDDEN", reasoning="FORBIDDEN", calls=[Use("add", {"a": "FORBIDDEN"})])
    model.respond = lambda seen: reply if seen.last_user_text == "hi" else Say("fine")
    async with Collector() as collector:
        toml = OUTPUT + "[telemetry]\ncapture_content = true"
        server = await serve(toml, environ=collector.environ())
        feed = server.api.WatchFeed()
        await feed.read()
        stream = server.api.RunStream(task="hi", config={"client_tools": [tool()]})
        events = await read_all(stream) + await read_until(feed, "turn_finished")
        result = events[-1].turn_finished.result
        assert (ending(result), result.output) == ("GUARD_BLOCKED", "")
        assert result.error.message == "the reply was blocked: not that word"
        assert (result.usage.output_tokens, verdicts(events)) == (5, ["BLOCKED"])
        assert (await server.api.GetUsage()).rows[0].usage == result.usage
        assert (await server.api.run("next", session_id=result.session_id)).output == "fine"
        await server.stop()
        spans = collector.named("guard words")
        assert [each["turnkeep.outcome"] for each in spans] == ["blocked", "allowed"]
        assert "FORB" not in f"{events}{collector.spans}{stored()}{sent_to(model)}"


@pytest.mark.parametrize("wire", FORMATS)
@pytest.mark.parametrize(("thought", "verdict"), [("fine", "ALLOWED"), ("FORBIDDEN", "BLOCKED")])
async def test_a_rewritten_reply_is_all_that_readers_and_later_calls_get(
    serve, model, stored, wire, thought, verdict
):
    first = Say("a PRIV", "ATE", reasoning=thought, calls=[Use("add", {})])
    model.respond = lambda seen: Say("done") if seen.messages[-1].role == "tool" else first
    api = (await serve(OUTPUT)).api
    stream = api.RunStream(task="hi", config={"model": f"{wire}:m", "client_tools": [tool()]})
    events = await read_until(stream, "tool_requested")
    shown = [each.text for each in of_kind(events, "delta") if each.text != "fine"]
    assert shown == ["a [hidden 1]"]
    assert verdicts(events) == ["REPLACED", f"{verdict} reasoning"]
    await api.answer(events[-1].session_id, events[-1].tool_requested.call)
    assert (await read_all(stream))[-1].turn_finished.result.output == "done"
    assert model.requests[-1].messages[1].text == "a [hidden 1]"
    assert not any(word in stored() + sent_to(model) for word in (b"PRIV", b"FORBIDDEN"))


@pytest.mark.parametrize("store_url", ["sqlite", "postgres"], indirect=True)
async def test_an_interrupt_keeps_nothing_of_a_reply_that_has_not_passed(serve, model, store_url):
    toml = guard("output", "slow", timeout=60)
    api = other = (await serve(toml)).api
    if store_url.startswith("postgres"):
        other = (await serve(toml)).api
    model.respond = lambda _: Say("SLOW", reasoning="SLOW", calls=[Use("add", {"a": "SLOW"})])
    session = (await api.Start(task="hi", config={"client_tools": [tool()]})).session_id
    await asyncio.to_thread(functions.holding.wait, 30)
    watch = other.Watch(session_id=session)
    events = await read_until(watch, "iteration_started")
    await other.Interrupt(session_id=session)
    events += await read_until(watch, "turn_finished")
    assert ending(events[-1].turn_finished.result) == "INTERRUPTED"
    assert "assistant_message" not in kinds(events) and "SLOW" not in str(events)


async def test_a_subagents_reply_and_a_question_pass_the_callers_guards(serve, model, follower):
    toml = '[agents.helper]\n[agents.boss]\ntools = ["agent:helper", "ask_user"]\n'
    api = (await serve(toml + guard("output", agents=["boss"]))).api
    replies = {"say": Say("FORBIDDEN"), "ask": calling("ask_user", question="FORBIDDEN")}
    model.respond = lambda seen: replies.get(seen.messages[-1].text) or follower(seen)
    for task, outcome in ((plan(ask("helper", "say")), "RETURNED"), ("ask", "DENIED")):
        events = await read_all(api.RunStream(task=task, config={"agent_id": "boss"}))
        result = await api.wait(events[0].session_id)
        assert outcomes(result) == [outcome] and "not that word" in result.output
        assert "FORBIDDEN" not in str(events)


async def test_a_structured_answer_is_what_the_guard_left(serve, model):
    model.respond = lambda _: Say('{"a": "PRIVATE"}')
    api = (await serve(OUTPUT)).api
    result = await api.run(config={"output_schema_json": '{"type":"object"}'})
    assert result.output_json == '{"a": "[hidden 1]"}'


async def test_other_guards_leave_the_text_streaming(serve, model):
    api = (await serve(guard("input") + guard("tool_call", "limits"))).api
    model.respond = lambda _: Say("first", Gate())
    assert (await read_until(api.RunStream(task="hi"), "delta"))[-1].delta.text == "first"


async def test_citations_are_checked_apart_from_the_answer(serve, model):
    api = (await serve(OUTPUT)).api
    config = {"model": "gemini:m", "tools": ["web_search"]}
    for title, kept in ((b"Oslo today", 1), (b"FORBIDDEN", 0), (b"PRIVATE", 0)):
        [found] = searches.searching("gemini")
        model.script(Verbatim(found.pieces[0].data.replace(searches.TITLE.encode(), title)))
        result = await api.run(config=config)
        assert (result.output, len(result.citations)) == (searches.ANSWER, kept)
        assert bool(kept) == (title.decode() in str(await api.log(result.session_id)))


async def test_a_repeated_key_carries_nothing_past_the_guards(serve, model):
    api = (await serve(OUTPUT)).api
    model.script(Say(calls=[Use("ask_user", '{"question": "FORBIDDEN", "question": "Size?"}')]))
    result = await api.run(config={"tools": ["ask_user"]})
    assert result.pending_tool_calls[0].question == "Size?"
    assert "FORBIDDEN" not in str(await api.log(result.session_id))
