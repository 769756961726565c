import asyncio
import json
import os
import signal
from unittest.mock import AsyncMock

import pytest

from tests.support.calls import tool
from tests.support.manuals import examples
from tests.support.scripted import Fail, Say, Use
from turnkeep import v1
from turnkeep_server.cli.operator import retrying
from turnkeep_server.sessions.turn_listing import TurnListing

pytestmark = pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)


async def failed(api, model, status=401, **fields):
    model.script(Fail(status, "no"))
    result = await api.run(**fields)
    assert result.state == v1.AGENT_STATE_FAILED
    return result


def outcomes(ended):
    return [json.loads(line)["outcome"] for line in ended.out.splitlines()]


async def test_turns_are_filtered_and_paged(server, api, model, operate):
    await api.run(session_key="a", labels={"batch": "7"})
    bad_key = await failed(api, model, session_key="b", labels={"batch": "7"})
    await failed(api, model, 400, session_key="c")

    async def keys(*flags):
        listed = await operate(server, "turns", "--json", *flags)
        return "".join(each["session_key"] for each in listed.objects)

    assert await keys() == await keys("--since", "1h", "--all") == "cba"
    assert await keys("--state", "failed") == "cb"
    assert await keys("--label", "batch=7") == "ba"
    assert await keys("--reason", "ERROR_REASON_PROVIDER_REJECTED") == "c"
    assert await keys("--before", "1h") == ""
    assert await keys("a") == "a"
    first = await operate(server, "turns", "--limit", "1", "--since", "1h", "--before", "0s")
    rest = await operate(server, "turns", *first.err.partition(" or ")[2].split())
    row = [bad_key.turn_id, bad_key.session_id, "b", "failed", "provider_authentication"]
    assert rest.out.splitlines()[1].split()[:5] == row


async def test_the_chosen_turns_are_retried_once_at_low_priority(server, api, model, operate):
    chosen = [await failed(api, model, labels={"batch": "7"}) for _ in range(2)]
    await failed(api, model, 400, labels={"batch": "7"})
    await failed(api, model)
    retry = ("retry", "--label", "batch=7", "--reason", "provider_authentication", "--since", "1h")

    listed = (await operate(server, *retry, "--dry-run", "--json")).objects
    assert [each["turn_id"] for each in listed] == [each.turn_id for each in chosen]
    assert len((await api.ListTurns()).turns) == 4

    ended = await operate(server, *retry, "--model", "openai:other")
    assert (ended.status, ended.err) == (0, "2 completed.\n")
    retries = (await api.ListTurns(states=[v1.AGENT_STATE_COMPLETED])).turns[::-1]
    assert [line.split()[:4] for line in ended.out.splitlines()[1:]] == [
        [old.turn_id, old.session_id, new.turn_id, "completed"]
        for old, new in zip(chosen, retries, strict=True)
    ]
    assert {each.priority for each in retries} == {v1.PRIORITY_LOW}
    assert model.requests[-1].json["model"] == "other"
    shown = await operate(server, "show", chosen[0].session_id)
    assert f"retry of {chosen[0].turn_id}\n" in shown.out

    again = await operate(server, *retry)
    assert (again.status, again.out, len(model.requests)) == (0, "", 6)
    # A command that chose the turn before the first one retried it is given the same retry.
    named = ("retry", chosen[0].session_id, "--turn", chosen[0].turn_id, "--json")
    [same] = (await operate(server, *named, "--model", "openai:other")).objects
    assert same["retry_turn_id"] == retries[0].turn_id
    other = await operate(server, *named)
    assert (other.status, outcomes(other)) == (1, ["skipped"])


