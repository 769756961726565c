"""Finds the replies that end as an answer would, and are none."""

import re
from collections import deque
from collections.abc import Collection

from turnkeep_server.base import limits
from turnkeep_server.models.wire.arguments import is_json
from turnkeep_server.models.wire.failures import malformed

_THOUGHT = re.compile(r"\s*<(think|thinking)>.*?</\1>", re.DOTALL)
_INVISIBLE = re.compile("[\\s\u200b-\u200d\u2060\ufeff]*")
# How the common chat templates write a call. It shows when a server fails to parse one.
_OPENING = re.compile(
    r"<(?:tool_call|function_call|tool_use|TOOLCALL)>|<(?:function|invoke|tool_call)(?: name)?="
    r"|\[TOOL_CALLS\]|<\|python_tag\|>|<\|tool_call_begin\|>|<\uff5ctool\u2581call\u2581begin\uff5c>"
)
_CLOSING = re.compile(
    r"</(?:[\w-]+:)?(?:tool_calls?|function(?:_calls?)?|tool_use|invoke|TOOLCALL)>"
    r"|<[|\uff5c](?:tool[\w\u2581]*end|eo[mt]_id|im_end)[|\uff5c]>"
)
_NAME_FIELD = re.compile(r"""["'](?:name|tool|function)["']\s*:\s*["']([^"']+)""")
_LEADING_NAME = re.compile(r"""\s*(?:<name>|function<[^>]*>|functions\.)?["']?([\w.-]+)""")
_FENCE = re.compile(r"^ {0,3}(`{3,}+|~{3,}+)[^`\n]*+$", re.MULTILINE)


def check_answer(text: str, tools: Collection[str], *, may_be_silent: bool) -> None:
    """Raises if a reply with no calls is no answer, so that the model is asked again."""
    if _is_blank(text) and not may_be_silent:
        raise malformed("sent an empty reply")
    if ends_in_a_written_call(text, tools):
        raise malformed("wrote a tool call as text")


def after_thought(text: str) -> str:
    """The text without its leading think block."""
    thought = _THOUGHT.match(text)
    return text[thought.end() :] if thought else text


def _is_blank(text: str) -> bool:
    return bool(_INVISIBLE.fullmatch(after_thought(text)))


def ends_in_a_written_call(text: str, tools: Collection[str]) -> bool:
    """Whether it ends in the markup of calls, one to these tools, and outside a code fence."""
    text = text.rstrip()
    if not tools or not text.endswith((">", "}", "]")):
        return False
    end = len(text)
    for opening in reversed(deque(_OPENING.finditer(text), limits.CALLS_PER_REPLY)):
        names = _names_in_call(text[opening.end() : end].rstrip())
        if names is None:
            return False
        end = opening.start()
        if any(name in tools for name in names):
            return not _is_in_a_fence(text[:end])
    return False


def _names_in_call(markup: str) -> list[str] | None:
    """None unless what follows an opening tag is a call and nothing else."""
    call, *after = _CLOSING.split(markup)
    if "".join(after).strip():
        return None
    # A server may swallow the closing tag. Whole arguments must then be what the text ends in.
    if not after and not call.endswith("</parameter>"):
        arguments = re.search(r"\{|\[\s*\{", call)
        if not arguments or not is_json(call[arguments.start() :]):
            return None
    leading = _LEADING_NAME.match(call)
    return [leading[1]] if leading else _NAME_FIELD.findall(call)


def _is_in_a_fence(before: str) -> bool:
    fence = ""
    for mark in _FENCE.findall(before):
        if not fence:
            fence = mark
        elif mark.startswith(fence):
            fence = ""
    return bool(fence)
