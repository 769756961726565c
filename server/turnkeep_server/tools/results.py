"""Builds tool results that are safe to store and to show to a model."""

import re
from collections.abc import Iterable

from turnkeep import v1
from turnkeep_server.core import limits
from turnkeep_server.core.errors import quoted
from turnkeep_server.core.text import mended

RESULT_BYTES = 16 * limits.MIB
ERROR_CHARACTERS = 16_000

_IMAGE_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
}


def returned(text: str, files: Iterable[v1.Attachment] = ()) -> v1.ToolResult:
    """A file that no model can be shown is replaced by a line that says so."""
    result = v1.ToolResult(outcome=v1.TOOL_OUTCOME_RETURNED)
    lines = [text] if text else []
    for file in files:
        if not (media_type := _image_type(file.data)):
            lines.append(
                f"[Left out: {quoted(file.media_type)} data, not a PNG, JPEG, GIF or WebP]"
            )
        elif len(result.attachments) == limits.ATTACHMENTS:
            lines.append(f"[Left out: every image after the first {limits.ATTACHMENTS}]")
            break
        else:
            result.attachments.add(media_type=media_type, name=file.name, data=file.data)
    if len(text) <= RESULT_BYTES:
        result.content = mended("\n".join(lines))
        if result.ByteSize() <= RESULT_BYTES:
            return result
    return failed(
        f"The tool ran, but its result is over the limit of {RESULT_BYTES // limits.MIB} MiB, "
        "and was discarded."
    )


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


def _image_type(data: bytes) -> str | None:
    # Tools often label by a file's extension, and providers refuse a wrong label.
    return next((kind for kind, start in _IMAGE_SIGNATURES.items() if re.match(start, data)), None)
