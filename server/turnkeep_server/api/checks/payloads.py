"""Reads tool results as loosely written workers send them."""

import msgspec

from turnkeep import v1
from turnkeep_server.base.errors import invalid

_ID_KEYS = ("tool_call_id", "tool_use_id", "toolUseId")
_CONTENT_KEYS = ("content", "output")
_ERROR_KEYS = ("is_error", "isError")


def parse_payload(payload_json: str, field: str) -> v1.ToolResult:
    # Values stay raw, so that content which is not a string keeps its numbers and its order.
    try:
        payload = msgspec.json.decode(payload_json, type=dict[str, msgspec.Raw])
    except (msgspec.DecodeError, RecursionError) as error:
        raise invalid(field, f"must be a JSON object: {error}") from None

    def first(keys: tuple[str, ...]) -> bytes:
        # Serialisers write null for a field that was never set.
        values = (bytes(payload[key]) for key in keys if key in payload)
        return next((value for value in values if value != b"null"), b"")

    call_id, content, is_error = first(_ID_KEYS), first(_CONTENT_KEYS), first(_ERROR_KEYS)
    if not call_id.startswith(b'"') or call_id == b'""':
        raise invalid(field, f"needs the call's id, as a string, under {' or '.join(_ID_KEYS)}")
    if is_error not in (b"", b"true", b"false"):
        raise invalid(field, f"{' and '.join(_ERROR_KEYS)} must be true or false")
    return v1.ToolResult(
        tool_call_id=msgspec.json.decode(call_id),
        content=msgspec.json.decode(content) if content.startswith(b'"') else content.decode(),
        is_error=is_error == b"true",
    )
