"""Turns wait in line when the server runs as many CLIs as it may."""

import pytest

from tests.behaviour.agent_clis.turns.tasks import CONFIG, HANG, replicas, working
from tests.support import tenants
from tests.support.calls import of_kind, read_all, read_until
from tests.support.fake_backend import ENVIRON
from tests.support.scripted import Say
from turnkeep import v1
from turnkeep_server.engine import quotas


@pytest.fixture
def short_wait_for_home(monkeypatch):
    monkeypatch.setattr(quotas, "LEASES_TO_WAIT_FOR_HOME", 1)


async def test_turns_past_the_cap_wait_and_say_why(serve, toml):
    api = (await serve(toml, environ=ENVIRON, max_cli_processes=1)).api
    _, first = await working(api)
    second = api.RunStream(task='say("at last")', config=CONFIG)
    await read_until(second, lambda event: event.state_changed.wait_reason == "cli_capacity")
    await api.Interrupt(session_id=first)
    assert (await read_all(second))[-1].turn_finished.result.output == "at last"


async def waiting_for_a_cli(api, task, **fields):
    stream = api.RunStream(task=task, config=CONFIG, **fields)
    events = await read_until(stream, lambda e: e.state_changed.wait_reason == "cli_capacity")
    stream.cancel()
    return events[-1].session_id


async def test_a_low_priority_turn_comes_last_for_a_cli(serve, toml):
    api = (await serve(toml, environ=ENVIRON, max_cli_processes=1)).api
    _, first = await working(api)
    batch = await waiting_for_a_cli(api, HANG, priority=v1.PRIORITY_LOW)
    live = await waiting_for_a_cli(api, 'say("not held up")')
    await api.Interrupt(session_id=first)
    assert (await api.wait(live, timeout=30)).output == "not held up"
    await api.Interrupt(session_id=batch)


async def test_owners_take_turns_for_the_clis(serve, toml):
    environ = ENVIRON | tenants.ENVIRON
    allowed = "".join(
        f'[owners.{name}]\nallow = ["backend:*", "workspace:*"]\n' for name in ("acme", "bolt")
    )
    server = await serve(toml + allowed + tenants.TOML, environ=environ, max_cli_processes=1)
    acme, bolt = tenants.tenant(server, "acme"), tenants.tenant(server, "bolt")
    _, first = await working(acme)
    await waiting_for_a_cli(acme, 'say("next")')
    hanging = await waiting_for_a_cli(acme, HANG)
    last = await waiting_for_a_cli(bolt, 'say("not starved")')
    await acme.Interrupt(session_id=first)
    assert (await bolt.wait(last)).output == "not starved"
    await acme.Interrupt(session_id=hanging)


async def test_a_turn_that_waits_for_a_cli_outlives_kill_9(spawn, toml):
    one_at_a_time = toml.replace("[server]", "[server]\nmax_cli_processes = 1")
    server = await spawn(one_at_a_time, environ=ENVIRON)
    stream, first = await working(server.api)
    stream.cancel()
    second = await waiting_for_a_cli(server.api, 'say("at last")')
    await server.restart()
    assert (await server.api.wait(first)).error.reason == v1.ERROR_REASON_BACKEND_LOST
    assert (await server.api.wait(second)).output == "at last"


@replicas
async def test_a_turn_that_waits_for_a_cli_outlives_a_deploy_and_moves_home(
    serve, toml, tmp_path, short_wait_for_home
):
    old = await serve(toml, environ=ENVIRON, max_cli_processes=1)
    stream, first = await working(old.api)
    stream.cancel()
    second = await waiting_for_a_cli(old.api, 'say("at last")')
    old.parts.shutdown.begin()
    await old.api.Interrupt(session_id=first)
    await old.stop()
    new = await serve(toml, environ=ENVIRON, data_dir=str(tmp_path / "new"), lease_seconds=0.5)
    assert (await new.api.wait(second)).output == "at last"
    events = await read_all(new.api.RunStream(task='say("again")', session_id=second))
    assert "files_elsewhere" not in {each.wait_reason for each in of_kind(events, "state_changed")}
    assert events[-1].turn_finished.result.output == "again"


async def test_a_turn_that_waited_for_a_cli_is_held_to_the_spend_limit(serve, toml, model):
    prices = "[providers.openai]\nprices = { scripted = { input = 1.0, output = 1.0 } }\n"
    limited = f"{toml}{prices}[limits]\nusd_per_day = 1\n"
    api = (await serve(limited, environ=ENVIRON, max_cli_processes=1)).api
    _, first = await working(api)
    second = await waiting_for_a_cli(api, 'say("spent more")')
    model.script(Say("two dollars", usage=(2_000_000, 0, 0, 0)))
    await api.run()
    await api.Interrupt(session_id=first)
    assert (await api.wait(second)).error.reason == v1.ERROR_REASON_SPEND_LIMIT