async def test_the_status_says_whether_every_retry_completed(server, api, model, operate):
    await failed(api, model, session_key="moved on")
    await api.run(session_key="moved on")
    skipped = await operate(server, "retry", "--all", "--json")
    assert (skipped.status, outcomes(skipped)) == (0, ["skipped"])

    await failed(api, model, session_key="k", config=v1.AgentConfig(client_tools=[tool("add")]))
    model.script(Fail(401), Say(calls=[Use("add")]))
    for flags, outcome in [(["--model", "no:x"], "refused"), ([], "failed"), ([], "waiting_tool")]:
        ended = await operate(server, "retry", "k", "--json", *flags)
        assert (ended.status, outcomes(ended)) == (1, [outcome])
        assert ended.err.endswith("turnkeep: 1 of 1 did not complete\n")

    await operate(server, "interrupt", "k")
    assert (await operate(server, "retry", "k", "--json")).objects == []
    flags = ("--state", "interrupted", "--no-wait", "--priority", "normal", "--json")
    assert outcomes(await operate(server, "retry", "k", *flags)) == ["started"]
    assert (await api.ListTurns()).turns[0].priority == v1.PRIORITY_NORMAL


async def test_a_retry_behind_a_turn_that_needs_its_caller_is_not_waited_for(
    server, api, model, operate, monkeypatch
):
    monkeypatch.setattr(retrying, "LOOK_SECONDS", 0.05)
    model.script(Say(calls=[Use("add")]))
    await api.run(session_key="k", config=v1.AgentConfig(client_tools=[tool("add")]))
    queued = await api.Start(session_key="k", task="next")
    await operate(server, "interrupt", "k", "--turn", queued.turn_id)
    ended = await operate(server, "retry", "k", "--turn", queued.turn_id, "--json")
    assert (ended.status, outcomes(ended)) == (1, ["queued"])


async def test_a_terminal_gets_a_bar_and_ctrl_c_leaves_the_retry_running(
    server, api, model, turnkeep, operate
):
    await failed(api, model, session_key="k")
    model.script(Fail(503, "[bold]down", retry_after=600))
    turnkeep.environ |= {"TERM": "xterm", "COLUMNS": "200"}
    ours, theirs = os.openpty()
    process = await turnkeep.start("retry", "k", "--server", server.address, stderr=theirs)
    with os.fdopen(ours, "rb", buffering=0) as terminal, os.fdopen(theirs, "rb"):
        shown = b""
        while b"[bold]down" not in shown:
            shown += await asyncio.to_thread(terminal.read, 4096)
        assert b"1/1" in shown and b"provider_outage until" in shown
        # A terminal that nobody reads fills up, and the bar's next write would never return.
        loop = asyncio.get_running_loop()
        loop.add_reader(terminal, terminal.read, 4096)
        process.send_signal(signal.SIGINT)
        out, _ = await process.communicate()
        loop.remove_reader(terminal)
    assert (process.returncode, out.split()[-2]) == (130, b"started")
    assert "running (provider_outage until 2" in (await operate(server, "sessions")).out
    heading, _, transcript = (await operate(server, "show", "k")).out.partition(" UTC\n")
    assert "[bold]down" in heading and "waiting: provider_outage until 2" in transcript


async def test_bad_choices_get_one_message(server, api, operate, monkeypatch):
    done = await api.run(session_key="k")
    for arguments, words in [
        (["retry"], "--all"),
        (["retry", "--all", "--turn", "t"], "needs its SESSION"),
        (["retry", "k", "--turn", done.turn_id], "no failed or interrupted turn"),
        (["retry", "", "--all"], "no session"),
        (["turns", "--since", "1h", "--before", "2h"], "earlier"),
    ]:
        (await operate(server, *arguments)).assert_refused(words)
    assert (await operate(server, "retry", "--reason", "bad_luck")).status == 2
    monkeypatch.setattr(TurnListing, "_is_behind", AsyncMock(return_value=True))
    for command in ("turns", "retry"):
        ended = await operate(server, command, "--all")
        assert (ended.status, "still indexing" in ended.err) == (1, True)


async def test_the_manuals_examples_retry_a_batch(server, api, model, turnkeep):
    await failed(api, model, labels={"batch": "7"})
    turnkeep.environ["TURNKEEP_SERVER"] = server.address
    ended = await turnkeep.shell(*examples("guides/operations.md", "Retrying failed turns"))
    assert ended.err.endswith("1 completed.\n")
