"""`instructions` add to the prompt for one turn, and keep the cached prefix."""

import pytest

from tests.support.calls import of_kind, refused, tool
from tests.support.scripted import FORMATS, Fail, Say, Use
from turnkeep_server.base import limits


def said(request):
    return "\n".join(message.text for message in request.messages)


@pytest.mark.parametrize("wire", FORMATS)
async def test_they_last_for_one_turn_and_follow_the_shared_prefix(api, model, wire):
    config = {"model": f"{wire}:m", "system_prompt": "Be brief.", "client_tools": [tool()]}
    await api.run("one", session_key="k", config=config)
    model.script(Say(calls=[Use("add")]), Say("done"))
    waiting = await api.run("two", session_key="k", instructions="Her plan is Pro.")
    await api.answer(waiting.session_id, waiting.pending_tool_calls[0])
    await api.wait(waiting.session_id)
    await api.run("three", session_key="k")

    _, asked, went_on, later = model.requests
    assert {each.system for each in model.requests} == {"Be brief."}
    assert said(asked).startswith("one\necho: one\n[Instructions for this turn")
    assert said(asked).index("Her plan is Pro.") < said(asked).index("two")
    assert said(went_on).startswith(said(asked)) and "Pro." not in later.body.decode()
    if wire == "anthropic":
        assert "cache_control" in asked.json["messages"][1]["content"][-1]
    logged = of_kind(await api.log(waiting.session_id), "user_message")
    assert [each.instructions for each in logged] == ["", "Her plan is Pro.", ""]


async def test_reasoning_that_was_signed_with_them_does_not_outlast_them(api, model):
    model.script(Say("a", reasoning="kept"), Say("b", reasoning="her plan is Pro"))
    await api.run(session_key="k", config={"model": "anthropic:m"})
    await api.run(session_key="k", instructions="Her plan is Pro.")
    await api.run(session_key="k")
    assert b"kept" in model.requests[-1].body and b"Pro" not in model.requests[-1].body


async def test_they_outlast_a_compaction_stay_out_of_its_summary_and_go_with_a_retry(api, model):
    for _ in range(3):
        await api.run("word " * 2000, session_key="k")
    model.script(Fail(400, "prompt is too long"))
    model.respond = lambda sent: Say("SUMMARY") if "summary" in sent.system else Fail(401)
    failed = await api.run("go on", session_key="k", instructions="Her plan is Pro.")
    await api.RetryTurn(session_id=failed.session_id)
    await api.wait(failed.session_id)
    with_them = [each for each in model.requests if "Pro." in said(each)]
    assert ["SUMMARY" in said(each) for each in with_them] == [False, True, True]
    assert not any("summary" in each.system for each in with_them)


async def test_they_are_part_of_a_request_and_have_a_limit(api):
    await api.run(request_id="r", instructions="a")
    with refused("ALREADY_EXISTS", "REQUEST_ID_REUSED"):
        await api.run(request_id="r", instructions="b")
    with refused("RESOURCE_EXHAUSTED", "TOO_LARGE", "instructions"):
        await api.run(instructions="x" * (limits.INSTRUCTIONS_BYTES + 1))
