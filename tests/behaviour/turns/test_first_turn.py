from tests.support.calls import kinds, of_kind, read_all, read_until, tool
from tests.support.scripted import Gate, Say, Use
from turnkeep import v1


async def test_a_task_is_answered(api, model):
    model.script(Say("Par", "is"))
    result = await api.run("capital of France?")
    assert (result.state, result.done, result.output) == (v1.AGENT_STATE_COMPLETED, True, "Paris")
    assert [message.text for message in result.messages] == ["capital of France?", "Paris"]
    assert kinds(await api.log(result.session_id)) == [
        "session_created",
        "user_message",
        "turn_started",
        "iteration_started",
        "assistant_message",
        "iteration_finished",
        "turn_finished",
    ]


async def test_text_streams_before_the_reply_is_whole(api, model):
    model.script(Say("first", gate := Gate(), " second"))
    stream = api.RunStream(task="hi")
    assert (await read_until(stream, "delta"))[-1].delta.text == "first"
    gate.open()
    rest = await read_all(stream)
    assert [(delta.offset, delta.text) for delta in of_kind(rest, "delta")] == [(5, " second")]
    assert rest[-1].turn_finished.result.output == "first second"


async def test_the_caller_runs_a_tool(api, model):
    model.script(Say(calls=[Use("add", {"a": 1})]), Say("two"))
    waiting = await api.run(config=v1.AgentConfig(client_tools=[tool("add")]))
    assert waiting.state == v1.AGENT_STATE_WAITING_TOOL
    await api.answer(waiting.session_id, waiting.pending_tool_calls[0], "2")
    assert (await api.wait(waiting.session_id)).output == "two"
    assert model.requests[-1].messages[-1].text == "2"


async def test_a_turn_goes_on_after_kill_9(spawn, model):
    model.script(Say("lost", gate := Gate()), Say("whole"))
    server = await spawn(flags=["--lease-seconds", "1"])
    started = await server.api.Start(task="hi")
    await gate.reached()
    await server.restart()
    assert (await server.api.wait(started.session_id)).output == "whole"
    assert "draft_discarded" in kinds(await server.api.log(started.session_id))
