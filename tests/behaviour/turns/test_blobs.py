"""Large fields and attachments, read by a client with gRPC's stock limit of 4 MiB."""

import io
import json

from PIL import Image

from tests.support.calls import of_kind, read_all, refused, tool
from tests.support.scripted import FORMATS, Say, Use
from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.runners.model import prompts

CONFIG = v1.AgentConfig(client_tools=[tool()])


def large(mark):
    return mark + "€" * (5 * limits.MIB // 3)


async def read_in_every_way(api, session_id):
    log = await api.log(session_id)
    watch = api.Watch(session_id=session_id)
    assert [(await watch.read()).event for _ in log] == log
    watch.cancel()
    assert list((await api.ListSessions()).sessions) == [await api.status(session_id)]
    return await api.wait(session_id)


async def test_every_field_of_5_mib_shows_as_a_preview_and_is_read_whole(api, model):
    arguments = json.dumps({"a": large("arguments")}, ensure_ascii=False)
    model.script(
        Say(large("text"), reasoning=large("reasoning"), calls=[Use("add", arguments)]),
        Say(large("output")),
    )
    waiting = await api.run(large("task"), config=CONFIG)
    session_id, (call,) = waiting.session_id, waiting.pending_tool_calls
    assert call.arguments_json == ""
    assert await api.blob(session_id, call.arguments_blob_id) == arguments.encode()
    await api.answer(session_id, call, large("content"))
    await api.wait(session_id)
    result = await read_in_every_way(api, session_id)
    task, reply, *_ = result.messages
    for holder, field, mark in [
        (task, "text", "task"),
        (reply, "text", "text"),
        (reply, "reasoning", "reasoning"),
        (result.tool_results[0], "content", "content"),
        (result, "output", "output"),
    ]:
        preview, whole = getattr(holder, field), large(mark)
        assert preview and whole.startswith(preview)
        assert await api.blob(session_id, getattr(holder, f"{field}_blob_id")) == whole.encode()
    sent = model.requests[1].messages
    assert [message.text for message in sent[:2]] == [large("task"), large("text")]
    assert sent[2].text.startswith("content€") and len(sent[2].text) == prompts.RESULT_CHARACTERS
    assert sent[1].calls[0].arguments == json.loads(arguments)


async def test_a_field_becomes_a_blob_only_past_256_kib(api, model):
    model.respond = lambda _: Say("ok")
    for size, is_blob in ((256 * 1024, False), (256 * 1024 + 1, True)):
        assert bool((await api.run("x" * size)).messages[0].text_blob_id) == is_blob


async def test_many_large_calls_and_results_beside_the_largest_config_still_fit(api, model):
    filler = "x" * 250_000
    calls = [Use("add", {"n": n, "filler": filler}) for n in range(24)]
    model.script(Say(filler, reasoning=filler, calls=calls), Say("done"))
    config = v1.AgentConfig(client_tools=[tool()], system_prompt="s" * (limits.CONFIG_BYTES - 100))
    session_id = (await api.run(config=config)).session_id
    waiting = await read_in_every_way(api, session_id)
    assert len(waiting.pending_tool_calls) == 24 and not waiting.truncated
    results = [{"tool_call_id": c.id, "content": filler} for c in waiting.pending_tool_calls]
    await api.SubmitToolResult(session_id=session_id, results=results)
    await api.wait(session_id)
    result = await read_in_every_way(api, session_id)
    assert (result.truncated, result.messages[-1].text) == (True, "done")
    assert len(of_kind(await api.log(session_id), "tool_finished")) == 24


async def test_a_request_may_be_32_mib(api, model):
    model.script(Say("ok"))
    task = "x" * (limits.REQUEST_BYTES - 16)
    assert (await read_all(api.RunStream(task=task)))[-1].turn_finished.result.output == "ok"
    assert len(model.requests[0].last_user_text) == len(task)


def files():
    image = io.BytesIO()
    Image.new("RGB", (4, 4)).save(image, "PNG")
    return [
        v1.Attachment(media_type="image/png", data=image.getvalue()),
        v1.Attachment(media_type="application/pdf", name="a.pdf", data=b"%PDF-1.7\n\xff"),
        v1.Attachment(media_type="Text/CSV; charset=utf-8", name="a.csv", data=b"qty,price"),
    ]


async def test_attachments_reach_each_provider_and_the_log_shows_them_by_blob(api, model):
    for provider in FORMATS:
        model.script(Say("seen"))
        result = await api.run("", attachments=files(), config={"model": f"{provider}:m"})
        (sent,) = model.requests[-1].messages
        assert sent.attachments == ["image/png", "application/pdf"] and "qty,price" in sent.text
    shown = result.messages[0].attachments
    assert [each.media_type for each in shown] == ["image/png", "application/pdf", "text/csv"]
    assert [await api.blob(result.session_id, each.blob_id) for each in shown] == [
        each.data for each in files()
    ]


async def test_a_blob_can_be_attached_again_but_only_in_its_own_session(api, model):
    model.script(Say(calls=[Use("add")]))
    waiting = await api.run(attachments=files()[:1], config=CONFIG)
    (image,) = waiting.messages[0].attachments
    await api.answer(waiting.session_id, waiting.pending_tool_calls[0], attachments=[image])
    await api.run(session_id=waiting.session_id, attachments=[image])
    assert sum(len(each.attachments) for each in model.requests[-1].messages) == 3

    other = (await api.run()).session_id
    with refused("NOT_FOUND", "BLOB_NOT_FOUND"):
        await api.run(session_id=other, attachments=[image])
    with refused("NOT_FOUND", "BLOB_NOT_FOUND"):
        await api.blob(other, image.blob_id)
    with refused("INVALID_ARGUMENT", "INVALID_ATTACHMENT", "attachments[0]"):
        mislabelled = {"media_type": "application/pdf", "blob_id": image.blob_id}
        await api.run(session_id=waiting.session_id, attachments=[mislabelled])
