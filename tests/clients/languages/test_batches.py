"""What the client of every language does with priorities, outages and failed turns."""

import grpc
import pytest

from tests.support import stub_server as stub
from tests.support.calls import kinds, of_kind, tool
from tests.support.scripted import Fail, Say, Use
from turnkeep import v1
from turnkeep_server.models import retry

pytestmark = pytest.mark.timeout(900)  # A language's first test builds its program.

ADD = Use("add", {"a": 1, "b": 2})


async def test_a_low_turn_with_a_sequential_tool_is_run_through_an_outage(
    start, server, model, monkeypatch
):
    monkeypatch.setattr(retry, "LONGEST_SLEEP", 0)
    model.script(Say(calls=[ADD, ADD]), Fail(503), Say("done"))
    program = await start(server.address, "batch", "hi")
    assert await program.outcome() == ("COMPLETED", "done")
    [turn] = (await server.api.ListTurns()).turns
    assert turn.priority == v1.PRIORITY_LOW
    log = await server.api.log(turn.session_id)
    steps = [kind for kind in kinds(log) if kind in ("tool_requested", "tool_finished")]
    assert steps == ["tool_requested", "tool_finished"] * 2
    assert any(each.HasField("retry_time") for each in of_kind(log, "state_changed"))


async def test_failed_turns_are_listed_and_retried_with_their_tools(start, server, model):
    model.script(Fail(401), Fail(401))
    config = v1.AgentConfig(client_tools=[tool("add"), tool("other")])
    older, newer = [await server.api.run(config=config) for _ in range(2)]
    add, other = Say(calls=[ADD]), Say(calls=[Use("other")])
    model.script(add, add, Say("done"), add, other)
    program = await start(server.address, "retry")
    await program.finish()
    assert [(each["session_id"], each["state"]) for each in program.all("result")] == [
        (newer.session_id, "AGENT_STATE_COMPLETED"),
        (older.session_id, "AGENT_STATE_WAITING_TOOL"),
    ]
    assert program.all("ran") == ["add"] * 3


async def test_a_rejoin_repeats_no_part_of_a_calls_arguments(start):
    piece, cut = stub.call_delta, grpc.StatusCode.UNAVAILABLE
    streams = [
        [stub.started(), stub.delta("hi"), piece(0, ""), piece(0, '{"é'), piece(1, ""), cut],
        [stub.delta("hi"), piece(0, '{"é": 1}'), piece(1, ""), piece(1, "{}")],
    ]
    async with stub.stub_server(*streams) as server:
        program = await start(server.address, "calls", "hi")
        await program.finish()
    expected = [[0, 0, ""], [0, 0, '{"é'], [1, 0, ""], [0, 4, '": 1}'], [1, 0, "{}"]]
    assert program.all("piece") == expected
    assert [each.after_sequence for each in server.requests] == [0, 1]
