import asyncio

import pytest

from tests.support import tenants
from tests.support.calls import of_kind, refused
from tests.support.plans import plan, use
from tests.support.probes import eventually
from tests.support.schedules import HOUR, fire, get, make_due, put, row, until
from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.core.log.records import micros
from turnkeep_server.delivery.schedules import timer
from turnkeep_server.store.failures import store_unavailable

ALL = {"overlap": v1.OVERLAP_ALLOW, "catch_up": v1.CATCH_UP_ALL}
ASKS = {"tools": ["ask_user"]}
only_sqlite = pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)


async def turns(api, **filters):
    return (await api.ListTurns(page_size=1000, **filters)).turns


async def test_a_time_starts_a_turn_unless_the_last_still_runs(server, api, model):
    made = await put(api, request={"task": "hold a", "labels": {"team": "red"}})
    assert micros(made.next_time) - micros(made.create_time) == pytest.approx(HOUR, abs=1e6)
    assert await put(api, request={"task": "hold a", "labels": {"team": "red"}}) == made

    first = await fire(server, api)
    assert (first.last_outcome, first.started_count) == (v1.SCHEDULE_OUTCOME_STARTED, 1)
    assert micros(first.next_time) - micros(first.last_time) == HOUR
    assert (await api.status(first.last_session_id)).labels == {"team": "red", "schedule": "job"}
    [message] = of_kind(await api.log(first.last_session_id), "user_message")
    assert (message.text, message.origin) == ("hold a", v1.MESSAGE_ORIGIN_SCHEDULE)

    skipped = await fire(server, api)
    assert (skipped.last_outcome, skipped.skipped_count) == (v1.SCHEDULE_OUTCOME_SKIPPED, 1)
    await put(api, request={"task": "hold a"}, overlap=v1.OVERLAP_ALLOW)
    second = await fire(server, api)
    assert second.last_session_id != first.last_session_id

    await api.ReleaseSession(session_id=second.last_session_id)
    await put(api, request={"session_key": "diary"})
    for _ in range(2):  # Each comes after five hours of downtime.
        last = await fire(server, api, ago=5 * HOUR)
        await api.wait(last.last_session_id)
    assert (last.started_count, len(await turns(api, session_id=last.last_session_id))) == (4, 2)

    await put(api, request={"session_key": "diary"}, **ALL)
    await make_due(server, ago=2 * HOUR)
    await until(api, lambda it: it.started_count == 7)
    assert len(await turns(api, session_id=last.last_session_id)) == 5
    await put(api, catch_up=v1.CATCH_UP_NONE)
    assert (await fire(server, api, ago=HOUR // 2)).last_outcome == v1.SCHEDULE_OUTCOME_MISSED


async def test_a_trigger_starts_one_turn_for_each_request_id(server, api):
    await put(api, request={"task": "hold a"})
    await put(api, "other")
    paused = (await api.PauseSchedule(schedule_id="job")).schedule
    assert paused.paused and not paused.HasField("next_time")
    twins = [api.TriggerSchedule(schedule_id="job", request_id="r") for _ in range(2)]
    first, again = await asyncio.gather(*twins)
    assert first == again and (await get(api)).last_turn_id == first.turn_id
    with refused("ALREADY_EXISTS", "REQUEST_ID_REUSED"):
        await api.TriggerSchedule(schedule_id="other", request_id="r")
    with refused("ALREADY_EXISTS", "REQUEST_ID_REUSED"):
        await api.Start(task="hold a", request_id="r")

    resumed = (await api.ResumeSchedule(schedule_id="job")).schedule
    assert micros(resumed.next_time) > micros(resumed.create_time) + HOUR
    assert (await fire(server, api)).last_outcome == v1.SCHEDULE_OUTCOME_SKIPPED
    assert [(await api.DeleteSchedule(schedule_id="job")).deleted for _ in "12"] == [True, False]
    assert await api.TriggerSchedule(schedule_id="job", request_id="r") == first
    for call in (api.TriggerSchedule, api.PauseSchedule, api.ResumeSchedule):
        with refused("NOT_FOUND", "SCHEDULE_NOT_FOUND"):
            await call(schedule_id="job")
    assert len(await turns(api)) == 1


@pytest.mark.parametrize(
    ("stops_at", "meanwhile", "tasks"),
    [
        ("admission", "", ["tick"]),
        ("outcome", "edit", ["tick"]),
        ("outcome", "release", []),
        ("outcome", "recreate", ["tick"]),
    ],
)
async def test_a_time_fires_once_though_its_server_stops_half_way(
    serve, stops_at, meanwhile, tasks
):
    server, stuck = await serve(lease_seconds=1), asyncio.Event()
    api, store = server.api, server.parts.store
    await put(api)
    commit = store.commit

    async def cut_short(made):
        if made.receipt is None:
            return await commit(made)
        if stops_at == "outcome":
            await commit(made)
        await server.api.PauseSchedule(schedule_id="job")
        stuck.set()
        raise store_unavailable("its answer was lost")

    store.commit = cut_short
    time = await make_due(server)
    await stuck.wait()
    store.commit = commit
    if meanwhile == "edit":
        await put(api, request={"task": "other", "session_key": "k"}, cron="@yearly")
    elif meanwhile == "release":
        await api.ReleaseSession(session_id=(await turns(api))[0].session_id)
    elif meanwhile == "recreate":
        await api.DeleteSchedule(schedule_id="job")
        assert not (await put(api)).HasField("last_time")
    await server.stop()

    api = (await serve()).api
    if meanwhile != "recreate":
        done = await until(api, lambda it: it.last_outcome)
        assert (micros(done.last_time), done.started_count) == (time, 1)
    logs = [await api.log(turn.session_id) for turn in await turns(api)]
    assert [each.text for log in logs for each in of_kind(log, "user_message")] == tasks


async def test_the_clock_fires_each_time_once_on_however_many_replicas(serve, store_url):
    servers = [await serve() for _ in range(1 if store_url.startswith("sqlite") else 3)]
    api, names = servers[0].api, [f"job {number}" for number in range(8)]
    made = [await put(api, name, every={"seconds": 1}, **ALL) for name in names]
    for name in names:
        await until(api, lambda it: it.started_count >= 2, name)
        await api.PauseSchedule(schedule_id=name)
    for name, schedule in zip(names, made, strict=True):
        while (await servers[0].parts.store.schedules.find("default", name)).firing_time:  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        last = await get(api, name)
        times = (micros(last.last_time) - micros(schedule.next_time)) / limits.SECOND + 1
        assert len(await turns(api, labels={"schedule": name})) == last.started_count == times


async def test_it_runs_under_its_owners_rights_as_they_then_stand(serve, server_log):
    rights = '[agents.clerk]\n[owners.acme]\nallow = ["agent:clerk"]\n'
    server = await serve(tenants.TOML + rights, environ=tenants.ENVIRON)
    acme, bolt = tenants.tenant(server, "acme"), tenants.tenant(server, "bolt")
    clerk = {"config": {"agent_id": "clerk"}}
    await put(acme, request=clerk)
    with refused("PERMISSION_DENIED", "NOT_ALLOWED", "schedule.request.config.agent_id"):
        await put(bolt, request=clerk)
    theirs = (await fire(server, acme, owner="acme")).last_session_id
    assert (await acme.wait(theirs)).output == "echo: tick"
    with refused("NOT_FOUND", "SESSION_NOT_FOUND"):
        await put(bolt, request={"session_id": theirs})
    await put(bolt)
    await server.stop()

    server = await serve(tenants.TOML + "[agents.clerk]", environ=tenants.ENVIRON)
    acme, bolt = tenants.tenant(server, "acme"), tenants.tenant(server, "bolt")
    for count in (1, 2):
        last = await fire(server, acme, owner="acme")
        assert (last.last_outcome, last.refused_count) == (v1.SCHEDULE_OUTCOME_REFUSED, count)
    assert last.last_error.reason == v1.ERROR_REASON_NOT_ALLOWED
    assert "agent:clerk" in last.last_error.message
    assert (await server.parts.store.wake_times()).schedules > server.parts.store.now() + HOUR / 2
    assert [each["event"] for each in server_log].count("a schedule was refused") == 1
    with refused("PERMISSION_DENIED", "NOT_ALLOWED"):
        await acme.TriggerSchedule(schedule_id="job")

    admin = tenants.tenant(server, "ops", "admin")
    first = await admin.ListSchedules(page_size=1)
    second = await admin.ListSchedules(page_size=1, page_token=first.next_page_token)
    assert [each.owner for each in (*first.schedules, *second.schedules)] == ["acme", "bolt"]
    assert (second.next_page_token, (await get(bolt)).owner) == ("", "bolt")
    for name in ("ListSchedules", "PauseSchedule", "ResumeSchedule", "DeleteSchedule"):
        with refused("PERMISSION_DENIED", "SCOPE_MISSING", "owner"):
            await getattr(bolt, name)(schedule_id="job", owner="acme")
        await getattr(admin, name)(schedule_id="job", owner="acme")
    assert [each.owner for each in (await admin.ListSchedules()).schedules] == ["bolt"]


@only_sqlite
async def test_neither_a_crowd_nor_a_damaged_schedule_holds_up_others(
    server, server_log, monkeypatch
):
    monkeypatch.setattr(timer, "BATCH", 2)
    store, damaged = server.parts.store, row("damaged", 1, "crowd")
    damaged.request = b"\xff"
    rows = [row("job", 3), damaged, *(row(str(n), 2, "crowd") for n in range(20))]
    await asyncio.gather(*(store.schedules.writes.save(each, with_request=True) for each in rows))
    server.parts.alarm.ring()
    mine = await until(server.api, lambda it: it.started_count)
    while (await store.wake_times()).schedules < store.now() + 30 * limits.SECOND:  # noqa: ASYNC110
        await asyncio.sleep(0.02)
    crowd = [(await store.schedules.find("crowd", str(n))).summary for n in range(20)]
    assert all(each.started_count == 1 for each in crowd)
    assert sum(each.last_turn_id < mine.last_turn_id for each in crowd) < 10
    [fault] = [entry for entry in server_log if entry["log_level"] == "error"]
    assert fault["schedule_id"] == "damaged"
    server_log.remove(fault)


@only_sqlite
async def test_a_time_comes_even_while_the_server_has_no_room_for_its_turn(serve):
    server = await serve(max_running_sessions=1)
    for _ in range(2):
        await server.api.Start(task="hold a")
    await put(server.api)
    session_id = (await fire(server, server.api)).last_session_id
    assert (await server.api.status(session_id)).state == v1.AGENT_STATE_QUEUED


@only_sqlite
async def test_a_bad_schedule_is_refused_by_its_field_and_changes_nothing(api, monkeypatch):
    made = await put(api)
    crons = ("soon", "* * * * * *", "61 * * * *", "0 0 30 2 *", "0 0 */30 * MON#2", "@reboot")
    zones = ("Mars/Olympus", "../etc/passwd", "/etc/localtime", "Europe", "localtime", "zone.tab")
    for field, settings in [
        *(("cron", {"cron": cron, "paused": True}) for cron in crons),
        *(("time_zone", {"cron": "@daily", "time_zone": zone}) for zone in zones),
        ("schedule_id", {"name": ""}),
        ("cron", {"cron": ""}),
        ("cron", {"cron": "@daily", "every": {"seconds": 1}}),
        ("time_zone", {"time_zone": "UTC"}),
        ("every", {"every": {"nanos": 999_999_999}}),
        ("every", {"every": {"seconds": 367 * 86_400}}),
        ("overlap", {"overlap": 9}),
        ("overlap", {"catch_up": v1.CATCH_UP_ALL}),
        ("catch_up", {"catch_up": 9}),
        ("request.task", {"request": {"task": " "}}),
        ("request.request_id", {"request": {"request_id": "r"}}),
        ("request.start_time", {"request": {"start_time": {}}}),
        ("request.config.temperature", {"request": {"config": {"temperature": 9}}}),
    ]:
        with refused("INVALID_ARGUMENT", "INVALID_FIELD", f"schedule.{field}"):
            await put(api, **settings)
    with refused("INVALID_ARGUMENT", "UNKNOWN_AGENT", "schedule.request.config.agent_id"):
        await put(api, request={"config": {"agent_id": "nobody"}})
    with refused("RESOURCE_EXHAUSTED", "TOO_LARGE", "schedule.request"):
        await put(api, request={"task": "x" * limits.SCHEDULE_BYTES})
    monkeypatch.setattr(limits, "SCHEDULES", 1)
    with refused("RESOURCE_EXHAUSTED", "SCHEDULE_LIMIT"):
        await put(api, "another")
    assert await put(api) == made


async def test_timed_turns_leave_room_for_a_live_one_until_somebody_waits_for_them(serve):
    server = await serve(max_running_sessions=4)
    api = server.api
    await put(api, request={"task": plan(use("ask_user", question="Which?")), "config": ASKS})
    asking = (await fire(server, api)).last_session_id
    await api.wait(asking)
    await api.Start(task="later", start_time={"seconds": server.parts.store.now() // 10**6 + 3600})
    for name in "abcde":
        await put(api, name, {"task": f"hold {name}"})
        await api.TriggerSchedule(schedule_id=name)
    assert {turn.priority for turn in await turns(api)} == {v1.PRIORITY_LOW}

    assert (await api.run("live", timeout=20)).output == "echo: live"
    assert (await api.run("That one", session_id=asking, timeout=20)).output == "That one"
    await put(api, request={"priority": v1.PRIORITY_NORMAL})
    urgent = await api.TriggerSchedule(schedule_id="job")
    assert (await api.wait(urgent.session_id)).output == "echo: tick"


async def test_low_turns_that_fall_due_together_leave_room_for_a_live_one(serve, model):
    server = await serve(max_running_sessions=4)
    api, soon = server.api, {"seconds": server.parts.store.now() // limits.SECOND + 2}
    for name in "abcde":
        await api.Start(task=f"hold {name}", start_time=soon, priority=v1.PRIORITY_LOW)

    async def have_begun():
        return len(model.requests) >= 3

    await eventually(have_begun)
    assert (await api.run("live", timeout=20)).output == "echo: live"
