"""What a call that waits for approval would do, in the one shape that approvers are shown."""

import difflib
import re
from pathlib import PurePosixPath

import msgspec

from turnkeep import v1
from turnkeep_server.core.log import tool_names

_CONTEXT_LINES = 3
_MOST_COMPARISONS = 100_000  # Matching lines up takes quadratic time.


def of_built_in(call: v1.ToolCall) -> v1.Action | None:
    """Its path needs no resolving, since the tools that write refuse one that has a link."""
    try:
        arguments = msgspec.json.decode(call.arguments_json)
    except msgspec.DecodeError:  # They are in a blob, or hold half a surrogate pair.
        return None
    path = PurePosixPath(str(arguments.get("path", "")))
    match call.name, arguments:
        case tool_names.SHELL, {"command": str(command)}:
            return v1.Action(command=command)
        case _ if ".." in path.parts:
            return None
        case tool_names.READ_FILE, _:
            return v1.Action(files=[reading(str(path))])
        case tool_names.WRITE_FILE, {"content": str(content)}:
            return v1.Action(files=[writing(str(path), content)])
        case tool_names.EDIT_FILE, {"old_text": str(old), "new_text": str(new)}:
            everywhere = bool(arguments.get("replace_all"))
            return v1.Action(files=[editing(str(path), old, new, everywhere=everywhere)])
    return None


def reading(path: str) -> v1.FileAction:
    return v1.FileAction(path=path, operation=v1.FILE_OPERATION_READ)


def writing(path: str, content: str) -> v1.FileAction:
    return v1.FileAction(path=path, operation=v1.FILE_OPERATION_WRITE, diff=_diff("", content))


def deleting(path: str, content: str) -> v1.FileAction:
    return v1.FileAction(path=path, operation=v1.FILE_OPERATION_DELETE, diff=_diff(content, ""))


def editing(path: str, old: str, new: str, *, everywhere: bool = False) -> v1.FileAction:
    heading = "@@ wherever this occurs\n" if everywhere else ""
    return v1.FileAction(
        path=path, operation=v1.FILE_OPERATION_EDIT, diff=heading + _diff(old, new)
    )


def _diff(old_text: str, new_text: str) -> str:
    old, new = (re.findall(r".*\n|.+", text) for text in (old_text, new_text))
    start = max(_shared(old, new) - _CONTEXT_LINES, 0)
    old, new = old[start:], new[start:]
    end = max(_shared(old[::-1], new[::-1]) - _CONTEXT_LINES, 0)
    old, new = old[: len(old) - end], new[: len(new) - end]
    if len(old) * len(new) > _MOST_COMPARISONS:
        lines = [f"-{line}" for line in old] + [f"+{line}" for line in new]
    else:
        # The headings go: only a part of the file may be known, so their numbers would be wrong.
        found = list(difflib.unified_diff(old, new, n=_CONTEXT_LINES))[3:]
        lines = ["@@" if line.startswith("@@") else line for line in found]
    return "".join(line.removesuffix("\n") + "\n" for line in lines)


def _shared(one: list[str], other: list[str]) -> int:
    """How many lines both start with."""
    pairs = enumerate(zip(one, other, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(one), len(other)))
