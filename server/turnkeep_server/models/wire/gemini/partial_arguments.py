"""Turns Vertex's streamed arguments, each a JSON path and a value, into JSON text."""

import io
import re
from typing import Any

import msgspec
from msgspec import Raw, Struct

_STEP = re.compile(r"""\.([^.\[]+)|\[(\d{1,9})\]|\['((?:[^'\\]|\\.)*)'\]|\["((?:[^"\\]|\\.)*)"\]""")

Path = list[str | int]


class PartialArgument(Struct, gc=False, rename="camel"):
    json_path: str = ""
    string_value: str | None = None
    number_value: Raw = Raw()
    bool_value: bool | None = None
    null_value: Raw = Raw()
    will_continue: bool | None = None


class PartialArguments:
    """The text that `add` returns is right if paths come in order. `whole` is right regardless."""

    def __init__(self) -> None:
        self._root: dict[str, Any] = {}
        self._last: Path = []
        self._has_open_quote = False
        self.is_in_a_string = False

    def add(self, piece: PartialArgument) -> str:
        """Returns the text that follows what was returned before, after the opening brace."""
        path = _parsed(piece.json_path)
        if piece.string_value is None:
            self.is_in_a_string = False
            if not (piece.number_value or piece.null_value or piece.bool_value is not None):
                return ""
            value = bytes(piece.number_value) or msgspec.json.encode(piece.bool_value)
            self._place(path, Raw(value))
            return self._move_to(path) + value.decode()
        self._place(path, io.StringIO()).write(piece.string_value)
        opening = "" if path == self._last else self._move_to(path) + '"'
        self._has_open_quote, self.is_in_a_string = True, bool(piece.will_continue)
        return opening + _json(piece.string_value)[1:-1]

    def whole(self) -> str:
        return msgspec.json.encode(self._root, enc_hook=io.StringIO.getvalue).decode()

    def _place(self, path: Path, leaf: Any) -> Any:
        """Returns what is at the path, which is `leaf` unless a string was begun there."""
        node: Any = self._root
        for step, following in zip(path, [*path[1:], None], strict=True):
            new = leaf if following is None else [] if isinstance(following, int) else {}
            if isinstance(node, dict) and isinstance(step, str):
                found = node.setdefault(step, new)
            elif isinstance(node, list) and isinstance(step, int) and step <= len(node):
                if step == len(node):
                    node.append(new)
                found = node[step]
            else:
                raise ValueError("an argument's path does not fit those before it")
            if found is not new and (type(found) is not type(new) or isinstance(new, Raw)):
                raise ValueError("an argument was given two values")
            node = found
        return node

    def _move_to(self, path: Path) -> str:
        """Closes what the last path opened and this one leaves, and opens the rest of this one."""
        last, self._last = self._last, path
        shared = next((i for i, (a, b) in enumerate(zip(last, path, strict=False)) if a != b), 0)
        text = ['"'] if self._has_open_quote else []
        self._has_open_quote = False
        text += ("]" if isinstance(step, int) else "}" for step in reversed(last[shared + 1 :]))
        text += "," if last else ""
        for depth, step in enumerate(path[shared:]):
            if depth:
                text.append("[" if isinstance(step, int) else "{")
            if isinstance(step, str):
                text.append(f"{_json(step)}:")
        return "".join(text)


def _parsed(json_path: str) -> Path:
    path: Path = []
    at = 1
    while step := _STEP.match(json_path, at):
        plain, index, single, double = step.groups()
        if plain or index:
            path.append(plain or int(index))
        else:
            quoted = double or re.sub(r'(?<!\\)"', r'\\"', single or "").replace("\\'", "'")
            path.append(msgspec.json.decode(f'"{quoted}"'))
        at = step.end()
    if not path or not json_path.startswith("$") or at != len(json_path):
        raise ValueError("an argument's path is not a JSON path")
    return path


def _json(text: str) -> str:
    return msgspec.json.encode(text).decode()
