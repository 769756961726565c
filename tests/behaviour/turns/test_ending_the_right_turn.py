import asyncio

import pytest

from tests.support.calls import of_kind, refused
from tests.support.scripted import Gate, Say
from turnkeep import v1


@pytest.fixture
async def session_id(api):
    """A session whose turns stay open until they are resumed."""
    return (await api.CreateSession(config={"step_mode": True})).session.session_id


@pytest.fixture
def start(api, session_id):
    async def start(task="hi", **fields):
        return (await api.Start(task=task, session_id=session_id, **fields)).turn_id

    return start


@pytest.fixture
def abort(api, session_id):
    async def abort(attempt, **fields):
        return (await api.AbortAttempt(session_id=session_id, attempt=attempt, **fields)).aborted

    return abort


@pytest.fixture
def ended(api, session_id):
    async def ended():
        return [each.result.turn_id for each in of_kind(await api.log(session_id), "turn_finished")]

    return ended


def attempt(generation, attempt_id="a", task_id="task"):
    return v1.Attempt(task_id=task_id, attempt_id=attempt_id, dispatch_generation=generation)


async def test_interrupts_of_one_turn_never_end_its_successor(api, session_id, start, ended):
    first, second = await start(), await start()
    calls = [api.Interrupt(session_id=session_id, turn_id=first, reason="why") for _ in range(5)]
    assert sum(response.interrupted for response in await asyncio.gather(*calls)) == 1
    assert not (await api.Interrupt(session_id=session_id, turn_id="turn_unknown")).interrupted
    assert await ended() == [first]
    assert (await api.wait(session_id, turn_id=first)).interrupt_reason == "why"
    assert (await api.status(session_id)).turn_id == second


async def test_an_interrupted_queued_turn_never_reaches_the_model(api, model):
    model.script(Say("one", gate := Gate()))
    active, dropped, _ = [await api.Start(task=task, session_key="k") for task in "abc"]
    assert (await api.Interrupt(session_id=active.session_id, turn_id=dropped.turn_id)).interrupted
    result = await api.wait(active.session_id, turn_id=dropped.turn_id)
    assert (result.state, result.iterations) == (v1.AGENT_STATE_INTERRUPTED, 0)
    assert (await api.status(active.session_id)).state == v1.AGENT_STATE_RUNNING
    gate.open()
    await api.wait(active.session_id)
    assert [message.text for message in model.requests[-1].messages] == ["a", "one", "c"]


async def test_a_newer_dispatch_displaces_its_own_task_only(api, session_id, start, ended):
    active = await start(attempt=attempt(1))
    await start(attempt=attempt(1, task_id="other"))
    queued = await start(attempt=attempt(2))
    newest = await start(attempt=attempt(3))
    assert await ended() == [active, queued]
    await api.Interrupt(session_id=session_id)
    assert (await api.wait(session_id, turn_id=newest)).attempt == attempt(3)


async def test_a_newer_dispatch_is_not_rejected_for_the_turn_it_displaces(start, ended):
    older = await start(attempt=attempt(1))
    await start(attempt=attempt(2), on_busy=v1.ON_BUSY_REJECT)
    assert await ended() == [older]


async def test_a_refused_dispatch_displaces_nothing(start, ended):
    await start(attempt=attempt(1))
    await start()
    with refused("ABORTED", "SESSION_BUSY"):
        await start(attempt=attempt(2), on_busy=v1.ON_BUSY_REJECT)
    assert await ended() == []


async def test_an_older_dispatch_is_refused_but_its_retry_attaches(api, session_id, start):
    older = await start(attempt=attempt(1), request_id="r")
    await start(attempt=attempt(2))
    before = await api.log(session_id)
    with refused("ABORTED", "ATTEMPT_STALE"):
        await start(attempt=attempt(1), on_busy=v1.ON_BUSY_INTERRUPT)
    assert await start(attempt=attempt(1), request_id="r") == older
    assert await api.log(session_id) == before


async def test_an_abort_ends_only_a_turn_that_matches_everything(api, session_id, start, abort):
    turn_id = await start(attempt=attempt(2))
    before = await api.log(session_id)
    assert not await abort(attempt(1))
    assert not await abort(attempt(2), turn_id="turn_other")
    assert await api.log(session_id) == before
    for other in (attempt(2, "b"), attempt(2, task_id="other"), attempt(3)):
        assert not await abort(other)
    assert await abort(attempt(2), turn_id=turn_id, reason="lost")
    result = await api.wait(session_id)
    assert (result.state, result.interrupt_reason) == (v1.AGENT_STATE_INTERRUPTED, "lost")
    assert not await abort(attempt(2))


async def test_an_abort_with_no_attempt_id_matches_any_even_queued(start, abort, ended):
    await start()
    queued = await start(attempt=attempt(1))
    assert await abort(attempt(1, ""))
    assert await ended() == [queued]


async def test_an_abort_that_overtakes_its_start_wins_even_after_a_restart(
    server, serve, session_id, abort
):
    assert not await abort(attempt(1))
    await server.stop()
    api = (await serve()).api
    with refused("ABORTED", "ATTEMPT_ABORTED"):
        await api.Start(task="hi", session_id=session_id, attempt=attempt(1))
    assert (await api.status(session_id)).state == v1.AGENT_STATE_IDLE
    await api.Start(task="hi", session_id=session_id, attempt=attempt(2))


async def test_an_attempt_needs_a_task_and_a_generation(start, abort):
    for bad, field in [(attempt(0), "dispatch_generation"), (attempt(1, task_id=""), "task_id")]:
        for call in (start, abort):
            with refused("INVALID_ARGUMENT", "INVALID_FIELD", f"attempt.{field}"):
                await call(attempt=bad)
