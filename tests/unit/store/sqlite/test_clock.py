"""The store's time while the system's clock is set back and forth."""

import asyncio
import time

import pytest

from tests.support.calls import tool
from tests.support.scripted import Gate, Say, Use
from tests.unit.store.trees import Tree
from turnkeep import v1
from turnkeep_server.base.limits import SECOND
from turnkeep_server.store.sqlite import clock
from turnkeep_server.store.sqlite import store as sqlite_store

HOUR = 3600 * SECOND


class Machine:
    def __init__(self, monkeypatch):
        self.wrong_by = self.skipped = self.boots = 0
        real_time, real_uptime = time.time_ns, clock.uptime
        monkeypatch.setattr(
            time, "time_ns", lambda: real_time() + 1000 * (self.wrong_by + self.skipped)
        )
        monkeypatch.setattr(clock, "uptime", lambda: real_uptime() + self.skipped)
        monkeypatch.setattr(clock, "boot_id", lambda: f"boot {self.boots}")
        monkeypatch.setattr(sqlite_store, "CLOCK_CHECK_SECONDS", 0)

    async def set_clock(self, by):
        self.wrong_by += by
        await self.sleep(0)

    async def sleep(self, duration):
        """Suspends the machine, and then lets the store look at the clock."""
        self.skipped += duration
        for _ in range(3):
            await asyncio.sleep(0)


@pytest.fixture
def machine(monkeypatch):
    return Machine(monkeypatch)


def about(moment):
    return pytest.approx(moment, abs=60 * SECOND, rel=0)


async def test_a_queued_turn_runs_after_the_clock_is_set_back(machine, serve, model):
    api = (await serve(max_running_sessions=1)).api
    model.script(Say(gate := Gate(), "first"), Say("second"))
    await api.Start(task="first")
    await gate.reached()
    queued = await api.Start(task="second")
    await machine.set_clock(-HOUR)
    gate.open()
    assert (await api.wait(queued.session_id, timeout=20)).output == "second"


async def test_an_approval_outlasts_a_clock_that_is_set_forward(machine, serve, model):
    api = (await serve()).api
    model.script(Say(calls=[Use("add")]))
    waiting = await api.run(config={"client_tools": [tool()], "require_approval": ["add"]})
    [approval] = (await api.status(waiting.session_id)).pending_approvals
    await machine.set_clock(1000 * HOUR)
    await api.ConfirmToolCall(session_id=waiting.session_id, tool_call_id=approval.id, allow=True)
    assert (await api.status(waiting.session_id)).state == v1.AGENT_STATE_WAITING_TOOL


@pytest.mark.parametrize(("by", "reboots"), [(HOUR, False), (-HOUR, False), (-HOUR, True)])
async def test_a_clock_set_between_two_servers_moves_no_deadline(
    machine, opened, sqlite_url, by, reboots
):
    store = await opened(sqlite_url)
    began = store.now()
    queued = await Tree(store).commit(wake_time=began - SECOND)
    await Tree(store).commit(wake_time=began + HOUR // 2)
    await store.close()
    machine.boots += reboots
    await machine.set_clock(by)
    store = await opened(sqlite_url)
    assert store.now() == about(began)
    assert [head.root_id for head in await store.claim(9)] == [queued.id]


@pytest.mark.parametrize("state", ["running", "stopped", "off"])
async def test_time_asleep_or_away_counts(machine, opened, sqlite_url, state):
    store = await opened(sqlite_url)
    await Tree(store).commit(wake_time=store.now() + HOUR // 2)
    if state != "running":
        await store.close()
    machine.boots += state == "off"
    await machine.sleep(HOUR)
    if state != "running":
        store = await opened(sqlite_url)
    assert len(await store.claim(9)) == 1


@pytest.mark.parametrize(("by", "hours"), [(HOUR, 100), (-HOUR, 10)])
async def test_a_busy_store_comes_to_the_systems_time_gradually(
    machine, opened, sqlite_url, by, hours
):
    store = await opened(sqlite_url)
    await Tree(store).commit(holder=store.replica)
    await machine.set_clock(by)
    await machine.sleep(hours * HOUR // 2)
    assert store.now() == about(clock.system_time() - by // 2)
    await machine.sleep(hours * HOUR)
    assert store.now() == about(clock.system_time())


@pytest.mark.parametrize("by", [HOUR, -1000 * HOUR])
async def test_an_idle_store_takes_the_systems_time_at_once(machine, opened, sqlite_url, by):
    store = await opened(sqlite_url)
    await Tree(store).commit()
    await machine.set_clock(by)
    assert store.now() == about(clock.system_time())


async def test_an_idle_store_waits_at_its_last_write_for_a_clock_that_was_set_back(
    machine, opened, sqlite_url
):
    store = await opened(sqlite_url)
    await Tree(store).commit()
    written = store.now()
    await machine.set_clock(-HOUR)
    await machine.sleep(HOUR // 2)
    assert store.now() == about(written)
    await machine.sleep(HOUR)
    assert store.now() == about(clock.system_time())
