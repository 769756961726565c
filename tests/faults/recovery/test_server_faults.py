"""A fault in the server's own code must not leave a turn running for ever."""

import pytest

from tests.support.crashing import crash
from tests.support.scripted import Gate, Say
from turnkeep import v1
from turnkeep_server.core.rules import budgets, work
from turnkeep_server.engine import tasks
from turnkeep_server.runners.model import call

pytestmark = pytest.mark.parametrize("store_url", ["sqlite", "postgres"], indirect=True)


def faulty(*_, **__):
    raise KeyError("a secret")


@pytest.fixture
def fails_alone(server_log):
    """Checks that the session's one turn failed, once, and that the server logged why."""

    async def check(api, session_id):
        error = (await api.wait(session_id)).error
        assert error.reason == v1.ERROR_REASON_INTERNAL and "secret" not in error.message
        assert any(entry["log_level"] == "error" for entry in server_log)
        server_log.clear()
        assert sum(event.HasField("turn_finished") for event in await api.log(session_id)) == 1

    return check


async def test_a_fault_in_recovery(serve, model, monkeypatch, fails_alone):
    model.script(Say(gate := Gate()))
    server = await serve(lease_seconds=1)
    session_id = (await server.api.Start(task="hi")).session_id
    await gate.reached()
    await crash(server)
    monkeypatch.setattr(work, "recover", faulty)
    api = (await serve()).api
    await fails_alone(api, session_id)
    await api.SendMessage(session_id=session_id, message="again")
    assert (await api.wait(session_id)).state == v1.AGENT_STATE_COMPLETED


async def test_a_fault_in_recording_a_fault(api, monkeypatch, fails_alone):
    monkeypatch.setattr(call, "prompt_for", faulty)
    monkeypatch.setattr(work, "broke", faulty)
    await fails_alone(api, (await api.Start(task="hi")).session_id)


async def test_a_fault_at_a_deadline_stops_the_call(server, model, monkeypatch, fails_alone):
    model.script(Say(gate := Gate()))
    session_id = (await server.api.Start(task="hi")).session_id
    await gate.reached()
    monkeypatch.setattr(budgets, "exceeded", faulty)
    server.parts.engine.advance_soon(server.parts.leases.held[session_id])
    await fails_alone(server.api, session_id)
    await gate.abandoned()


async def test_giving_up_is_tried_until_it_works(api, monkeypatch, fails_alone):
    attempts = iter([faulty, faulty, faulty, work.give_up])
    monkeypatch.setattr(tasks, "FAULT_RETRY_SECONDS", 0)
    monkeypatch.setattr(call, "prompt_for", faulty)
    monkeypatch.setattr(work, "give_up", lambda *arguments: next(attempts)(*arguments))
    await fails_alone(api, (await api.Start(task="hi")).session_id)
