"""`RetryTurn` goes on from the log."""

import pytest

from tests.support.calls import of_kind, read_until, refused, tool
from tests.support.probes import mid_reply
from tests.support.scripted import Fail, Gate, Say, Use
from turnkeep import v1


def sent(model):
    return [(each.role, each.text) for each in model.requests[-1].messages]


async def retried(api, session_id, **fields):
    turn_id = (await api.RetryTurn(session_id=session_id, **fields)).turn_id
    return await api.wait(session_id, turn_id=turn_id)


@pytest.mark.parametrize("store_url", ["sqlite", "postgres"], indirect=True)
async def test_it_repeats_no_message_and_no_tool_and_keeps_the_context(serve, model):
    first = await serve()
    model.script(Say(calls=[Use("pay")]), Fail(402), Say(calls=[Use("mail")]))
    config = {"client_tools": [tool("pay"), tool("mail", queue="q")]}
    waiting = await first.api.run("refund", config=config, context_json='{"customer":7}')
    session_id = waiting.session_id
    await first.api.answer(session_id, waiting.pending_tool_calls[0], "paid")
    assert (await first.api.wait(session_id)).state == v1.AGENT_STATE_FAILED
    await first.stop()

    api = (await serve()).api
    started = await api.RetryTurn(session_id=session_id, request_id="r")
    assert await api.RetryTurn(session_id=session_id, request_id="r") == started
    assert (await api.PollToolCall(queue="q")).context_json == '{"customer":7}'
    assert sent(model) == [("user", "refund"), ("assistant", ""), ("tool", "paid")]
    log = await api.log(session_id)
    handed_out = of_kind(log, "tool_requested") + of_kind(log, "tool_started")
    assert [each.call.name for each in handed_out] == ["pay", "mail"]
    assert of_kind(log, "user_message")[-1].retry_of_turn_id == waiting.turn_id


async def test_a_retry_can_be_retried_with_another_model(api, model):
    model.script(Fail(401), Fail(401))
    session_id = (await api.run("hi", config={"system_prompt": "Be brief."})).session_id
    assert (await retried(api, session_id)).state == v1.AGENT_STATE_FAILED
    result = await retried(api, session_id, config={"model": "anthropic:m"}, merge_config=True)
    assert result.output == "echo: hi" and sent(model) == [("user", "hi")]
    assert (model.requests[-1].format, model.requests[-1].system) == ("anthropic", "Be brief.")


async def test_half_a_reply_is_written_anew(server, model):
    session_id, _ = await mid_reply(server, model)
    await server.api.Interrupt(session_id=session_id)
    assert (await retried(server.api, session_id)).output == "echo: hi"
    assert sent(model) == [("user", "hi")]


@pytest.mark.parametrize("size", [10, 300_000])
async def test_a_withdrawn_message_is_restored(api, model, size):
    model.script(Say(gate := Gate(), "one"))
    session_id = (await api.Start(task="first")).session_id
    note = v1.Attachment(media_type="text/plain", data=b"the note")
    queued = await api.SendMessage(
        session_id=session_id, message="x" * size, attachments=[note], on_busy=v1.ON_BUSY_QUEUE
    )
    await api.Interrupt(session_id=session_id, turn_id=queued.turn_id)
    gate.open()
    await api.run("third", session_id=session_id, on_busy=v1.ON_BUSY_QUEUE)
    assert (await retried(api, session_id, turn_id=queued.turn_id)).done
    assert [text for _, text in sent(model)[:3]] == ["first", "one", "third"]
    assert "x" * size in sent(model)[-1][1] and "the note" in sent(model)[-1][1]


async def test_a_turn_interrupted_while_it_waits_for_its_provider_is_sent_once(api, model):
    model.script(Fail(429, retry_after=600))
    stream = api.RunStream(task="hi")
    event = (await read_until(stream, lambda each: each.state_changed.wait_detail))[-1]
    await api.Interrupt(session_id=event.session_id)
    assert (await retried(api, event.session_id)).output == "echo: hi"
    assert sent(model) == [("user", "hi")]


async def test_only_the_last_failure_can_be_retried_and_only_once(api, model):
    model.script(Fail(401), Fail(401))
    old = await api.run("old", session_key="k")
    last = await api.run("last", session_key="k")
    done = await retried(api, old.session_id)
    for turn_id in (old.turn_id, last.turn_id, done.turn_id):
        with refused("FAILED_PRECONDITION", "TURN_NOT_RETRYABLE"):
            await api.RetryTurn(session_id=old.session_id, turn_id=turn_id)
    with refused("NOT_FOUND", "TURN_NOT_FOUND"):
        await api.RetryTurn(session_id=old.session_id, turn_id="turn_none")
