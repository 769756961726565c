from datetime import timedelta
from unittest.mock import AsyncMock

import pytest

from tests.support.calls import refused, tool
from tests.support.plans import calling
from tests.support.scripted import Fail, Say, Use
from turnkeep import v1
from turnkeep_server.sessions.turn_listing import TurnListing

FAILED = v1.AGENT_STATE_FAILED


async def ids(api, **filters):
    return [turn.turn_id for turn in (await api.ListTurns(**filters)).turns]


async def test_a_turn_is_listed_with_its_session_times_usage_and_error(api, model):
    model.script(Say("fine"), Fail(401, "bad key"))
    first = await api.run(session_key="k", labels={"batch": "7"})
    second = await api.run(session_key="k")
    failed, completed = (await api.ListTurns()).turns
    events = {e.WhichOneof("kind"): e for e in await api.log(first.session_id)}
    assert failed == v1.TurnSummary(
        session_id=first.session_id,
        session_key="k",
        turn_id=second.turn_id,
        owner=(await api.status(first.session_id)).owner,
        labels={"batch": "7"},
        state=FAILED,
        error=second.error,
        create_time=events["user_message"].time,
        start_time=events["turn_started"].time,
        end_time=events["turn_finished"].time,
        usage=second.usage,
        origin=v1.MESSAGE_ORIGIN_CALLER,
    )
    assert (completed.turn_id, completed.usage.output_tokens) == (first.turn_id, 5)
    assert not completed.HasField("error")

    assert await ids(api, error_reasons=[second.error.reason]) == [second.turn_id]
    assert await ids(api, states=[FAILED], labels={"batch": "7"}) == [second.turn_id]
    assert await ids(api, start_time=failed.create_time) == [second.turn_id]
    assert await ids(api, end_time=failed.create_time) == [first.turn_id]
    assert await ids(api, labels={"batch": "8"}) == []


async def test_unfinished_turns_have_their_own_states_and_a_steer_is_no_turn(api, model):
    model.script(Say(calls=[Use("add")]))
    active = await api.run(config=v1.AgentConfig(client_tools=[tool()]))
    session = {"session_id": active.session_id}
    await api.SendMessage(**session, message="also", on_busy=v1.ON_BUSY_STEER)
    queued = await api.SendMessage(**session, message="next")
    assert await ids(api) == [queued.turn_id, active.turn_id]
    assert await ids(api, states=[v1.AGENT_STATE_WAITING_TOOL]) == [active.turn_id]
    assert await ids(api, states=[v1.AGENT_STATE_QUEUED]) == [queued.turn_id]

    await api.Interrupt(**session, turn_id=queued.turn_id, reason="é" * 2000)
    [turn] = (await api.ListTurns(states=[v1.AGENT_STATE_INTERRUPTED])).turns
    assert turn.interrupt_reason == "é" * 1000 and not turn.HasField("start_time")


async def test_a_fork_lists_only_its_own_turns_and_a_release_removes_them(api, model):
    model.script(Fail(401, "bad key"))
    failed = await api.run()
    fork = (await api.ForkSession(session_id=failed.session_id)).session
    own = await api.run(session_id=fork.session_id)
    assert await ids(api) == [own.turn_id, failed.turn_id]
    assert await ids(api, session_id=fork.session_id) == [own.turn_id]
    await api.ReleaseSession(session_id=failed.session_id)
    assert await ids(api) == [own.turn_id]


async def test_a_subagents_turns_are_not_listed(serve, model):
    api = (await serve('[agents.boss]\ntools = ["agent:clerk"]\n[agents.clerk]\n')).api
    model.script(calling("agent:clerk", task="file it"))
    result = await api.run(config=v1.AgentConfig(agent_id="boss"))
    assert (await api.ListSessions(parent_session_id=result.session_id)).sessions
    assert await ids(api) == [result.turn_id]


async def test_new_turns_do_not_shift_later_pages(api):
    turns = [(await api.run(session_key=key)).turn_id for key in "aba"]
    page = await api.ListTurns(page_size=2)
    await api.run()
    assert await ids(api, page_token=page.next_page_token) == turns[:1]
    for wrong in ({"page_token": "x"}, {"page_token": page.next_page_token, "states": [FAILED]}):
        with refused("INVALID_ARGUMENT", "INVALID_PAGE_TOKEN"):
            await api.ListTurns(**wrong)


@pytest.mark.parametrize("store_url", ["postgres"], indirect=True)
async def test_a_listing_says_so_while_old_turns_are_being_indexed(
    api, postgres, store_url, monkeypatch
):
    result = await api.run()
    fork = (await api.ForkSession(session_id=result.session_id)).session
    await api.run(session_id=fork.session_id)
    page = await api.ListTurns()
    assert len(page.turns) == 2
    forget = "DELETE FROM turnkeep.turns; UPDATE turnkeep.sessions SET indexed_sequence = 0"
    postgres.sql(forget, store_url)
    with monkeypatch.context() as patch:
        patch.setattr(TurnListing, "_index", AsyncMock())
        assert (await api.ListTurns()).incomplete
    assert await api.ListTurns() == page


@pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)
async def test_bad_filters_are_refused_by_name(api):
    time = (await api.CreateSession()).session.create_time
    for field, filters in {
        "states[0]": {"states": [99]},
        "error_reasons[1]": {"error_reasons": [101, 0]},
        "start_time": {"start_time": {"seconds": 2**62}},
        "end_time": {"start_time": time, "end_time": time - timedelta(1)},
    }.items():
        with refused("INVALID_ARGUMENT", "INVALID_FIELD", field):
            await api.ListTurns(**filters)
