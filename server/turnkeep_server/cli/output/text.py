"""Shows other people's text, which must neither drive a terminal nor pass for a line of ours."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from typing import TextIO

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from rich.cells import cell_len

# Control characters but tab and newline, line separators, and what reorders text for display.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_BRIEF_CHARACTERS = 300
_NARROWEST = 20


def harmless(text: str) -> str:
    """Text that cannot drive a terminal. A pipe gets the same, since it may lead to one."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r", ""))


def harmless_json(text: str) -> str:
    """The same JSON value, with what could drive a terminal as escapes."""
    return _CONTROLS.sub(lambda found: json.dumps(found[0])[1:-1], text.replace("\r", ""))


def one_line(text: str) -> str:
    """Also shows what is invisible."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def brief(text: str, limit: int = _BRIEF_CHARACTERS) -> str:
    return one_line(text[:limit]) + ("…" if len(text) > limit else "")


def fields_of(message: Message) -> dict[str, object]:
    return MessageToDict(
        message, preserving_proto_field_name=True, always_print_fields_with_no_presence=True
    )


def json_line(value: Message | dict[str, object]) -> str:
    """Only printable ASCII, whatever it holds."""
    return json.dumps(fields_of(value) if isinstance(value, Message) else value) + "\n"


def print_json(values: Iterable[Message | dict[str, object]]) -> None:
    for value in values:
        print(json_line(value), end="", flush=True)


class Page:
    """Lays out lines of ours, and quoted text, every line of which starts with a bar.

    It wraps lines itself: one that the terminal wrapped could start with anything.
    """

    def __init__(self, stream: TextIO, *, dim: bool = False) -> None:
        self._stream = stream
        self._dim = dim
        self._column: int | None = None  # None at the start of a line.

    def line(self, text: str = "", indent: str = "") -> None:
        self.end_line()
        self._column = 0
        self._emit(self._flowed(one_line(text), f"{indent}| "))
        self.end_line()

    def quote(self, text: str, indent: str = "") -> None:
        """Goes on where the last quote left off, until `end_line`."""
        pieces = []
        for piece in re.findall(r"[^\n]+|\n", harmless(text).replace("\t", "    ")):
            if self._column is None:
                pieces.append(f"{indent}| ")
                self._column = len(indent) + 2
            if piece == "\n":
                pieces.append(piece)
                self._column = None
            else:
                pieces.append(self._flowed(piece, f"{indent}| "))
        self._emit("".join(pieces))

    def end_line(self) -> None:
        if self._column is not None:
            self._column = None
            self._emit("\n")

    def table(self, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        cells = [[one_line(cell) or "-" for cell in row] for row in (headings, *rows) if row]
        widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
        for row in cells:
            padded = (c + " " * (w - cell_len(c)) for c, w in zip(row, widths, strict=True))
            self.line("  ".join(padded).rstrip(), "  ")

    def _flowed(self, text: str, margin: str) -> str:
        width = os.get_terminal_size(self._stream.fileno()).columns if self._stream.isatty() else 0
        if not width:
            return text
        width = max(width, len(margin) + _NARROWEST)
        column, pieces = self._column or 0, []
        for word in re.findall(r"[^ ]+| ", text):
            for piece in [word] if _cells(word) <= width - len(margin) else word:
                if column + _cells(piece) > width:
                    pieces.append(f"\n{margin}")
                    column = len(margin)
                pieces.append(piece)
                column += _cells(piece)
        self._column = column
        return "".join(pieces)

    def _emit(self, text: str) -> None:
        self._stream.write(f"\x1b[2m{text}\x1b[0m" if self._dim else text)
        self._stream.flush()


def _cells(word: str) -> int:
    """Terminals disagree on widths, so this is the most that any would give."""
    return len(word) if word.isascii() else sum(1 if each < "\u0300" else 2 for each in word)
