"""Each CLI's request as an `Action`, with its paths as the CLI gave them.

A request that asks for more than an action can say gets none, so that the approver is shown its
arguments, and no command or path in `auto_approve` matches it.
"""

import re
from collections.abc import Mapping
from typing import Any

from turnkeep import v1
from turnkeep_server.backends.approvals.shell_words import unwrapped
from turnkeep_server.core.rules import actions

Arguments = Mapping[str, Any]

_OF_A_COMMAND = {"command", "cwd", "description", "timeout", "run_in_background"}
_OF_A_CODEX_COMMAND = {
    *("kind", "command", "cwd", "reason", "commandActions"),
    *("proposedExecpolicyAmendment", "availableDecisions"),
}
# A `]` in the folder or the description would leave it open where the folder ends.
_GEMINIS_FOLDER = re.compile(
    r"\[current working directory .*|\[in ([^\]]*)\]( \([^\]]*\))?( \[background\])?", re.DOTALL
)


def of_claude_code(name: str, arguments: Arguments) -> v1.Action | None:
    match name, arguments:
        case "Bash", {"command": str(command)} if arguments.keys() <= _OF_A_COMMAND:
            return v1.Action(command=command)
        case "Read", {"file_path": str(path)}:
            return v1.Action(files=[actions.reading(path)])
        case "Write", {"file_path": str(path), "content": str(content)}:
            return v1.Action(files=[actions.writing(path, content)])
        case "Edit", {"file_path": str(path), "old_string": str(old), "new_string": str(new)}:
            everywhere = bool(arguments.get("replace_all"))
            return v1.Action(files=[actions.editing(path, old, new, everywhere=everywhere)])
    return None


def of_codex(name: str, arguments: Arguments) -> v1.Action | None:
    match name, arguments:
        case "commandExecution", {"command": str(command), "cwd": str(folder)} if (
            arguments.keys() <= _OF_A_CODEX_COMMAND and arguments.get("kind") in (None, "command")
        ):
            return v1.Action(command=unwrapped(command), directory=folder)
        case "fileChange", {"changes": list(changes)} if arguments.keys() <= {"changes", "reason"}:
            return _of_files([_codex_change(each) for each in changes])
    return None


def of_acp(kind: str, arguments: Arguments) -> v1.Action | None:
    """A title is only a description, so it is never taken for the command."""
    match kind, arguments:
        case _, {"allowAlways": True}:
            return None
        case "execute", {"rawInput": {"command": str(command)} as given} if (
            given.keys() <= _OF_A_COMMAND
        ):
            return v1.Action(command=command, directory=str(given.get("cwd") or ""))
        case "edit", {"content": list(parts)}:
            return _of_files([_acp_change(each) for each in parts if each.get("type") == "diff"])
    return None


def of_gemini(kind: str, arguments: Arguments) -> v1.Action | None:
    """Its shell tool sends no input. The title is the command, and a note names the folder."""
    match kind, arguments:
        case "execute", {"title": str(command), "content": [{"content": {"text": str(note)}}]} if (
            "allowAlways" not in arguments and (found := _GEMINIS_FOLDER.fullmatch(note))
        ):
            return v1.Action(command=command, directory=found[1] or "")
    return of_acp(kind, arguments)


def _of_files(files: list[v1.FileAction | None]) -> v1.Action | None:
    known = [each for each in files if each is not None]
    return v1.Action(files=known) if known and len(known) == len(files) else None


def _codex_change(change: object) -> v1.FileAction | None:
    match change:
        case {"path": str(path), "kind": {"type": "add"}, "diff": str(content)}:
            return actions.writing(path, content)
        case {"path": str(path), "kind": {"type": "delete"}, "diff": str(content)}:
            return actions.deleting(path, content)
        case {"path": str(path), "kind": {"type": "update"} as kind, "diff": str(diff)}:
            moved = str(kind.get("move_path") or "")
            diff = diff.removesuffix(f"\n\nMoved to: {moved}")
            edit = v1.FILE_OPERATION_EDIT
            return v1.FileAction(path=path, operation=edit, diff=diff, new_path=moved)
    return None


def _acp_change(change: object) -> v1.FileAction | None:
    match change:
        case {"path": str(path), "oldText": str(old), "newText": str(new)} if old:
            return actions.editing(path, old, new)
        case {"path": str(path), "newText": str(new)}:
            return actions.writing(path, new)
    return None
