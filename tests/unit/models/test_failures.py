"""Errors, retries, the idle time-out and fallback."""

import asyncio
import email.utils
import json
import socket
import time

import pytest

from tests.support.scripted import Drop, ErrorFrame, Fail, Gate, Raw, Say, Verbatim
from tests.unit.models.rig import ATTEMPTS, Draft, Known, chunk, sse, user
from turnkeep import v1
from turnkeep_server.config.providers import ProviderConfig
from turnkeep_server.config.sections import Seconds
from turnkeep_server.core.log.conversation.messages import Media
from turnkeep_server.models import retry
from turnkeep_server.models.fallback import Fallback
from turnkeep_server.models.model import ModelError, Patience, Postponed, Prompt

PICTURE = Media("image/png", "a.png", data=b"png")
ERRORS = [
    (500, "", None, "PROVIDER_UNAVAILABLE", ATTEMPTS),
    (529, "", None, "PROVIDER_UNAVAILABLE", ATTEMPTS),
    (429, "You exceeded your current quota", None, "PROVIDER_RATE_LIMITED", ATTEMPTS),
    (429, "", "insufficient_quota", "PROVIDER_QUOTA", 1),
    (400, "Your credit balance is too low", None, "PROVIDER_QUOTA", 1),
    (401, "", None, "PROVIDER_AUTHENTICATION", 1),
    (400, "API key not valid.", None, "PROVIDER_AUTHENTICATION", 1),
    (404, "", None, "PROVIDER_REJECTED", 1),
    (400, "Unsupported value: temperature", None, "PROVIDER_REJECTED", 1),
    (400, "", "context_length_exceeded", "CONTEXT_OVERFLOW", 1),
    (400, "prompt is too long: 210000 tokens > 200000 maximum", None, "CONTEXT_OVERFLOW", 1),
    (400, "The input token count (9) exceeds the maximum (8)", None, "CONTEXT_OVERFLOW", 1),
    (500, "the request exceeds the available context size", None, "CONTEXT_OVERFLOW", 1),
    (400, "Could not process image", None, "ATTACHMENT_REJECTED", 1),
]


@pytest.fixture
def waits(monkeypatch):
    """The back-offs that were asked for. None is really waited out."""
    asked = []

    async def sleep(seconds):
        asked.append(seconds)

    monkeypatch.setattr(retry, "sleep", sleep)
    return asked


@pytest.mark.parametrize("in_stream", [False, True])
@pytest.mark.parametrize(("status", "message", "code", "reason", "attempts"), ERRORS)
async def test_errors_are_typed_and_only_passing_ones_retried(
    rig, scripted, hosted, in_stream, status, message, code, reason, attempts
):
    inside = Say("some text", ErrorFrame(status, message, code))
    scripted.respond = lambda received: inside if in_stream else Fail(status, message, code=code)
    error = await rig.failure(hosted, user("hi", PICTURE))
    assert v1.ErrorReason.Name(error.reason) == f"ERROR_REASON_{reason}"
    assert (len(scripted.requests), error.retryable) == (attempts, attempts > 1)
    assert rig.draft.discarded == ["some text" if in_stream else ""] * (attempts - 1)
    assert hosted in str(error)


@pytest.mark.parametrize(
    ("status", "reason"),
    [(400, v1.ERROR_REASON_PROVIDER_REJECTED), (500, v1.ERROR_REASON_PROVIDER_UNAVAILABLE)],
)
async def test_no_attachment_is_blamed_when_none_was_sent(rig, scripted, status, reason):
    scripted.respond = lambda received: Fail(status, "Something about an image")
    assert (await rig.failure("openai:m")).reason == reason


@pytest.mark.parametrize(
    "broken",
    [
        Say("half", Drop()),
        Say("half", Drop(clean=True)),
        Say("half", Raw(b'data: {"cut'), Drop(clean=True)),
        Say("half", Raw(b"data: <html>\n\n")),
        Say("half", Raw(b"data: " + b'{"error":' * 100_000 + b"\n\n")),
        Verbatim(b"<html>Bad gateway</html>", status=502),
        Verbatim(b"<html>Welcome</html>"),
        Verbatim(),
    ],
)
async def test_a_broken_stream_is_discarded_and_retried(rig, scripted, hosted, broken):
    scripted.script(broken, Say("whole"))
    assert (await rig.ask(hosted)).text == "whole"
    assert len(rig.draft.reasons) == 1


async def test_an_error_outside_any_event_is_classified(rig, scripted, hosted):
    error = json.dumps({"error": {"code": 403, "message": "Not yours."}}, indent=2).encode()
    scripted.script(Say("a", Raw(error), Drop(clean=True)))
    assert (await rig.failure(hosted)).reason == v1.ERROR_REASON_PROVIDER_AUTHENTICATION


async def ask_patiently(rig, name, waits):
    """Makes a postponed call again, as the turn's runner would, but without the wait."""
    patience = Patience(Known())
    while True:
        try:
            return await rig.ask(name, patience=patience)
        except Postponed as error:
            waits.append(error.wait.seconds)
            patience = Patience(Known(), 1, error.wait.attempts)


async def test_backoff_doubles_with_jitter_up_to_a_limit(rig, scripted, waits):
    rig.configure(first_backoff=Seconds(4), max_attempts=7)
    scripted.respond = lambda received: Fail(503)
    with pytest.raises(ModelError, match="attempt 7 of 7"):
        await ask_patiently(rig, "openai:m", waits)
    ceilings = [4, 8, 16, 30, 30, 30]
    assert all(top / 2 <= wait <= top for wait, top in zip(waits, ceilings, strict=True))
    assert len(set(waits)) == len(waits)


