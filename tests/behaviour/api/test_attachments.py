import asyncio
import gzip
import io
import zipfile

import pytest
from PIL import Image

from tests.support.scripted import Say, Use
from turnkeep import v1
from turnkeep_server.api.checks import fields
from turnkeep_server.api.checks.attachments import check_attachment
from turnkeep_server.base.errors import Refusal
from turnkeep_server.base.owner import current_owner

TABLE = "name;price\r\ncafé;3 €\r\n"
XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"


def image(format, **options):
    file = io.BytesIO()
    Image.linear_gradient("L").convert("RGB").save(file, format, **options)
    return file.getvalue()


def huge_png():
    file = io.BytesIO()
    Image.new("1", (9000, 9000)).save(file, "PNG")
    return file.getvalue()


def workbook():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("xl/workbook.xml", "<workbook/>")
    return file.getvalue()


def short_id(value):
    return value if isinstance(value, str) else "data"


@pytest.mark.parametrize(
    ("stated", "data", "normalised"),
    [
        ("image/png", image("PNG"), "image/png"),
        ("IMAGE/JPG", image("JPEG"), "image/jpeg"),
        (
            "image/jpeg",
            image("MPO", save_all=True, append_images=[Image.new("RGB", (8, 8))]),
            "image/jpeg",
        ),
        ("image/gif", image("GIF"), "image/gif"),
        ("image/webp", image("WEBP"), "image/webp"),
        ("application/pdf", image("PDF"), "application/pdf"),
        (" Text/CSV ; charset=UTF-8", "\ufeffå,b\r\n".encode(), "text/csv"),
        ("text/plain; charset=us-ascii", "å".encode(), "text/plain"),
        ("text/plain; charset=", "å".encode(), "text/plain"),
        pytest.param("text/plain", "å".encode() * 2**20, "text/plain", id="large"),
        ("application/vnd.ms-excel", b"a,b", "text/csv"),
        ("application/csv", b"a,b", "text/csv"),
        ("image/png", image("JPEG"), "image/jpeg"),
        ("image/jpeg", image("WEBP"), "image/webp"),
        ("application/ld+json", b"{}", "application/ld+json"),
    ],
    ids=short_id,
)
async def test_a_good_file_keeps_its_bytes_and_gets_its_normalised_type(stated, data, normalised):
    assert await check_attachment(stated, data, "attachments[0]") == (normalised, None)


@pytest.mark.parametrize(
    ("stated", "data"),
    [
        ("text/csv; charset=windows-1252", TABLE.encode("cp1252")),
        ('application/vnd.ms-excel;header=present; Charset="ISO-8859-15"', TABLE.encode("l9")),
        ("text/csv; charset=UTF-16LE", TABLE.encode("utf-16-le")),
        ("text/csv; charset=UTF-16LE", f"\ufeff{TABLE}".encode("utf-16-le")),
        ("text/csv; charset=utf-16", f"\ufeff{TABLE}".encode("utf-16-be")),
        ("text/csv; charset=utf-32", TABLE.encode("utf-32")),
        ("text/csv; charset=gb18030", TABLE.encode("gb18030")),
    ],
    ids=short_id,
)
async def test_text_in_a_declared_charset_becomes_utf8(stated, data):
    assert await check_attachment(stated, data, "f") == ("text/csv", TABLE.encode())


@pytest.mark.parametrize(
    ("charset", "codec", "text"),
    [("Windows-31J", "cp932", "名前,①"), ("windows-874", "cp874", "ชื่อ")],
)
async def test_windows_code_pages_are_known_by_their_registered_names(charset, codec, text):
    found = await check_attachment(f"text/csv; charset={charset}", text.encode(codec), "f")
    assert found == ("text/csv", text.encode())


