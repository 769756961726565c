"""A turn waits, as a row, while its provider is down or throttling."""

import asyncio
import io
import itertools
import re
import socket

import pytest
from PIL import Image

from tests.support.calls import kind, kinds, of_kind, read_all, read_until, refused
from tests.support.crashing import crash
from tests.support.invariants import check_drafts, check_states, check_turns
from tests.support.plans import Follower, ask, plan
from tests.support.scripted import Drop, Fail, Gate, Say, ScriptedModel
from turnkeep import v1
from turnkeep_server.engine.upkeep.scheduler import Scheduler
from turnkeep_server.models import retry

PATIENT = (
    '[providers.openai]\nfirst_backoff = "10ms"\n[providers.anthropic]\nfirst_backoff = "10ms"'
)
COMPLETED = v1.AGENT_STATE_COMPLETED


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(retry, "LONGEST_SLEEP", 0.05)
    monkeypatch.setattr(retry, "LONGEST_BACKOFF", 0.2)


def is_parked(event):
    return event.state_changed.HasField("retry_time")


async def parked(api, task="hi", **fields):
    """Starts a turn, and gives its stream and the event that parked it."""
    stream = api.RunStream(task=task, **fields)
    return stream, (await read_until(stream, is_parked))[-1]


@pytest.mark.parametrize("store_url", ["sqlite", "postgres"], indirect=True)
async def test_turns_outlast_an_outage_and_a_crash_in_it(serve, model):
    model.respond = lambda _: Fail(503, "overloaded")
    server = await serve(PATIENT, lease_seconds=1)
    waits = await asyncio.gather(*(parked(server.api, f"task {n}") for n in range(5)))
    assert {event.state_changed.wait_reason for _, event in waits} == {"provider_outage"}
    await crash(server)
    del model.respond
    api = (await serve(PATIENT, lease_seconds=1)).api
    for n, (_, event) in enumerate(waits):
        assert (await api.wait(event.session_id)).output == f"echo: task {n}"
        log = await api.log(event.session_id)
        assert check_turns(log) == [] and check_states(log) == COMPLETED
        assert kinds(log).count("iteration_started") == 1


async def test_a_long_retry_after_is_a_wake_time_that_holds_no_lease(serve, model):
    server = await serve(PATIENT, max_running_sessions=1)
    model.script(Fail(429, "slow down", retry_after=600))
    stream, event = await parked(server.api)
    session = await server.api.status(event.session_id)
    assert (session.state, session.wait_reason) == (v1.AGENT_STATE_RUNNING, "provider_rate_limit")
    assert "slow down" in session.wait_detail
    assert 600 <= session.retry_time.seconds - event.time.seconds <= 601
    assert not server.parts.leases.held
    assert (await server.api.run("other")).output == "echo: other"

    await server.api.Pause(session_id=event.session_id)
    assert (await server.api.status(event.session_id)).state == v1.AGENT_STATE_PAUSED
    await server.api.Resume(session_id=event.session_id)
    await server.api.Interrupt(session_id=event.session_id)
    assert (await read_all(stream))[-1].turn_finished.result.state == v1.AGENT_STATE_INTERRUPTED
    session = await server.api.status(event.session_id)
    assert (session.wait_reason, session.wait_detail) == ("", "")
    assert not session.HasField("retry_time") and len(model.requests) == 2


