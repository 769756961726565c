"""Fits users' JSON Schemas to what providers take. The server checks against the originals."""

import functools
from typing import Any

import msgspec

from turnkeep_server.base.limits import KIB
from turnkeep_server.models.wire.surrogates import without_strays

_REFUSED_AT_THE_ROOT = ("allOf", "anyOf", "oneOf", "not", "enum")
_HOLD_SCHEMAS = (
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
)
_HOLD_NAMED_SCHEMAS = (
    *("properties", "patternProperties", "dependentSchemas", "dependencies"),
    *("$defs", "definitions"),
)
_LARGEST_KEPT = 16 * KIB
_decode = msgspec.json.Decoder(float_hook=msgspec.Raw).decode  # Numbers stay as they were written.


def tool_schema(schema_json: str) -> msgspec.Raw:
    """A plain object schema, each of whose arrays has `items`."""
    is_small = len(schema_json) <= _LARGEST_KEPT
    return (_tool_schema if is_small else _tool_schema.__wrapped__)(schema_json)


@functools.lru_cache(1024)
def _tool_schema(schema_json: str) -> msgspec.Raw:
    schema = output_schema(schema_json)
    if rules := {key: schema.pop(key) for key in _REFUSED_AT_THE_ROOT if key in schema}:
        also = f"The object must also match: {msgspec.json.encode(rules).decode()}"
        schema["description"] = f"{schema.get('description', '')}\n{also}".lstrip()
    plain = {**schema, "type": "object", "properties": schema.get("properties", {})}
    return msgspec.Raw(msgspec.json.encode(plain))


def output_schema(schema_json: str) -> dict[str, Any]:
    """Empty if there is no schema, or it is `true` or `false`."""
    schema = _decode(without_strays(schema_json)) if schema_json else None
    if not isinstance(schema, dict):
        return {}
    schema.pop("$schema", None)
    _give_arrays_items(schema)
    return schema


def _give_arrays_items(root: dict[str, Any]) -> None:
    """Only schemas are visited: a `default` or an `enum` may hold data that looks like one."""
    pending: list[Any] = [root]
    while pending:
        schema = pending.pop()
        if isinstance(schema, list):
            pending += schema
        elif isinstance(schema, dict):
            kind = schema.get("type")
            is_array = kind == "array" or (isinstance(kind, list) and "array" in kind)
            if is_array and schema.get("items", True) is True:
                schema["items"] = {}
            pending += (schema[key] for key in _HOLD_SCHEMAS if key in schema)
            for key in _HOLD_NAMED_SCHEMAS:
                if isinstance(named := schema.get(key), dict):
                    pending += named.values()
