"""A store that the first release wrote, opened by this server. `make.py` says what is in it."""

import json
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest
from google.protobuf.json_format import MessageToDict, ParseDict

from tests.support.calls import of_kind, refused
from tests.support.plans import Follower, allow
from tests.support.webhooks import open_feed, published, take
from turnkeep import v1

HERE = Path(__file__).parent


@pytest.fixture
def old():
    return json.loads((HERE / "answers.json").read_text())


@pytest.fixture
async def api(old, serve, model, tmp_path, monkeypatch):
    """It starts a minute after the old server stopped, so that no deadline has passed."""
    with closing(sqlite3.connect(tmp_path / "turnkeep.db")) as db:
        db.executescript((HERE / "store.sql").read_text("utf-8"))
    real_time = time.time_ns
    shift = old["time_ns"] + 60 * 10**9 - real_time()
    monkeypatch.setattr(time, "time_ns", lambda: real_time() + shift)
    model.respond = Follower()
    return (await serve(old["config"])).api


def ids(old, request_id):
    response = old["starts"][request_id]["response"]
    return {"session_id": response["sessionId"], "turn_id": response["turnId"]}


async def test_every_session_and_event_reads_as_it_did(api, old):
    listed = [session.session_id for session in (await api.ListSessions()).sessions]
    sessions = [ParseDict(each["session"], v1.Session()) for each in old["sessions"]]
    assert listed == [each.session_id for each in sessions if not each.parent_session_id]
    for was, events in zip(sessions, (each["events"] for each in old["sessions"]), strict=True):
        log = [MessageToDict(event) for event in await api.log(was.session_id)]
        assert log[: len(events)] == events
        if was.session_id != ids(old, "cut-off")["session_id"]:
            assert len(log) == len(events)
            # The server may say more than it used to.
            now = MessageToDict(await api.status(was.session_id))
            said = {k: v for k, v in MessageToDict(was).items() if k != "config"}
            assert {name: now.get(name) for name in said} == said


async def test_old_sessions_are_found_by_their_words_and_only_new_calls_are_in_the_ledger(api):
    while (page := await api.ListSessions(query="HELLO")).incomplete:
        pass
    assert "chat" in {each.session_key for each in page.sessions}
    result = await api.run("next", session_key="chat")
    assert (await api.GetUsage()).rows[0].usage.input_tokens == result.usage.input_tokens


async def test_a_waiting_approval_goes_on_and_then_the_turn_queued_behind_it(api, old):
    session_id = ids(old, "approval")["session_id"]
    [call] = (await api.status(session_id)).pending_approvals
    await allow(api, session_id, call)
    await api.answer(session_id, call, "refunded")
    assert (await api.wait(**ids(old, "approval"))).output == "refunded"
    assert (await api.wait(**ids(old, "queued"))).output == "echo: and then"


async def test_a_turn_that_the_upgrade_cut_off_ends_once(api, old, model):
    model.respond.gates["on"].open()
    cut_off = ids(old, "cut-off")
    assert (await api.wait(**cut_off)).output == "held on"
    assert len(of_kind(await api.log(cut_off["session_id"]), "turn_finished")) == 1


@pytest.mark.parametrize(
    ("session_key", "remembered"),
    [("chat", "héllo"), ("attachment", "é,2"), ("compacted", "THE SUMMARY")],
)
async def test_the_model_is_sent_a_sessions_old_history(api, model, session_key, remembered):
    assert (await api.run("next", session_key=session_key)).output == "echo: next"
    [request] = [each for each in model.requests if each.last_user_text == "next"]
    assert remembered in str(json.loads(request.body))


async def test_retries_of_old_requests_still_match(api, old):
    for request_id, start in old["starts"].items():
        if request_id != "released":
            again = await api.Start(request_id=request_id, **start["request"])
            assert {"session_id": again.session_id, "turn_id": again.turn_id} == ids(
                old, request_id
            )
    with refused("ALREADY_EXISTS", "REQUEST_ID_REUSED"):
        await api.Start(request_id="plain", task="something else", session_key="chat")
    with refused("NOT_FOUND", "REQUEST_RELEASED"):
        await api.Start(request_id="released", **old["starts"]["released"]["request"])


async def test_old_turns_are_listed(api, old, model):
    model.respond.gates["on"].open()
    await api.wait(**ids(old, "cut-off"))
    roots = [each for each in old["sessions"] if "parentSessionId" not in each["session"]]
    events = [event for each in roots for event in each["events"] if "userMessage" in event]
    admitted = {event["turnId"]: event["sessionId"] for event in events}

    page = await api.ListTurns()
    assert not page.incomplete
    assert sorted((t.turn_id, t.session_id) for t in page.turns) == sorted(admitted.items())
    for turn in page.turns:
        if turn.HasField("end_time"):
            result = await api.wait(turn.session_id, turn_id=turn.turn_id)
            assert (turn.state, turn.usage, turn.error) == (
                result.state,
                result.usage,
                result.error,
            )
    states = {turn.turn_id: turn.state for turn in page.turns}
    assert states[ids(old, "cut-off")["turn_id"]] == v1.AGENT_STATE_COMPLETED
    assert states[ids(old, "approval")["turn_id"]] == v1.AGENT_STATE_WAITING_APPROVAL
    assert states[ids(old, "queued")["turn_id"]] == v1.AGENT_STATE_QUEUED


async def test_the_feed_starts_at_the_upgrade_and_takes_in_old_sessions(api, old):
    stream, _ = await open_feed(api, from_oldest=True)
    session_id = ids(old, "approval")["session_id"]
    [call] = (await api.status(session_id)).pending_approvals
    await allow(api, session_id, call)
    seen = [each.event for each in await take(stream, 2)]
    assert seen == published(await api.log(session_id))[-2:]


async def test_its_requests_are_rebuilt_but_not_called_exact_and_its_turns_replay(api, model):
    session_id = (await api.Status(session_key="chat")).session.session_id
    log = await api.log(session_id)
    reply = of_kind(log, "assistant_message")[0]
    found = await api.GetModelRequest(session_id=session_id, message_id=reply.message_id)
    assert "héllo" in found.body_json
    assert not found.exact and "older server" in found.inexact_reason

    recorded = of_kind(log, "turn_finished")[0].result
    started = await api.ReplayTurn(session_id=session_id, turn_id=recorded.turn_id)
    assert (await api.wait(started.session_id)).output == recorded.output