@pytest.mark.parametrize(
    ("failure", "config", "reason", "words"),
    [
        (Fail(503), {"outage_timeout": {"nanos": 300_000_000}}, "PROVIDER_UNAVAILABLE", "0.3 s"),
        (Fail(503), {"outage_timeout": {}}, "PROVIDER_UNAVAILABLE", "outage_timeout of 0 s"),
        (Fail(429, retry_after=7200), {}, "PROVIDER_RATE_LIMITED", "7200 s, past"),
        (Say("x" * 2000, Drop()), {}, "PROVIDER_UNAVAILABLE", "keep breaking off"),
        (Say(finish="unheard_of"), {}, "PROVIDER_MALFORMED_REPLY", "attempt 5 of 5"),
        (Fail(401), {}, "PROVIDER_AUTHENTICATION", "key"),
        (
            Fail(429, retry_after=600),
            {"budget": {"max_duration": {"nanos": 300_000_000}}},
            "DURATION_BUDGET",
            "max_duration",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_every_wait_has_an_end(serve, model, failure, config, reason, words):
    api = (await serve(PATIENT)).api
    model.respond = lambda _: failure
    result = await api.run(config=config)
    assert v1.ErrorReason.Name(result.error.reason) == f"ERROR_REASON_{reason}"
    assert words in result.error.message
    check_drafts(await api.log(result.session_id))


async def test_attempts_that_the_operator_wrote_are_counted_across_waits(serve, model):
    api = (await serve('[providers.openai]\nfirst_backoff = "150ms"\nmax_attempts = 3')).api
    model.respond = lambda _: Fail(503)
    result = await api.run()
    assert "attempt 3 of 3" in result.error.message and len(model.requests) == 3
    assert sum(map(is_parked, await api.log(result.session_id))) == 2


async def test_fallbacks_come_first_and_a_model_that_is_down_is_passed_over(serve, model):
    api = (await serve(PATIENT.replace("10ms", "1s"))).api
    model.respond = lambda sent: Fail(503) if sent.format == "openai" else Say("spare")
    config = {"fallback_models": ["anthropic:spare"]}
    for _ in range(3):
        assert (await api.run(config=config)).output == "spare"
    results = await asyncio.gather(*(api.run(config=config) for _ in range(20)))
    assert {result.output for result in results} == {"spare"}
    assert sum(sent.format == "openai" for sent in model.requests) < 10
    assert not any(map(is_parked, await api.log(results[0].session_id)))


async def test_a_fallback_that_cannot_work_does_not_end_the_wait_for_the_first(serve, model):
    api = (await serve(PATIENT)).api
    model.respond = lambda sent: Fail(503 if sent.format == "openai" else 401)
    stream, _ = await parked(api, config={"fallback_models": ["anthropic:spare"]})
    del model.respond
    assert (await read_all(stream))[-1].turn_finished.result.state == COMPLETED


@pytest.mark.parametrize("words", ["The model cannot see images", "prompt is too long"])
async def test_a_fallback_that_cannot_take_the_prompt_loses_none_of_it(serve, model, words):
    api = (await serve(PATIENT)).api
    model.respond = lambda sent: Fail(503) if sent.format == "openai" else Fail(400, words)
    Image.new("RGB", (1, 1)).save(file := io.BytesIO(), "PNG")
    picture = {"media_type": "image/png", "data": file.getvalue()}
    config = {"fallback_models": ["anthropic:small"]}
    stream, _ = await parked(api, config=config, attachments=[picture])
    model.respond = lambda sent: Say("seen") if sent.format == "openai" else Fail(400, words)
    assert (await read_all(stream))[-1].turn_finished.result.output == "seen"
    assert b"image/png" in model.requests[-1].body


async def test_a_summary_keeps_its_progress_when_it_has_to_wait(serve, model):
    api = (await serve(PATIENT + "\ncontext_windows = { small = 4000 }")).api
    for n in range(12):
        await api.run(f"fact{n} " + "word " * 300, session_key="k")
    allowed = itertools.cycle([True, False])

    def every_other(sent):
        if not next(allowed):
            return Fail(429, retry_after=0.1)
        return Say(" ".join(sorted(set(re.findall(r"fact\d+", sent.body.decode())))))

    model.respond = every_other
    config = {"model": "anthropic:small", "outage_timeout": {"seconds": 3}}
    result = await api.run("sum up", session_key="k", config=config)
    assert set(result.output.split()) == {f"fact{n}" for n in range(12)}, result.error
    assert of_kind(await api.log(result.session_id), "compacted")


async def test_subagents_wait_as_rows_through_a_deploy(serve, model):
    toml, follow = f'{PATIENT}\n[agents.helper]\ndescription = "Helps."', Follower()
    model.respond = lambda sent: Fail(503) if sent.last_user_text in ("a", "b") else follow(sent)
    old = await serve(toml)
    task = plan(ask("helper", "a", "a"), ask("helper", "b", "b"))
    stream = old.api.RunStream(task=task, config={"tools": ["agent:helper"]})
    events = await read_until(stream, lambda event: is_parked(event.child_event.event))
    await old.stop()
    model.respond = follow
    api = (await serve(toml)).api
    assert (await api.wait(events[0].session_id, timeout=30)).output == "echo: a | echo: b"
    assert sum(sent.last_user_text == task for sent in model.requests) == 2


async def scheduler_has_passed(wake_time, server, monkeypatch):
    """Waits for a whole search for work that began after that time. The log shows none."""
    passed, search = asyncio.Event(), Scheduler._pass

    async def observed(scheduler):
        is_due = server.parts.store.now() >= wake_time.ToMicroseconds()
        nap = await search(scheduler)
        if is_due:
            passed.set()
        return nap

    monkeypatch.setattr(Scheduler, "_pass", observed)
    await passed.wait()


@pytest.mark.parametrize("is_draining", [False, True])
async def test_a_call_that_is_due_waits_for_a_server_with_room(
    serve, model, is_draining, monkeypatch
):
    server = await serve(PATIENT, max_running_sessions=1, drain=30)
    model.script(Fail(429, retry_after=0.3), Say(gate := Gate(), "busy"))
    _, event = await parked(server.api)
    await server.api.Start(task="other")
    await gate.reached()
    await scheduler_has_passed(event.state_changed.retry_time, server, monkeypatch)
    assert len(model.requests) == 2
    assert not server.parts.leases.held.get(event.session_id)
    if is_draining:
        server.parts.shutdown.begin()
    gate.open()
    if is_draining:
        await server.stop()
        assert len(model.requests) == 2
        server = await serve(PATIENT)
    assert (await server.api.wait(event.session_id, timeout=30)).output == "echo: hi"


@pytest.mark.parametrize("words", ["sent nothing for", "never ended its reply"])
async def test_a_provider_that_hangs_is_waited_out(serve, model, monkeypatch, words):
    is_silent = "nothing" in words
    api = (await serve(PATIENT + ('\nidle_timeout = "100ms"' if is_silent else ""))).api
    if not is_silent:
        monkeypatch.setattr(retry, "LONGEST_ATTEMPT", 0.1)
    model.respond = lambda _: Say("half", Gate())
    stream, event = await parked(api, config={"model": "anthropic:m"})
    assert words in event.state_changed.wait_detail
    monkeypatch.undo()
    del model.respond
    assert (await read_all(stream))[-1].turn_finished.result.output == "echo: hi"


async def test_one_sessions_failures_hold_up_no_other(serve, model):
    api = (await serve(PATIENT)).api
    model.respond = lambda sent: Fail(500) if sent.last_user_text == "poison" else Say("fine")
    await parked(api, "poison")
    result = await api.run()
    assert result.output == "fine" and "state_changed" not in kinds(
        await api.log(result.session_id)
    )


async def test_only_an_address_that_has_ever_answered_is_waited_for(serve):
    async with ScriptedModel() as gone:
        toml = f'[providers.openai]\nfirst_backoff = "10ms"\nbase_url = "{gone.url}/v1"'
        first = await serve(toml)
        await first.api.ReleaseSession(session_id=(await first.api.run()).session_id)
        await first.stop()
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        typo = f'\n[providers.anthropic]\nfirst_backoff = "10ms"\nbase_url = "{url}"'
        api = (await serve(toml + typo)).api
        _, event = await parked(api)
        assert "could not be reached" in event.state_changed.wait_detail
        for _ in range(4):
            failed = await api.run(config={"model": "anthropic:m"})
            assert "never answered" in failed.error.message


async def test_a_draft_is_discarded_before_its_call_is_parked(serve, model):
    api = (await serve(PATIENT.replace("10ms", "150ms"))).api
    model.script(Say("half", Drop()))
    events = await read_all(api.RunStream(task="hi"))
    order = [kind(each) for each in events if is_parked(each) or kind(each) == "draft_discarded"]
    assert order == ["draft_discarded", "state_changed"]
    (reply,) = of_kind(events, "assistant_message")
    deltas = [each.text for each in of_kind(events, "delta") if each.message_id == reply.message_id]
    assert "".join(deltas) == reply.text == "echo: hi"


async def test_a_bad_outage_timeout_is_refused(api):
    with refused("INVALID_ARGUMENT", "INVALID_FIELD", "config.outage_timeout"):
        await api.run(config={"outage_timeout": {"seconds": -1}})
