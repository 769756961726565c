"""`ask_user`: the next ordinary message answers the question."""

from tests.behaviour.over_time.waits import after, texts
from tests.support.calls import kinds, of_kind, read_all, read_until, refused, tool
from tests.support.plans import ask, ending, plan, use
from turnkeep import v1

QUESTION = plan(use("ask_user", question="Which order?"))
ASKS = {"tools": ["ask_user"]}


async def test_the_next_message_answers_once_and_the_same_turn_goes_on(serve, model):
    first = await serve()
    waiting = await first.api.run(QUESTION, config=ASKS, session_key="k")
    assert waiting.state == v1.AGENT_STATE_WAITING_TOOL
    assert waiting.pending_tool_calls[0].question == "Which order?"
    await first.stop()

    api = (await serve()).api
    await api.Start(task="not an answer", session_key="k", start_time=after(3600))
    with refused("FAILED_PRECONDITION", "STEER_MISMATCH", "config"):
        await api.run("7", session_key="k", config={"system_prompt": "Other."})
    answer = {"task": "order 7", "session_key": "k", "config": ASKS, "request_id": "r"}
    events = await read_all(api.RunStream(**answer, on_busy=v1.ON_BUSY_REJECT))
    assert kinds(events)[:2] == ["user_message", "tool_finished"]
    assert events[0].user_message.tool_call_id == waiting.pending_tool_calls[0].id
    assert (await read_all(api.RunStream(**answer)))[0] == events[0]
    result = await api.run(**answer)
    assert (result.turn_id, result.output, result.iterations) == (waiting.turn_id, "order 7", 2)
    assert texts(model) == [QUESTION, "", "order 7"]


async def test_a_subagents_question_reaches_the_caller(serve):
    api = (await serve('[agents.helper]\ntools = ["ask_user"]')).api
    waiting = await api.run(plan(ask("helper", QUESTION)), config={"tools": ["agent:helper"]})
    assert (await api.run("order 7", session_id=waiting.session_id)).output == "order 7"


async def test_a_question_can_be_answered_as_a_call_be_displaced_or_time_out(api):
    waiting = await api.run(QUESTION, config=ASKS)
    await api.answer(waiting.session_id, waiting.pending_tool_calls[0], "order 7")
    assert (await api.wait(waiting.session_id)).output == "order 7"

    waiting = await api.run(QUESTION, config=ASKS)
    other = await api.run("never mind", session_id=waiting.session_id, on_busy=v1.ON_BUSY_INTERRUPT)
    assert other.output == "echo: never mind"

    waiting = await api.run(QUESTION, config=ASKS | {"approval_timeout": {"nanos": 200_000_000}})
    result = await api.wait(waiting.session_id, after_sequence=waiting.last_sequence)
    assert ending(result) == "COMPLETED" and "did not answer" in result.output


async def test_a_callers_own_tool_of_that_name_takes_no_message_for_its_result(api):
    waiting = await api.run(QUESTION, config={"client_tools": [tool("ask_user")]})
    queued = await api.run("order 7", session_id=waiting.session_id)
    assert queued.blocked_by_turn_id == waiting.turn_id


async def test_a_stream_ends_once_only_questions_are_left_and_interrupts_nothing(serve):
    api = (await serve('[agents.helper]\ntools = ["ask_user"]')).api
    task = plan(ask("helper", QUESTION), use("ask_user", question="Why?"), use("look"))
    config = {"tools": ["ask_user", "agent:helper"], "client_tools": [tool("look")]}
    stream = api.RunStream(task=task, config=config, session_key="k", abort_on_cancel=True)
    events = []
    for _ in range(3):
        events += await read_until(stream, "tool_requested")
    (look,) = (each.call for each in of_kind(events, "tool_requested") if not each.call.question)
    await api.answer(events[0].session_id, look, "seen")
    rest = kinds(await read_all(stream))
    assert "tool_finished" in rest and "turn_finished" not in rest

    first = await read_all(api.RunStream(task="because", session_key="k"))
    assert "turn_finished" not in kinds(first)
    last = await read_all(api.RunStream(task="order 7", session_key="k"))
    assert last[-1].turn_finished.result.output == "order 7 | because | seen"
