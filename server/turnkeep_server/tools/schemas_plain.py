"""The quick yes for ordinary schemas and arguments, cheap enough for the event loop.

Everything here answers "surely fine" or "don't know". Every no, and its wording, comes from the
full validator in `schemas_checker`.
"""

import operator
from collections.abc import Callable
from typing import Any

import msgspec

MAX_DEPTH = 128

_CHARACTERS = 32 * 1024
_STEPS = 2000

_DIALECTS = (
    "http://json-schema.org/draft-07/schema#",
    "https://json-schema.org/draft/2020-12/schema",
)
_TYPES: dict[str, tuple[type, ...]] = {
    "object": (dict,),
    "array": (list,),
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "null": (type(None),),
}
_ANNOTATIONS: dict[str, type] = {
    "title": str,
    "description": str,
    "format": str,
    "$comment": str,
    "default": object,
    "examples": list,
    "deprecated": bool,
}
_Comparison = Callable[[Any, Any], bool]
_NUMBER_BOUNDS: dict[str, _Comparison] = {
    "minimum": operator.ge,
    "maximum": operator.le,
    "exclusiveMinimum": operator.gt,
    "exclusiveMaximum": operator.lt,
}
_LENGTH_BOUNDS: dict[str, tuple[type, _Comparison]] = {
    "minLength": (str, operator.ge),
    "maxLength": (str, operator.le),
    "minItems": (list, operator.ge),
    "maxItems": (list, operator.le),
}


class _Unsure(Exception):
    pass


def is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return False
        level = [
            child
            for item in containers
            for child in (item.values() if isinstance(item, dict) else item)
        ]
    return True


def plain_schema(text: str) -> dict[str, Any] | None:
    """The schema, if it is surely valid and uses only the keywords known here."""
    try:
        root = _parse(text)
    except _Unsure:
        return None
    return root if isinstance(root, dict) and _is_plain(root, root) else None


def surely_matches(plain_schema_text: str, json_text: str) -> bool:
    try:
        root = _parse(plain_schema_text)
        return _Match(root).holds(root, _parse(json_text))
    except (_Unsure, RecursionError):
        return False


def _parse(text: str) -> Any:
    if len(text) > _CHARACTERS:
        raise _Unsure
    try:
        value = msgspec.json.decode(text)
    except (msgspec.DecodeError, ValueError, RecursionError):
        raise _Unsure from None
    if text.count("{") + text.count("[") > MAX_DEPTH and is_too_deep(value):
        raise _Unsure
    return value


def _definition(root: dict[str, Any], reference: str) -> Any:
    match reference.split("/"):
        case ["#", "$defs" | "definitions" as section, name] if name.isidentifier():
            definitions = root.get(section)
            return definitions.get(name) if isinstance(definitions, dict) else None
    return None


def _are_distinct_names(names: list[Any]) -> bool:
    return all(isinstance(name, str) for name in names) and len(set(names)) == len(names)


def _is_plain(schema: Any, root: dict[str, Any]) -> bool:
    if not isinstance(schema, dict):
        return isinstance(schema, bool)
    for keyword, rule in schema.items():
        match keyword, rule:
            case "type", str():
                plain = rule in _TYPES
            case "type", [_, *_]:
                plain = _are_distinct_names(rule) and all(name in _TYPES for name in rule)
            case "properties" | "$defs" | "definitions", dict():
                plain = all(_is_plain(part, root) for part in rule.values())
            case "items" | "additionalProperties", _:
                plain = _is_plain(rule, root)
            case "anyOf" | "allOf", [_, *_]:
                plain = all(_is_plain(part, root) for part in rule)
            case "required", list():
                plain = _are_distinct_names(rule)
            case ("enum", list()) | ("const", _):
                plain = True
            case "$ref", str():
                plain = _definition(root, rule) is not None
            case "$schema", _:
                plain = schema is root and rule in _DIALECTS
            case _ if keyword in _NUMBER_BOUNDS:
                plain = type(rule) in _TYPES["number"]
            case _ if keyword in _LENGTH_BOUNDS:
                plain = type(rule) is int and rule >= 0
            case _:
                plain = isinstance(rule, _ANNOTATIONS.get(keyword, ()))
        if not plain:
            return False
    return True


class _Match:
    def __init__(self, root: dict[str, Any]) -> None:
        self._root = root
        self._steps_left = _STEPS

    def holds(self, schema: Any, value: Any) -> bool:
        self._spend(1)
        if isinstance(schema, bool):
            return schema
        self._spend(len(schema) // 4)
        return all(self._keyword_holds(keyword, schema, value) for keyword in schema)

    def _spend(self, steps: int) -> None:
        self._steps_left -= steps
        if self._steps_left < 0:
            raise _Unsure

    def _keyword_holds(self, keyword: str, schema: dict[str, Any], value: Any) -> bool:
        rule, kind = schema[keyword], type(value)
        match keyword:
            case "type":
                names = [rule] if isinstance(rule, str) else rule
                return any(kind in _TYPES[name] for name in names)
            case "properties" if kind is dict:
                return all(self.holds(rule.get(name, True), item) for name, item in value.items())
            case "additionalProperties" if kind is dict:
                named = schema.get("properties", ())
                return all(self.holds(name in named or rule, item) for name, item in value.items())
            case "required" if kind is dict:
                self._spend(len(rule) // 8)
                return all(name in value for name in rule)
            case "items" if kind is list:
                return all(self.holds(rule, item) for item in value)
            case "anyOf":
                return any(self.holds(part, value) for part in rule)
            case "allOf":
                return all(self.holds(part, value) for part in rule)
            case "$ref":
                self._spend(len(rule) // 64)
                return self.holds(_definition(self._root, rule), value)
            case "enum" | "const":
                choices = rule if keyword == "enum" else [rule]
                self._spend(len(choices) // 8)
                # Python finds `[1]` equal to `[True]`, and JSON does not.
                is_scalar = kind not in (dict, list)
                return is_scalar and any(type(one) is kind and one == value for one in choices)
            case _ if keyword in _NUMBER_BOUNDS:
                return kind not in _TYPES["number"] or _NUMBER_BOUNDS[keyword](value, rule)
            case _ if keyword in _LENGTH_BOUNDS:
                measured, within = _LENGTH_BOUNDS[keyword]
                return kind is not measured or within(len(value), rule)
        return True
