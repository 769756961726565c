"""Finds the replies that end as an answer would, and are none."""

import re
from collections.abc import Collection

from turnkeep_server.models.wire.arguments import is_json

_INVISIBLE = re.compile("[\\s\u200b-\u200d\u2060\ufeff]*")
# How the common chat templates write a call. It shows when a server fails to parse one.
_OPENING = re.compile(
    r"<(?:tool_call|function_call|tool_use)>|<function=|<invoke name=|\[TOOL_CALLS\]"
    r"|<\|python_tag\|>|<\|tool_call_begin\|>|<\uff5ctool\u2581call\u2581begin\uff5c>"
)
_CLOSING = re.compile(
    r"</(?:[\w-]+:)?(?:tool_calls?|function(?:_calls?)?|tool_use|invoke)>"
    r"|<[|\uff5c](?:tool[\w\u2581]*end|eo[mt]_id)[|\uff5c]>"
)
_NAME_FIELD = re.compile(r"""["'](?:name|tool|function)["']\s*:\s*["']([^"']+)""")
_LEADING_NAME = re.compile(r"""\s*(?:<name>|function<[^>]*>|functions\.)?["']?([\w.-]+)""")
_FENCE = re.compile(r"^ {0,3}(`{3,}+|~{3,}+)[^`\n]*+$", re.MULTILINE)


def is_blank(text: str) -> bool:
    """Whether there is nothing to read, once a leading think block is skipped."""
    if text.lstrip().startswith("<think>"):
        _, end, after = text.partition("</think>")
        text = after if end else text
    return bool(_INVISIBLE.fullmatch(text))


def ends_in_a_written_call(text: str, tools: Collection[str]) -> bool:
    """Whether the text ends in the markup of a call to one of these tools, outside a code fence."""
    text = text.rstrip()
    if not tools or not text.endswith((">", "}", "]")):
        return False
    opening = max(_OPENING.finditer(text), key=re.Match.start, default=None)
    if opening is None or _is_in_a_fence(text[: opening.start()]):
        return False
    call, *after = _CLOSING.split(text[opening.end() :])
    if "".join(after).strip():
        return False
    # A server may swallow the closing tag. Whole arguments must then be what the text ends in.
    if not after and not call.endswith("</parameter>"):
        arguments = re.search(r"\{|\[\s*\{", call)
        if not arguments or not is_json(call[arguments.start() :]):
            return False
    leading = _LEADING_NAME.match(call)
    names = [leading[1]] if leading else _NAME_FIELD.findall(call)
    return any(name in tools for name in names)


def _is_in_a_fence(before: str) -> bool:
    fence = ""
    for mark in _FENCE.findall(before):
        if not fence:
            fence = mark
        elif mark.startswith(fence):
            fence = ""
    return bool(fence)
