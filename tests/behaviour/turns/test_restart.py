"""A session is the same after a restart: to its callers, and byte for byte to its provider."""

from tests.support.calls import tool
from tests.support.scripted import FORMATS, Fail, Gate, Say, Use
from turnkeep import v1

SCHEMA = {"type": "object", "properties": {"z": {"type": "integer"}, "a": {"type": "string"}}}
NOTES = v1.Attachment(media_type="text/plain", name="notes", data="naïve".encode())


async def test_what_was_acknowledged_survives_kill_9_and_goes_on(spawn, model):
    model.script(Say(calls=[Use("add"), Use("add")]), Say(calls=[Use("add")]))
    server = await spawn()
    api, config = server.api, {"client_tools": [tool()]}
    waiting, paused = await api.run(config=config), await api.run(config=config)
    await api.Pause(session_id=paused.session_id)
    await api.answer(paused.session_id, paused.pending_tool_calls[0])
    await api.SendMessage(session_id=waiting.session_id, message="queued")
    await api.answer(waiting.session_id, waiting.pending_tool_calls[0])
    before = [await api.status(each.session_id) for each in (waiting, paused)]

    await server.restart()

    assert [await api.status(each.session_id) for each in (waiting, paused)] == before
    await api.answer(waiting.session_id, waiting.pending_tool_calls[1])
    assert (await api.wait(waiting.session_id)).output == "echo: queued"
    await api.Resume(session_id=paused.session_id)
    assert (await api.wait(paused.session_id)).state == v1.AGENT_STATE_COMPLETED


async def test_a_tool_times_out_across_a_restart(serve, model):
    model.script(Say(calls=[Use("add")]))
    server = await serve()
    waiting = await server.api.run(config={"client_tools": [tool(timeout={"seconds": 1})]})
    await server.stop()
    api = (await serve()).api
    result = await api.wait(waiting.session_id, after_sequence=waiting.last_sequence)
    assert (result.done, result.tool_results[0].outcome) == (True, v1.TOOL_OUTCOME_UNKNOWN)


async def converse(api, model, provider):
    """A history with all that must be rebuilt: signatures, blobs, files, and input that was cut."""
    config = {"model": f"{provider}:m", "system_prompt": "é", "client_tools": [tool("add", SCHEMA)]}
    model.script(
        Fail(400, "prompt is too long"),
        Say("so", reasoning="hmm", calls=[Use("add", {"z": 2**53 + 1, "a": "é"}, id="first")]),
        Say(reasoning="again", calls=[Use("add", {"a": "y" * 300_000}, id="second")]),
    )
    await api.run("€" * 100_000, attachments=[NOTES], config=config, session_key=provider)
    result = await api.run("x" * 300_000, attachments=[NOTES], session_key=provider)
    await api.answer(result.session_id, result.pending_tool_calls[0], "z" * 300_000)
    result = await api.wait(result.session_id)
    model.script(Say("in flight", gate := Gate()))
    await api.answer(result.session_id, result.pending_tool_calls[0])
    await gate.reached()
    return result.session_id


async def test_a_request_is_the_same_byte_for_byte_after_a_restart(serve, model):
    server = await serve()
    sessions = [await converse(server.api, model, provider) for provider in FORMATS]
    before = {sent.format: sent for sent in model.requests}
    await server.stop()
    model.requests.clear()
    model.respond = lambda _: Say("done")
    api = (await serve()).api
    assert [(await api.wait(each)).output for each in sessions] == ["done"] * 4
    assert len(model.requests) == 4
    for sent in model.requests:
        assert sent.body == before[sent.format].body, sent.format
        assert [m.signed for m in sent.messages if m.calls] == [True, True], sent.format
