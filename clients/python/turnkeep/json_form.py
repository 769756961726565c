"""Writes what a tool returned as JSON, alike in the clients and on the server."""

import dataclasses
import enum
import inspect
import json
import math
from collections import deque
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

DEEPEST = 200
ITERATOR_ITEMS = 100_000  # An iterator may never end.
_INTEGER_BITS = 14_000  # Python writes no integer of more than 4,300 digits.


def json_text(value: object) -> str:
    """The tool has run, so a part with no JSON form goes as text or a marker, and the rest is kept.

    Lone surrogates are left in, for the caller to mend.
    """
    if inspect.isasyncgen(value):
        raise TypeError("a tool must return its result, not yield it")
    return json.dumps(_plain(value, ()), ensure_ascii=False, separators=(",", ":"))


def _plain(value: Any, enclosing: tuple[int, ...]) -> object:
    """`enclosing` has the ids of the values that this one is within."""
    if value is None or type(value) in (str, bool):
        return value
    if type(value) is int:
        return value if value.bit_length() < _INTEGER_BITS else "<an integer too long to write>"
    if type(value) is float:
        return value if math.isfinite(value) else json.dumps(value)
    if id(value) in enclosing:
        return "<circular reference>"
    if len(enclosing) >= DEEPEST:
        return "<nested too deeply>"
    within = (*enclosing, id(value))
    try:
        if isinstance(value, Mapping):
            return {_key(key, within): _plain(each, within) for key, each in value.items()}
        if isinstance(value, list | tuple | set | frozenset | deque):
            return [_plain(each, within) for each in value]
        return _plain(_simpler(value), within)
    except Exception:
        if not enclosing and isinstance(value, Iterator):  # A generator's body is the tool itself.
            raise
        return _marker(value)


def _key(key: object, within: tuple[int, ...]) -> str:
    plain = _plain(key, within)
    return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)


def _simpler(value: Any) -> object:
    """A value that says the same, one step nearer to JSON."""
    import pydantic_core

    if isinstance(value, Iterator):
        items = list(islice(value, ITERATOR_ITEMS + 1))
        if len(items) > ITERATOR_ITEMS:
            items[-1] = "<more items were left out>"
        return items
    if isinstance(value, enum.Enum):
        return value.value
    serializer = getattr(type(value), "__pydantic_serializer__", None)
    if dataclasses.is_dataclass(value) and serializer is None:
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(type(value), "tolist"):  # NumPy's arrays and scalars, and their like.
        return value.tolist()
    try:
        return pydantic_core.to_jsonable_python(value)
    except ValueError:
        if serializer is not None:
            return serializer.to_python(value, by_alias=True)
    if isinstance(value, bytes | bytearray):
        return f"<{len(value):,} bytes that are not text>"
    text = str(value)
    return _marker(value) if text == object.__repr__(value) else text


def _marker(value: object) -> str:
    return f"<{type(value).__name__}>"
