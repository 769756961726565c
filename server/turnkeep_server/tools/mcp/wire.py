"""What both MCP transports do to the bytes that a server sends."""

import re

from turnkeep_server.base.limits import MIB

MESSAGE_BYTES = 64 * MIB

_HALF = rb"\\u[dD][89a-fA-F][0-9a-fA-F]{2}"
# An escaped backslash and a whole pair are matched only to be stepped over.
_ESCAPES = rb"\\\\|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(" + _HALF + rb")"


def without_strays(json_lines: bytes) -> bytes:
    """Replaces half a surrogate pair, which JavaScript can write and pydantic refuses."""
    if not re.search(_HALF, json_lines):
        return json_lines
    return re.sub(_ESCAPES, lambda found: rb"\ufffd" if found[1] else found[0], json_lines)
