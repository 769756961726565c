import io

import pytest
from PIL import Image

from turnkeep import v1
from turnkeep_server.api.attachments import check_attachment
from turnkeep_server.core.errors import Refusal


def image(format, **options):
    file = io.BytesIO()
    Image.linear_gradient("L").convert("RGB").save(file, format, **options)
    return file.getvalue()


def huge_png():
    file = io.BytesIO()
    Image.new("1", (9000, 9000)).save(file, "PNG")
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
        ("application/ld+json", b"{}", "application/ld+json"),
    ],
    ids=short_id,
)
async def test_a_good_file_gets_its_normalised_type(stated, data, normalised):
    assert await check_attachment(stated, data, "attachments[0]") == normalised


@pytest.mark.parametrize(
    ("stated", "data", "cause"),
    [
        ("text/plain", b"", "empty"),
        ("", b"a", "'' is not supported"),
        ("application/zip", b"PK", "'application/zip' is not supported"),
        ("image/svg+xml", b"<svg/>", "not supported"),
        ("text/a\nb", b"a", r"'text/a\nb' is not supported"),
        ("image/png", image("JPEG"), "is image/jpeg, not image/png"),
        ("image/png", image("BMP"), "does not decode"),
        ("image/png", image("PNG")[:-200], "does not decode"),
        ("image/jpeg", image("JPEG")[:-200], "does not decode"),
        ("image/png", huge_png(), "pixels"),
        ("application/pdf", b"<html>", "not a PDF"),
        ("text/plain", "café".encode("cp1252"), "not UTF-8 at byte 3"),
        ("text/plain", "a".encode("utf-16"), "not UTF-8"),
    ],
    ids=short_id,
)
async def test_a_bad_file_is_refused_with_its_cause(stated, data, cause):
    with pytest.raises(Refusal) as caught:
        await check_attachment(stated, data, "attachments[2]")
    assert caught.value.reason == v1.ERROR_REASON_INVALID_ATTACHMENT
    assert caught.value.field == "attachments[2]"
    assert cause in str(caught.value)
