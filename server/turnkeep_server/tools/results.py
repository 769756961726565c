"""Builds tool results that are safe to store and to show to a model."""

import re
from collections.abc import Iterable
from email.message import Message

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.base.errors import quoted
from turnkeep_server.base.text import mended

RESULT_BYTES = 16 * limits.MIB
ERROR_CHARACTERS = 16_000

_PDF = "application/pdf"
_PDF_HEADER_WINDOW = 1024  # Readers accept this much before the header.
_SIGNATURES = {
    _PDF: rb"%PDF-",
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
}


def returned(text: str, files: Iterable[v1.Attachment] = ()) -> v1.ToolResult:
    """Images and PDFs are attached, and other files follow the text."""
    result = v1.ToolResult(outcome=v1.TOOL_OUTCOME_RETURNED)
    lines = [text] if text else []
    for file in files:
        if not (media_type := shown_as(file)):
            lines.append(as_text(file))
        elif len(result.attachments) == limits.ATTACHMENTS:
            lines.append(f"[Left out: every image or PDF after the first {limits.ATTACHMENTS}]")
            break
        else:
            result.attachments.add(media_type=media_type, name=file.name, data=file.data)
    if sum(map(len, lines)) <= RESULT_BYTES:
        result.content = mended("\n".join(lines))
        if result.ByteSize() <= RESULT_BYTES:
            return result
    return failed(
        f"The tool ran, but its result is over the limit of {RESULT_BYTES // limits.MIB} MiB, "
        "and was discarded."
    )


def shown_as(file: v1.Attachment) -> str | None:
    """The media type of an image or a PDF. Tools often mislabel one, which providers refuse."""
    if file.media_type.lower().startswith(_PDF) and b"%PDF-" in file.data[:_PDF_HEADER_WINDOW]:
        return _PDF
    return next((kind for kind, start in _SIGNATURES.items() if re.match(start, file.data)), None)


def as_text(file: v1.Attachment) -> str:
    """Any other file's text under its name, or a line that says why no model can be shown it."""
    header = Message()
    header["content-type"] = file.media_type
    charset = header.get_content_charset() or "utf-8"
    what = f"{quoted(file.media_type)} data"
    if not file.media_type.lower().startswith(("text/", "application/")):
        return f"[Left out: {what}, not text, a PDF, or a PNG, JPEG, GIF or WebP]"
    try:
        text = file.data.decode(charset).removeprefix("\ufeff")
    except LookupError:
        return f"[Left out: {what}, whose charset is unknown]"
    except ValueError:
        text = None
    if text is None or "\0" in text:
        return f"[Left out: {what}, which is not text in {quoted(charset)}]"
    return f"{file.name}:\n{text}" if file.name else text


def failed(text: str) -> v1.ToolResult:
    return _error(v1.TOOL_OUTCOME_RETURNED, text)


def not_run(why: str) -> v1.ToolResult:
    return _error(v1.TOOL_OUTCOME_NOT_RUN, f"The call did not run: {why}.")


def unknown(why: str) -> v1.ToolResult:
    text = (
        f"The outcome of this call is unknown: {why}. It may or may not have taken effect, "
        "so check before you repeat it."
    )
    return _error(v1.TOOL_OUTCOME_UNKNOWN, text)


def timed_out(seconds: float) -> v1.ToolResult:
    return unknown(f"it timed out after {seconds:g} s")


def _error(outcome: v1.ToolOutcome.ValueType, text: str) -> v1.ToolResult:
    if len(text) > ERROR_CHARACTERS:
        text = f"{text[:ERROR_CHARACTERS]}… [cut from {len(text):,} characters]"
    return v1.ToolResult(content=mended(text), is_error=True, outcome=outcome)