async def test_retry_after_is_honoured_in_each_form(rig, scripted, hosted, waits):
    in_body = {"error": {"code": 429, "details": [{"retryDelay": "11s"}]}}
    rig.configure(max_attempts=6)
    scripted.script(
        Fail(429, retry_after=7),
        Verbatim(status=429, headers={"retry-after-ms": "3000"}),
        Verbatim(json.dumps(in_body).encode(), status=429),
        Fail(503, retry_after="nan"),
        Fail(503, retry_after=email.utils.formatdate(time.time() + 100, usegmt=True)),
    )
    await ask_patiently(rig, hosted, waits)
    assert [int(wait) for wait in waits[:4]] == [7, 3, 11, 0]
    assert 60 < waits[4] < 101


async def test_a_very_long_retry_after_postpones_the_call(rig, scripted, waits):
    scripted.script(Fail(429, retry_after=3600))
    error = await rig.failure("openai:m", patience=Patience(Known()))
    assert (error.reason, error.wait.at_least) == (v1.ERROR_REASON_PROVIDER_RATE_LIMITED, 3600)
    assert waits == []


async def test_a_silent_stream_times_out_and_is_closed(rig, scripted, hosted):
    rig.configure(idle_timeout=Seconds(0.3), max_attempts=1)
    scripted.script(Say("a", gate := Gate()))
    error = await rig.failure(hosted)
    assert (error.reason, error.retryable) == (v1.ERROR_REASON_PROVIDER_UNAVAILABLE, True)
    assert "sent nothing for 0.3 s" in str(error)
    await gate.abandoned()


async def test_silence_before_the_headers_times_out_and_is_retried(rig, scripted):
    rig.configure(idle_timeout=Seconds(0.05), max_attempts=2)
    scripted.respond = lambda received: Gate().hold()
    assert "sent nothing" in str(await rig.failure("openai:m"))
    assert len(rig.draft.reasons) == 1


async def test_a_long_reply_is_not_idle_while_it_keeps_coming(rig, scripted, monkeypatch):
    loop, skipped, gates = asyncio.get_running_loop(), [], [Gate() for _ in range(5)]
    real_time = loop.time
    monkeypatch.setattr(loop, "time", lambda: real_time() + sum(skipped))
    rig.configure(idle_timeout=Seconds(100), max_attempts=1)

    def on_text(text):
        if text != ".":
            skipped.append(60)
            gates[len(skipped) - 1].open()

    def respond(received):
        rig.draft.on_text = on_text
        pieces = [piece for gate in gates for piece in (sse(chunk(content="a")), gate)]
        return Verbatim(*pieces, sse(chunk("stop", content=".")))

    scripted.respond = respond
    assert (await rig.ask("openai:m")).text == "aaaaa."


async def test_an_unreachable_provider_is_unavailable(rig):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        rig.configure(base_url=f"http://127.0.0.1:{unused.getsockname()[1]}")
        error = await rig.failure("openai:m")
    assert error.reason == v1.ERROR_REASON_PROVIDER_UNAVAILABLE
    assert len(rig.draft.reasons) == ATTEMPTS - 1


@pytest.mark.parametrize("status", [400, 401, 500])
async def test_errors_are_short_plain_and_hold_no_secret(rig, scripted, hosted, status):
    rig.configure(
        {"KEY": "hush-key-1\n", "TOKEN": "Bearer hush-token"},
        base_url=f"{scripted.url}?key=hush-query",
        api_key_env="KEY",
        headers={"x-plain": "hush-header"},
        headers_env={"x-token": "TOKEN"},
    )
    echo = "hush-key-1 hush-token hush-query hush-header \x1b[2J\x00\n\ud800" * 400
    scripted.respond = lambda received: Fail(status, echo)
    error = await rig.failure(hosted)
    for text in [str(error), str(error.__context__), *rig.draft.reasons]:
        assert "hush" not in text
        assert text.isprintable()
        assert len(text) < 1200


async def test_a_redirect_is_not_followed(rig, scripted):
    scripted.script(Verbatim(status=307, headers={"Location": f"{scripted.url}/chat/completions"}))
    assert "redirect" in str(await rig.failure("openai:m"))
    assert len(scripted.requests) == 1


@pytest.fixture
def fallback(rig):
    rig.configure(providers={"openai": ProviderConfig(max_attempts=1)})
    return Fallback([rig.models.get("openai:first"), rig.models.get("anthropic:second")])


@pytest.mark.parametrize("status", [401, 404, 429, 500])
async def test_fallback_discards_the_draft_and_tries_the_next(fallback, scripted, status):
    scripted.script(Say("half", ErrorFrame(status)))
    reply = await fallback.reply(Prompt([user("hi")]), draft := Draft())
    assert (reply.model, draft.text, draft.discarded) == ("anthropic:second", "echo: hi", ["half"])


@pytest.mark.parametrize("message", ["prompt is too long", "Could not process image"])
async def test_fallback_leaves_faults_of_the_prompt_to_the_caller(fallback, scripted, message):
    scripted.script(Fail(400, message))
    with pytest.raises(ModelError, match=message):
        await fallback.reply(Prompt([user("hi", PICTURE)]), Draft())
    assert len(scripted.requests) == 1


async def test_fallback_ends_with_the_last_error(fallback, scripted):
    scripted.script(Fail(500), Fail(404))
    with pytest.raises(ModelError, match="anthropic:second answered 404"):
        await fallback.reply(Prompt([user("hi")]), Draft())
