"""Turns parsed TOML into the schema's types, with errors that name the key and hide its value."""

import difflib
import json
import re
from collections.abc import Iterator
from types import UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

import msgspec

from turnkeep_server.config.sections import Seconds

T = TypeVar("T")

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400}
_LONGEST_SECONDS = 100 * 366 * 86_400
_TOML_WORDS = {
    "`str`": "text in quotes",
    "`str | null`": "text in quotes",
    "`int`": "a whole number",
    "`int | null`": "a whole number",
    "`float`": "a number",
    "`float | null`": "a number",
    "`bool`": "true or false",
    "`object`": "a table",
    "`object | null`": "a table",
    "`array`": "a list",
    "Expected": "expected",
}


class BadValue(Exception):
    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"{key}: {problem}")
        self.key = key
        self.problem = problem


def decode(table: dict[str, Any], schema: type[T], *, from_text: bool = False) -> T:
    """With `from_text`, as for a variable, "10" is a number and "true" a boolean."""
    decoded: T = _decode(table, schema, "", strict=not from_text)
    return decoded


def _decode(value: object, kind: Any, key: str, *, strict: bool) -> Any:
    # msgspec's own errors leave out a dict's keys, so the innermost values are checked first.
    for inner_value, inner_kind, inner_key in _children(value, kind, key):
        _decode(inner_value, inner_kind, inner_key, strict=strict)
    try:
        return msgspec.convert(value, kind, strict=strict, dec_hook=_custom)
    except msgspec.ValidationError as error:
        raise BadValue(key, _explain(error, kind)) from None


def _children(value: object, kind: Any, key: str) -> Iterator[tuple[object, Any, str]]:
    for option in _options(kind):
        if isinstance(value, dict) and _is_section(option):
            fields = _fields(option)
            for name, inner in value.items():
                if name not in fields:
                    raise BadValue(_join(key, name), f"unknown key; {_suggest(name, option)}")
                if name.endswith("_env"):
                    _check_variable_names(inner, _join(key, name))
                yield inner, fields[name], _join(key, name)
        elif isinstance(value, dict) and get_origin(option) is dict:
            for name, inner in value.items():
                yield inner, get_args(option)[1], _join(key, name)
        elif isinstance(value, list) and _is_sequence(option):
            for index, inner in enumerate(value):
                yield inner, get_args(option)[0], f"{key}[{index}]"


def _options(kind: Any) -> list[Any]:
    if get_origin(kind) is Annotated:
        return _options(get_args(kind)[0])
    if get_origin(kind) in (Union, UnionType):
        return [option for member in get_args(kind) for option in _options(member)]
    return [kind]


def _is_section(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, msgspec.Struct)


def _is_sequence(kind: Any) -> bool:
    return get_origin(kind) in (list, set, frozenset) or get_args(kind)[1:] == (...,)


def _fields(section: type[msgspec.Struct]) -> dict[str, Any]:
    return {field.encode_name: field.type for field in msgspec.structs.fields(section)}


def _join(key: str, name: str) -> str:
    shown = name if re.fullmatch(r"[A-Za-z0-9_-]{1,80}", name) else json.dumps(name[:80])
    return f"{key}.{shown}" if key else shown


def _suggest(name: str, section: type[msgspec.Struct]) -> str:
    fields = _fields(section)
    for field, kind in fields.items():
        if _is_section(kind) and name in _fields(kind):
            return f"it belongs under [{field}]"
    if f"{name}_env" in fields:
        return f"secrets are named, never written: put it in a variable, and set {name}_env"
    nearest = difflib.get_close_matches(name.lower(), fields, n=1, cutoff=0)
    return f"the nearest known one is {nearest[0]}" if nearest else "this section takes none"


def _check_variable_names(value: object, key: str) -> None:
    """Catches a secret pasted where its variable's name belongs, before a message can quote it."""
    if isinstance(value, dict):
        value = list(value.values())
    for name in value if isinstance(value, list) else [value]:
        if isinstance(name, str) and not _is_variable_name(name):
            raise BadValue(key, "must be the name of an environment variable, with no $ or value")


def _is_variable_name(text: str) -> bool:
    # Many keys are legal names, but no one names a variable with a long run of letters and digits.
    is_key = any(len(word) >= 24 and not word.isalpha() for word in text.split("_"))
    return not is_key and bool(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", text))


def _explain(error: msgspec.ValidationError, kind: Any) -> str:
    choices = [each for o in _options(kind) if get_origin(o) is Literal for each in get_args(o)]
    if choices:  # msgspec would quote the value.
        return f"must be one of {', '.join(map(str, choices))}"
    problem = str(error)
    for theirs, ours in _TOML_WORDS.items():
        problem = problem.replace(theirs, ours)
    return problem


def _custom(kind: type, value: object) -> object:
    if kind is not Seconds:
        raise NotImplementedError(kind)
    if isinstance(value, str) and (
        found := re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) *(ms|s|m|h|d)?", value.strip())
    ):
        value = float(found[1]) * _UNITS[found[2] or "s"]
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError('expected a length of time, such as "500ms", "90s", "5m", "2h" or "30d"')
    if not 0 <= value <= _LONGEST_SECONDS:
        raise ValueError("expected a length of time from 0 to 100 years")
    return Seconds(value)
