"""What a model is given of an MCP tool's structured content and files."""

import base64
import json

import pytest

from tests.support.mcp_servers import faulty
from tests.support.plans import Follower, plan, use
from tests.unit.tools.calling import call


def text(value):
    return {"type": "text", "text": value}


def blob(media_type, data):
    encoded = base64.b64encode(data).decode()
    resource = {"uri": "file:///a", "mimeType": media_type, "blob": encoded}
    return {"type": "resource", "resource": resource}


async def shown(box, *content, **more):
    return (await call(box, "kb.raw", result=json.dumps({"content": content, **more}))).content


async def test_structured_content_is_kept_unless_the_text_repeats_it(toolbox):
    box = await toolbox(faulty())
    for key in ("result", "content"):
        for value in ([{"id": 7}], [], "the file's text", 0, {"a": 1}, ["Found", "more"]):
            found = await shown(box, text("Found"), structuredContent={key: value})
            assert found == f"Found\n{json.dumps({key: value})}"
        for value, texts in (
            ("plain", ["plain"]),
            (7, ["7"]),
            ([1, 2], ["[1,2]"]),
            (["a", {"b": 1}], ["a", '{"b": 1}']),
            ([text("a")], ["a"]),
        ):
            found = await shown(box, *map(text, texts), structuredContent={key: value})
            assert found == "\n".join(texts)


async def test_a_blob_is_read_by_its_declared_charset(toolbox):
    box = await toolbox(faulty())
    for media_type, encoding in (
        ("text/plain", "utf-8"),
        ("text/plain", "utf-8-sig"),
        ("text/csv; charset=windows-1252", "cp1252"),
        ('Text/Plain; Charset="UTF-16LE"', "utf-16-le"),
        ("text/plain;charset=utf-16", "utf-16"),
        ("application/json", "utf-8"),
        ("application/vnd.ms-excel", "utf-8"),
    ):
        assert (
            await shown(box, blob(media_type, "café €5".encode(encoding))) == "file:///a:\ncafé €5"
        )
    for media_type, data, cause in (
        ("text/csv", b"caf\xe9", "not text in 'utf-8'"),
        ("text/plain; charset=klingon", b"a", "charset is unknown"),
        ("application/zip", b"PK\3\4\0\0", "not text"),
    ):
        found = await shown(box, blob(media_type, data))
        assert found.startswith("[Left out") and cause in found


@pytest.mark.parametrize("provider", ["openai", "openai-responses", "anthropic", "gemini"])
async def test_a_pdf_reaches_the_model(serve, model, provider):
    model.respond = Follower()
    result = json.dumps({"content": [blob("application/pdf", b"%PDF-1.7\n")]})
    config = {"tools": ["kb.raw"], "model": f"{provider}:scripted"}
    await (await serve(faulty())).api.run(plan(use("kb.raw", result=result)), config=config)
    seen = [kind for message in model.requests[-1].messages for kind in message.attachments]
    assert seen == ["application/pdf"]
