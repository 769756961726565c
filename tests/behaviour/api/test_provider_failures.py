"""A provider's failure ends the turn with a typed error, and leaves the session usable."""

import io

import pytest
from PIL import Image

from tests.support.calls import kinds, of_kind, read_all, read_until, tool
from tests.support.scripted import FORMATS, Drop, ErrorFrame, Fail, Gate, Say, Use
from turnkeep import v1

TOO_LONG = "This model's maximum context length is 8192 tokens"


def png():
    file = io.BytesIO()
    Image.new("RGB", (4, 4)).save(file, "PNG")
    return v1.Attachment(media_type="image/png", name="dot.png", data=file.getvalue())


@pytest.mark.parametrize(
    ("failure", "reason", "tries"),
    [
        (Fail(503), "PROVIDER_UNAVAILABLE", 3),
        (Say("cut", Drop()), "PROVIDER_UNAVAILABLE", 3),
        (Fail(429), "PROVIDER_RATE_LIMITED", 3),
        (Say(finish="unheard_of"), "PROVIDER_MALFORMED_REPLY", 3),
        (Fail(401, "dummy-openai-key is wrong"), "PROVIDER_AUTHENTICATION", 1),
        (Fail(429, code="insufficient_quota"), "PROVIDER_QUOTA", 1),
        (Fail(404, "dummy-openai-key " + "x" * 5_000_000), "PROVIDER_REJECTED", 1),
        (Fail(400, TOO_LONG), "CONTEXT_OVERFLOW", 1),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_the_turn_fails_and_the_next_one_works(api, model, failure, reason, tries):
    model.script(*[failure] * tries)
    result = await api.run()
    assert (result.state, result.stop_reason) == (v1.AGENT_STATE_FAILED, v1.STOP_REASON_ERROR)
    assert v1.ErrorReason.Name(result.error.reason) == f"ERROR_REASON_{reason}"
    assert (len(model.requests), result.error.retryable) == (tries, tries > 1)
    assert "dummy-openai-key" not in str(await api.log(result.session_id))
    assert (await api.status(result.session_id)).error == result.error

    assert (await api.run("again", session_id=result.session_id)).output == "echo: again"
    assert not (await api.status(result.session_id)).HasField("error")


@pytest.mark.parametrize("breaks", [ErrorFrame(500), Drop(), Drop(clean=True)], ids=repr)
async def test_a_retry_discards_the_draft_before_the_new_text(api, model, breaks):
    model.script(Say("wrong", gate := Gate(), breaks), Say("right", usage=(7, 1, 0, 0)))
    stream = api.RunStream(task="hi")
    first = (await read_until(stream, "delta"))[-1].delta
    gate.open()
    discarded, second, reply, _, finished = await read_all(stream)
    assert discarded.draft_discarded.message_id == first.message_id
    assert (second.delta.offset, second.delta.text) == (0, "right")
    assert second.delta.message_id == reply.assistant_message.message_id != first.message_id
    assert finished.turn_finished.result.iterations == 1


async def test_a_silent_provider_is_given_up_on_and_called_again(serve, model):
    server = await serve('[providers.openai]\nidle_timeout = "300ms"\nfirst_backoff = "1ms"')
    model.script(Say("stuck", gate := Gate()))
    assert (await server.api.run()).output == "echo: hi"
    await gate.abandoned()


async def test_a_fault_while_a_turn_runs_still_ends_it(api, server_log, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("turnkeep_server.runners.model.call.prompt_for", lambda *_: {}["a secret"])
        result = await api.run(session_key="k")
    assert result.error.reason == v1.ERROR_REASON_INTERNAL and "secret" not in result.error.message
    (fault,) = [entry for entry in server_log if entry["log_level"] == "error"]
    server_log.remove(fault)
    assert (await api.run(session_key="k")).state == v1.AGENT_STATE_COMPLETED


def refusing(is_refused, failure):
    return lambda sent: failure if any(map(is_refused, sent.messages)) else Say("fine")


@pytest.mark.parametrize("provider", FORMATS)
async def test_a_refused_image_gives_way_to_a_placeholder(api, model, provider):
    model.respond = refusing(lambda m: m.attachments, Fail(400, "Could not process image"))
    result = await api.run("", attachments=[png()], config={"model": f"{provider}:m"})
    assert result.error.reason == v1.ERROR_REASON_ATTACHMENT_REJECTED
    assert (await api.run(session_id=result.session_id)).output == "fine"
    assert "dot.png" in model.requests[-1].messages[0].text


async def test_an_image_from_earlier_does_not_lock_out_a_model_that_cannot_see(api, model):
    await api.run(attachments=[png()], session_key="k")
    model.respond = refusing(lambda m: m.attachments, Fail(400, "image input is not supported"))
    await api.run(attachments=[png()], session_key="k", config={"model": "openai:blind"})
    assert (await api.run(session_key="k")).output == "fine"


@pytest.mark.parametrize("size", [50_000, 500_000])
@pytest.mark.parametrize(
    "overflow", [Fail(400, TOO_LONG), Say(ErrorFrame(400, TOO_LONG))], ids=["400", "in a stream"]
)
async def test_a_message_that_overflows_is_cut_with_a_marker(api, model, overflow, size):
    model.respond = refusing(lambda m: len(m.text) > 10_000, overflow)
    result = await api.run("x" * size)
    assert result.error.reason == v1.ERROR_REASON_CONTEXT_OVERFLOW
    assert (await api.run(session_id=result.session_id)).output == "fine"
    assert "too long" in model.requests[-1].messages[0].text


async def test_a_tool_result_that_overflows_is_cut_with_a_marker(api, model):
    model.script(Say(calls=[Use("add")]))
    model.respond = refusing(lambda m: len(m.text) > 10_000, Fail(400, TOO_LONG))
    waiting = await api.run(config={"client_tools": [tool()]})
    await api.answer(waiting.session_id, waiting.pending_tool_calls[0], "x" * 50_000)
    assert (await api.wait(waiting.session_id)).output == "fine"
    assert "too long" in model.requests[-1].messages[-1].text
    (finished,) = of_kind(await api.log(waiting.session_id), "tool_finished")
    assert len(finished.result.content) == 50_000


async def test_a_mistyped_model_name_costs_the_session_none_of_its_input(api, model):
    model.script(Fail(404, "no such model", code="model_not_found"))
    document = "x" * 300_000
    await api.run(document, attachments=[png()], session_key="k", config={"model": "openai:typo"})
    await api.run("go on", session_key="k", config={"model": "openai:m"})
    first = model.requests[-1].messages[0]
    assert (len(first.text), first.attachments) == (len(document), ["image/png"])


@pytest.mark.parametrize("first", FORMATS)
async def test_the_model_may_change_between_turns(api, model, first):
    for provider in (first, *FORMATS, first):
        model.script(Say("so", reasoning="hmm", calls=[Use("unknown"), Use("unknown")]))
        config = {"model": f"{provider}:m", "client_tools": [tool()]}
        result = await api.run(session_key="k", config=config)
        assert result.state == v1.AGENT_STATE_COMPLETED, result.error
        assert model.requests[-1].format == provider
    assert sum(len(message.calls) for message in model.requests[-1].messages) == 12
    assert kinds(await api.log(result.session_id)).count("turn_finished") == 6
