"""`auto_approve`: the approvals that the operator has given beforehand."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from turnkeep import v1
from turnkeep_server.backends.approvals.shell_words import simple_commands
from turnkeep_server.base.errors import quoted
from turnkeep_server.base.limits import AUTO_APPROVED_CHARACTERS

_WRITE = "write:"
# The shell may turn a word with one of these into other words.
_MAY_EXPAND = re.compile(r"[*?\[{^]|(^|[=:])~|^=")
_CLIMBS = re.compile(r"(?<!\.)\.\.(/|$)")


class AutoApprove:
    """An entry is `write:GLOB`, a command if it has a space, and otherwise an approval's name."""

    def __init__(self, entries: Sequence[str]) -> None:
        """Raises `ValueError` for a command that nothing could match."""
        self._names: list[str] = []
        self._paths: list[str] = []
        self._commands: list[list[str]] = []
        for entry in entries:
            if entry.startswith(_WRITE):
                self._paths.append(entry.removeprefix(_WRITE).strip().removeprefix("./"))
            elif " " in entry:
                self._commands.append(_pattern(entry))
            else:
                self._names.append(entry)

    def allows_name(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self._names)

    def allows(self, action: v1.Action) -> bool:
        """The action's paths must have had their links resolved."""
        if action.files:
            paths = [path for each in action.files for path in (each.path, each.new_path) if path]
            return all(map(self._may_write, paths))
        if action.directory.startswith("/") or len(action.command) > AUTO_APPROVED_CHARACTERS:
            return False
        commands = simple_commands(action.command) or []
        return bool(commands) and all(
            any(_matches(words, pattern) for pattern in self._commands) for words in commands
        )

    def _may_write(self, path: str) -> bool:
        # Whoever writes git's settings or hooks chooses what an allowed git command runs.
        if path.startswith("/") or ".git" in path.lower().split("/"):
            return False
        return any(fnmatchcase(path, pattern) for pattern in self._paths)


def _pattern(entry: str) -> list[str]:
    # `git diff*` is meant for that command with any arguments, and not for `git difftool`.
    commands = simple_commands(re.sub(r"(?<=[^\W_])\*$", " *", entry.strip()))
    if not commands or len(commands) > 1:
        raise ValueError(f'{quoted(entry)} must be one plain command, such as "git diff*"')
    return commands[0]


def _matches(words: list[str], pattern: list[str]) -> bool:
    if pattern[-1] == "*":
        pattern = pattern[:-1]
        words = words[: len(pattern)]
    return len(words) == len(pattern) and all(map(_matches_word, words, pattern))


def _matches_word(word: str, pattern: str) -> bool:
    is_plain = not (_MAY_EXPAND.search(word) or _CLIMBS.search(word))
    # A wildcard stands for no option and no assignment, which could change what the command is.
    is_same_sort = _sort(word) == _sort(pattern)
    return word == pattern or (is_plain and is_same_sort and fnmatchcase(word, pattern))


def _sort(word: str) -> tuple[bool, bool]:
    return word.startswith("-"), "=" in word
