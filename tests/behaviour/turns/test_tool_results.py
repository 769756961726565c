import asyncio
from datetime import timedelta

import pytest

from tests.support.calls import kinds, of_kind, read_until, refused, tool
from tests.support.scripted import Say, Use
from turnkeep import v1

CONFIG = v1.AgentConfig(client_tools=[tool("add")])
# A payload, with ID for the call's id; then the content and `is_error` that it means.
SPELLINGS = [
    ('{"tool_call_id":"ID","content":"a"}', "a", False),
    ('{"tool_use_id":"ID","output":"b","is_error":true}', "b", True),
    ('{"toolUseId":"ID","content":"c","isError":true,"name":"ignored"}', "c", True),
    ('{"toolUseId":"ID"}', "", False),
    (
        '{"toolUseId":"ID","output":{"z":9007199254740993,"a":1}}',
        '{"z":9007199254740993,"a":1}',
        False,
    ),
    ('{"toolUseId":"ID","content":false}', "false", False),
    ('{"toolUseId":"x","tool_use_id":"y","tool_call_id":"ID"}', "", False),
    ('{"toolUseId":"ID","output":"no","content":"","isError":true,"is_error":false}', "", False),
    ('{"tool_call_id":null,"toolUseId":"ID","content":null,"output":"d"}', "d", False),
    (
        ' {\r\n "toolUseId" : "ID" , "content" : "\\ud83d\\ude00\\u0000" , "isError" : true }\n',
        "😀\0",
        True,
    ),
]


@pytest.fixture
async def waiting(api, model):
    model.script(Say(calls=[Use("add"), Use("add")]))
    return await api.run(config=CONFIG)


async def test_a_payload_is_read_in_each_spelling(api, model):
    model.script(Say(calls=[Use("add") for _ in SPELLINGS]))
    waiting = await api.run(config=CONFIG)
    pairs = zip(SPELLINGS, waiting.pending_tool_calls, strict=True)
    payloads = [payload.replace("ID", call.id) for (payload, *_), call in pairs]
    await api.SubmitToolResult(session_id=waiting.session_id, payloads_json=payloads)
    results = (await api.wait(waiting.session_id)).tool_results
    assert [(each.content, each.is_error) for each in results] == [row[1:] for row in SPELLINGS]
    assert {(each.name, each.outcome) for each in results} == {("add", v1.TOOL_OUTCOME_RETURNED)}


async def test_one_bad_result_refuses_its_whole_batch(api, waiting):
    first, second = waiting.pending_tool_calls
    before = await api.log(waiting.session_id)
    malformed = ("INVALID_ARGUMENT", "INVALID_FIELD", "payloads_json[0]")
    for payload, *refusal in [
        ('{"content":"no id"}', *malformed),
        ('{"tool_call_id":7}', *malformed),
        ('{"tool_call_id":"ID","is_error":"maybe"}', *malformed),
        ('{"tool_call_id":"ID"', *malformed),
        ('["ID"]', *malformed),
        ('{"tool_call_id":"ID","content":' + "[" * 100_000, *malformed),
        ('{"tool_call_id":"call_unknown"}', "NOT_FOUND", "TOOL_CALL_NOT_FOUND"),
        (f'{{"tool_call_id":"{first.id}"}}', "ALREADY_EXISTS", "TOOL_RESULT_CONFLICT"),
    ]:
        with refused(*refusal):
            await api.SubmitToolResult(
                session_id=waiting.session_id,
                results=[{"tool_call_id": first.id, "content": "good"}],
                payloads_json=[payload.replace("ID", second.id)],
            )
    with refused("INVALID_ARGUMENT", "INVALID_FIELD", "results"):
        await api.SubmitToolResult(session_id=waiting.session_id)
    assert await api.log(waiting.session_id) == before


async def test_a_repeated_result_is_a_no_op_and_another_is_refused(api, model, waiting):
    session_id, calls = waiting.session_id, list(waiting.pending_tool_calls)
    await asyncio.gather(*(api.answer(session_id, call, "2") for call in calls * 3))
    assert len((await api.wait(session_id)).tool_results) == 2
    before = await api.log(session_id)
    payload = f'{{"toolUseId":"{calls[0].id}","output":2}}'
    await api.SubmitToolResult(session_id=session_id, payloads_json=[payload])
    for other in ({"content": "3"}, {"content": "2", "is_error": True}):
        with refused("ALREADY_EXISTS", "TOOL_RESULT_CONFLICT"):
            await api.answer(session_id, calls[0], **other)
    assert (await api.log(session_id), len(model.requests)) == (before, 2)


async def test_a_call_of_another_session_is_not_found(api, waiting):
    other = await api.run()
    with refused("NOT_FOUND", "TOOL_CALL_NOT_FOUND"):
        await api.answer(other.session_id, waiting.pending_tool_calls[0])


async def test_an_unanswered_call_is_unknown_to_caller_and_model_and_not_repeated(api, model):
    model.script(Say(calls=[Use("add")]))
    config = {"client_tools": [tool("add", timeout=timedelta(milliseconds=20))]}
    events = await read_until(api.RunStream(task="hi", config=config), "turn_finished")
    (finished,) = of_kind(events, "tool_finished")
    assert (finished.result.outcome, finished.result.is_error) == (v1.TOOL_OUTCOME_UNKNOWN, True)
    assert "unknown" in model.requests[-1].messages[-1].text
    assert kinds(events).count("tool_requested") == 1
    assert events[-1].turn_finished.result.state == v1.AGENT_STATE_COMPLETED


async def test_a_late_result_is_stored_once_and_shown_at_the_next_model_call(api, model, waiting):
    session_id, call = waiting.session_id, waiting.pending_tool_calls[0]
    await api.Interrupt(session_id=session_id)
    ended = await api.wait(session_id)
    assert [each.outcome for each in ended.tool_results] == [v1.TOOL_OUTCOME_UNKNOWN] * 2
    for _ in range(2):
        assert (await api.answer(session_id, call, "it was 42")).state == ended.state
    with refused("ALREADY_EXISTS", "TOOL_RESULT_CONFLICT"):
        await api.answer(session_id, call, "it was 43")
    (late,) = of_kind(await api.log(session_id), "late_tool_result")
    assert (late.result.tool_call_id, late.result.content) == (call.id, "it was 42")
    assert (await api.wait(session_id), len(model.requests)) == (ended, 1)
    await api.run("next", session_id=session_id)
    assert "it was 42" in "".join(message.text for message in model.requests[-1].messages)


@pytest.mark.parametrize("provider_id", ["", "same"])
async def test_calls_stay_apart_when_the_provider_omits_or_reuses_ids(api, model, provider_id):
    model.script(*(Say(calls=[Use("add", {"n": n}, provider_id) for n in (1, 2)]) for _ in "ab"))
    result, ids = await api.run(config=CONFIG), set()
    while not result.done:
        for call in reversed(result.pending_tool_calls):
            ids.add(call.id)
            await api.answer(result.session_id, call, call.arguments_json)
        result = await api.wait(result.session_id)
    messages = model.requests[-1].messages
    asked = {call.id: f'{{"n": {call.arguments["n"]}}}' for each in messages for call in each.calls}
    assert {each.call_id: each.text for each in messages if each.role == "tool"} == asked
    assert len(ids) == len(asked) == 4
