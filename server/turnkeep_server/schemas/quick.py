"""The quick yes, from `jsonschema-rs`, for schemas that it reads just as `full` does.

Its answer is "surely fine" or "don't know". It cannot be interrupted, so it is asked only when the
work is known to be small.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec

from turnkeep_server.schemas.limits import MAX_DEPTH, levels


@dataclass(frozen=True, slots=True)
class Effort:
    characters: int  # Of the schema, and of the JSON.
    values: int  # The same.
    steps: int  # The rules that may apply to a value, times the values.


ON_THE_LOOP = Effort(characters=32 * 1024, values=2000, steps=50_000)
IN_A_CHILD = Effort(characters=32 * 2**20, values=2**22, steps=10_000_000)

_DRAFT_7 = "http://json-schema.org/draft-07/schema#"
_DIALECTS = (_DRAFT_7, "https://json-schema.org/draft/2020-12/schema")
# Keywords that the two validators read differently, or whose cost `_rules` does not count.
_LEFT_TO_FULL = frozenset(
    """
    pattern patternProperties multipleOf uniqueItems contains if then else additionalItems
    prefixItems dependencies dependentRequired dependentSchemas unevaluatedItems
    unevaluatedProperties contentEncoding contentMediaType contentSchema
    """.split()  # noqa: SIM905
)
_BOUNDS = frozenset({"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"})
_ROOT_CONSTRAINTS = frozenset({"$ref", "allOf", "anyOf", "oneOf", "const", "enum"})
_MOST_RULES = 2000
_LONGEST_REFERENCE = 256
# `jsonschema-rs` compares floats as exact fractions, which is slow, and slower for extreme ones.
_STEPS_FOR_A_FLOAT = 100
_SMALLEST_NUMBER, _LARGEST_NUMBER = 1e-6, 2**53


class _Unsure(Exception):
    pass


@dataclass(frozen=True, slots=True)
class _Json:
    value: Any
    depth: int
    values: int
    numbers: int
    has_floats: bool


@dataclass(frozen=True, slots=True)
class _Compiled:
    schema: _Json
    validator: Any
    rules_by_depth: dict[int, int] = field(default_factory=dict)


def surely_fine(
    schema_text: str, json_text: str | None, for_arguments: bool, effort: Effort
) -> bool:
    """Whether the JSON surely matches. With no JSON, whether the schema is surely a good one."""
    for text in (schema_text, json_text or ""):
        if len(text) > effort.characters or sum(map(text.count, ",[{")) > effort.values:
            return False
    is_small = len(schema_text) <= ON_THE_LOOP.characters
    if (compiled := (_remembered if is_small else _compile)(schema_text)) is None:
        return False
    schema = compiled.schema.value
    if json_text is None:
        is_object = schema.get("type", "object") == "object"
        return not for_arguments or (is_object and _ROOT_CONSTRAINTS.isdisjoint(schema))
    try:
        given = _parse(json_text)
    except _Unsure:
        return False
    if given.depth not in compiled.rules_by_depth:
        compiled.rules_by_depth[given.depth] = _rules(schema, given.depth)
    rules = compiled.rules_by_depth[given.depth]
    steps_for_a_rule = given.values + len(json_text) // 256
    if given.has_floats or compiled.schema.has_floats:
        steps_for_a_rule += given.numbers * _STEPS_FOR_A_FLOAT
    is_cheap = rules <= _MOST_RULES and rules * steps_for_a_rule <= effort.steps
    return is_cheap and bool(compiled.validator.is_valid(given.value))


def _compile(text: str) -> _Compiled | None:
    import jsonschema_rs  # Late, as it is large, and a server without tools never needs it.

    try:
        parsed = _parse(text)
        schema = parsed.value
        if not (isinstance(schema, dict) and _is_ordinary(schema, schema)):
            return None
        validator = jsonschema_rs.validator_for(schema, offline=True, validate_formats=False)
    except (_Unsure, ValueError, jsonschema_rs.ReferencingError):
        return None
    return _Compiled(parsed, validator)


_remembered = functools.lru_cache(maxsize=128)(_compile)


def _parse(text: str) -> _Json:
    try:
        value = msgspec.json.decode(text)
    except (msgspec.DecodeError, ValueError, RecursionError, MemoryError):
        raise _Unsure from None
    inner = levels(value)
    values = [value, *(each for level in inner for each in level)]
    numbers = [each for each in values if type(each) in (int, float)]
    if len(inner) > MAX_DEPTH or not all(
        _SMALLEST_NUMBER <= abs(each) <= _LARGEST_NUMBER for each in numbers if each
    ):
        raise _Unsure
    return _Json(value, len(inner), len(values), len(numbers), float in map(type, numbers))


def _definition(root: dict[str, Any], reference: object) -> Any:
    match (
        isinstance(reference, str) and len(reference) <= _LONGEST_REFERENCE and reference.split("/")
    ):
        case ["#", "$defs" | "definitions" as section, name] if name.isidentifier():
            definitions = root.get(section)
            return definitions.get(name) if isinstance(definitions, dict) else None
    return None


def _parts(schema: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """The schemas directly inside this one, each with its keyword."""
    for keyword, rule in schema.items():
        match keyword, rule:
            case "properties" | "$defs" | "definitions", dict():
                yield from ((keyword, part) for part in rule.values())
            case "allOf" | "anyOf" | "oneOf", list():
                yield from ((keyword, part) for part in rule)
            case "items" | "additionalProperties" | "propertyNames" | "not", _:
                yield keyword, rule


def _is_ordinary(schema: Any, root: dict[str, Any]) -> bool:
    if not isinstance(schema, dict):
        return isinstance(schema, bool)
    for keyword, rule in schema.items():
        match keyword:
            case "$ref":
                is_ordinary = _definition(root, rule) is not None
            case "$schema":
                is_ordinary = schema is root and rule in _DIALECTS
            case "$defs":  # Draft 7's metaschema does not look into it.
                is_ordinary = root.get("$schema") != _DRAFT_7
            case "$comment":
                is_ordinary = True
            case _:
                is_ordinary = not (keyword in _LEFT_TO_FULL or keyword.startswith("$"))
        if not is_ordinary:
            return False
    return all(_is_ordinary(part, root) for _, part in _parts(schema))


def _rules(root: dict[str, Any], depth: int) -> int:
    """Counts rules as often as references repeat them in a value this deep, until past the most."""
    count = 0
    pending: list[tuple[Any, int]] = [(root, depth)]
    while pending and count <= _MOST_RULES:
        schema, depth = pending.pop()
        count += 1
        if not isinstance(schema, dict):
            continue
        count += len(schema) // 8 + len(_BOUNDS.intersection(schema))
        count += sum(map(len, levels([*schema.get("enum", ()), schema.get("const")]))) - 1
        count += sum(len(rule) // 8 for rule in schema.values() if isinstance(rule, list | dict))
        if "$ref" in schema:
            pending.append((_definition(root, schema["$ref"]), depth))
        for keyword, part in _parts(schema):
            if keyword in ("allOf", "anyOf", "oneOf", "not"):
                pending.append((part, depth))
            elif depth and keyword not in ("$defs", "definitions"):
                pending.append((part, depth - 1))
    return count