@pytest.mark.parametrize(
    ("stated", "data", "cause"),
    [
        ("text/plain", b"", "empty"),
        ("", b"a", "'' is not supported"),
        ("application/zip", b"PK", "'application/zip' is not supported"),
        ("image/svg+xml", b"<svg/>", "not supported"),
        ("text/a\nb", b"a", r"'text/a\nb' is not supported"),
        ("image/png", image("BMP"), "does not decode"),
        ("image/png", image("PNG")[:-200], "does not decode"),
        ("image/jpeg", image("JPEG")[:-200], "does not decode"),
        ("image/png", huge_png(), "pixels"),
        ("application/pdf", b"<html>", "not a PDF"),
        ("text/plain", "café".encode("cp1252"), "not UTF-8 at byte 3"),
        ("text/plain", "a".encode("utf-16"), "charset=utf-16"),
        ("text/plain", "ab".encode("utf-16-le"), "UTF-16"),
        ("text/plain; charset=latin1", "ab".encode("utf-16-be"), "UTF-16"),
        ("text/plain; charset=cp1252", "é".encode("utf-8-sig"), "byte-order mark of UTF-8"),
        ("text/plain; charset=utf-16le", b"\xfe\xff\0a", "byte-order mark of UTF-16-BE"),
        ("text/plain; charset=utf-16", b"\xff\xfe", "empty"),
        ("text/plain; charset=windows-1252", b"ab\x81", "not windows-1252 at byte 2"),
        ("text/plain; charset=klingon", b"a", "'klingon' is not known"),
        ("text/plain; charset=zlib", b"a", "'zlib' is not known"),
        ("text/plain; charset=unicode_escape", b"a", "is not known"),
        ("text/plain", workbook(), "export it as CSV"),
        ("text/csv; charset=latin1", workbook(), "export it as CSV"),
        (XLSX, workbook(), "export it as CSV"),
        ("application/vnd.ms-excel", bytes.fromhex("d0cf11e0a1b11ae1"), "such as .xls or"),
        ("text/csv", gzip.compress(b"a,b"), "unpack it"),
    ],
    ids=short_id,
)
async def test_a_bad_file_is_refused_with_its_cause(stated, data, cause):
    with pytest.raises(Refusal) as caught:
        await check_attachment(stated, data, "attachments[2]")
    assert caught.value.reason == v1.ERROR_REASON_INVALID_ATTACHMENT
    assert caught.value.field == "attachments[2]"
    assert cause in str(caught.value)


async def test_the_model_reads_the_text_from_a_message_a_blob_and_a_tool_result(server, model):
    api, media_type = server.api, "text/csv; charset=utf-16le"
    sent = v1.Attachment(media_type=media_type, data=TABLE.encode("utf-16-le"))
    model.script(Say("read"), Say(calls=[Use("export")]), Say("done"))
    config = v1.AgentConfig(client_tools=[v1.ToolSpec(name="export")])
    session_id = (await api.Run(task="a", attachments=[sent], config=config)).result.session_id
    (stored,) = [
        file for event in await api.log(session_id) for file in event.user_message.attachments
    ]

    again = v1.Attachment(media_type=media_type, blob_id=stored.blob_id)
    await api.Run(task="b", attachments=[again], session_id=session_id)
    (call,) = (await api.status(session_id)).pending_tool_calls
    result = v1.ToolResult(tool_call_id=call.id, attachments=[sent])
    await api.SubmitToolResult(session_id=session_id, results=[result])

    assert (await api.wait(session_id)).output == "done"
    assert stored.media_type == "text/csv"
    assert str(model.requests[-1].json).count("café;3 €") == 3


async def test_a_blob_that_was_stored_undecoded_is_decoded():
    async def read_blob(_):
        return "a,b".encode("utf-16-le")

    file = v1.Attachment(media_type="text/csv; charset=utf-16le", blob_id="old")
    await fields.attachments("f", [file], read_blob)
    assert file == v1.Attachment(media_type="text/csv", data=b"a,b")


async def test_text_must_fit_the_limit_as_utf8():
    file = v1.Attachment(media_type="text/plain; charset=cp1252", data=b"\x80" * 11 * 2**20)
    with pytest.raises(Refusal, match="as UTF-8"):
        await fields.attachments("f", [file], read_blob=None)


async def test_one_owners_images_do_not_hold_up_anothers():
    async def check(owner, data):
        current_owner.set(owner)
        await check_attachment("image/png", data, "f")

    file = io.BytesIO()
    Image.new("RGB", (2000, 2000)).save(file, "PNG")
    busy = [asyncio.create_task(check("busy", file.getvalue())) for _ in range(300)]
    await asyncio.create_task(check("quiet", image("PNG")))
    waiting = sum(each.cancel() for each in busy)
    assert waiting > 150
