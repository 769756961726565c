"""Checks that an attachment is what it claims to be, before a provider chokes on it."""

import functools
import re

from turnkeep import v1
from turnkeep_server.api.checks import attachment_bytes
from turnkeep_server.api.checks.attachment_bytes import IMAGE_TYPES, Found
from turnkeep_server.base.errors import Refusal, quoted
from turnkeep_server.base.loop_share import on_loop
from turnkeep_server.base.processes.checkers import Checkers

CPU_SECONDS = 30
DECODED_AT_ONCE = 4
DECODED_FOR_EACH_OWNER = 1  # Each may hold a whole decoded image.

_ALIASES = {
    "image/jpg": "image/jpeg",
    "image/pjpeg": "image/jpeg",
    "image/x-png": "image/png",
    "application/csv": "text/csv",
    "application/x-csv": "text/csv",
    # Windows gives a CSV file one of Excel's types. A real workbook is told by its first bytes.
    "application/vnd.ms-excel": "text/csv",
    "application/vnd.msexcel": "text/csv",
    "application/excel": "text/csv",
    "application/x-excel": "text/csv",
}
_TEXT_TYPES = re.compile(
    r"text/[a-z0-9][a-z0-9.+_-]{0,126}"
    r"|application/([a-z0-9._-]{1,120}\+)?(json|xml|yaml)"
    r"|application/(javascript|jsonl|sql|toml|x-ndjson|x-sh|x-yaml)"
)
_CHARSET = re.compile(r""";\s*charset\s*=\s*["']?([^"';\s]*)""")
_READ_AS_UTF8 = ("utf-8", "utf8", "us-ascii", "ascii")
_PACKED_FILES = {
    b"PK\x03\x04": (
        "the file is an Office document such as .xlsx or .docx, or another zip archive, which"
        " models cannot read: export it as CSV or PDF, or attach the files that it holds"
    ),
    b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1": (
        "the file is an Office document such as .xls or .doc, which models cannot read:"
        " export it as CSV or PDF"
    ),
    b"\x1f\x8b\x08": "the file is compressed with gzip: unpack it first",
}
_PDF_HEADER_WINDOW = 1024  # Readers accept this much before the header.
_TEXT_BYTES_ON_THE_LOOP = 1 << 20


async def check_attachment(
    media_type: str, data: bytes, field: str, *, is_stored: bool = False
) -> tuple[str, bytes | None]:
    """Gives the media type to store, without parameters, and UTF-8 if it is to replace the data."""
    essence = media_type.partition(";")[0].strip().lower()
    essence = _ALIASES.get(essence, essence)
    if not data:
        found = Found("the file is empty")
    elif packed := next((why for at, why in _PACKED_FILES.items() if data.startswith(at)), None):
        found = Found(packed)
    elif essence in IMAGE_TYPES:
        found = await _in_child(data, charset=None)
    elif essence == "application/pdf":
        is_pdf = b"%PDF-" in data[:_PDF_HEADER_WINDOW]
        found = Found("" if is_pdf else "the data is not a PDF: it lacks the %PDF- header")
    elif _TEXT_TYPES.fullmatch(essence):
        found = await _text(data, _charset(media_type), is_stored)
    else:
        found = Found(
            f"the media type {quoted(essence)} is not supported: use {', '.join(IMAGE_TYPES)},"
            " application/pdf, or a type of text such as text/plain or application/json"
        )
    if problem := "the file is empty" if found.utf8 == b"" else found.problem:
        raise Refusal(v1.ERROR_REASON_INVALID_ATTACHMENT, problem, field=field)
    return found.image_type or essence, found.utf8


def _charset(media_type: str) -> str:
    """Empty for UTF-8."""
    declared = _CHARSET.search(media_type.lower())
    return declared[1] if declared and declared[1] not in _READ_AS_UTF8 else ""


async def _text(data: bytes, charset: str, is_stored: bool) -> Found:
    # Text is stored as UTF-8, so the charset that it came with must not be applied a second time.
    if charset and is_stored and not (await _text(data, "", is_stored)).problem:
        return Found()
    if charset or len(data) > _TEXT_BYTES_ON_THE_LOOP:
        return await _in_child(data, charset)
    return await on_loop(attachment_bytes.read_text, data, charset)


async def _in_child(data: bytes, charset: str | None) -> Found:
    too_slow = Found(f"the file takes over {CPU_SECONDS} s to decode: save it again, or smaller")
    return Found(
        *await _decoders().ask(data, charset, cpu_seconds=CPU_SECONDS, if_too_expensive=too_slow)
    )


@functools.cache
def _decoders() -> Checkers:
    return Checkers(attachment_bytes.__name__, DECODED_AT_ONCE, DECODED_FOR_EACH_OWNER)
