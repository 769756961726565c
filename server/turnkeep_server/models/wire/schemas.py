"""Fits users' JSON Schemas to what providers take. The server checks against the originals."""

from typing import Any

import msgspec

from turnkeep_server.models.wire.surrogates import without_strays

_REFUSED_AT_THE_ROOT = ("allOf", "anyOf", "oneOf", "not", "enum")
_STRICT_KEYWORDS = frozenset(
    {"type", "title", "description", "enum", "const", "anyOf", "$ref", "$defs"}
    | {"properties", "required", "additionalProperties", "items"}
)


def tool_schema(schema_json: str) -> dict[str, Any]:
    """A plain object schema. Only the root is decoded, so numbers stay as they were written."""
    schema: dict[str, Any] = msgspec.json.decode(
        without_strays(schema_json), type=dict[str, msgspec.Raw]
    )
    schema.pop("$schema", None)
    if rules := {key: schema.pop(key) for key in _REFUSED_AT_THE_ROOT if key in schema}:
        described = msgspec.json.decode(schema.get("description", b'""'))
        also = msgspec.json.encode(rules).decode()
        schema["description"] = f"{described}\nThe object must also match: {also}".lstrip()
    return {**schema, "type": "object", "properties": schema.get("properties", {})}


def output_schema(schema_json: str) -> dict[str, Any]:
    """Empty if there is no schema, or it is `true` or `false`."""
    schema = msgspec.json.decode(without_strays(schema_json)) if schema_json else None
    if not isinstance(schema, dict):
        return {}
    schema.pop("$schema", None)
    return schema


def is_strict(schema: Any) -> bool:
    """Whether both OpenAI's and Anthropic's constrained decoding take the schema as it is."""
    if not isinstance(schema, dict) or not schema.keys() <= _STRICT_KEYWORDS:
        return False
    if not schema.keys() & {"type", "anyOf", "$ref"} or ("$ref" in schema and len(schema) > 1):
        return False
    kinds = schema.get("type", ())
    properties = schema.get("properties", {})
    children = [*properties.values(), *schema.get("anyOf", ()), *schema.get("$defs", {}).values()]
    if "array" in kinds:
        children.append(schema.get("items"))
    closed = schema.get("additionalProperties") is False
    if "object" in kinds and not (closed and set(schema.get("required", ())) == set(properties)):
        return False
    return all(map(is_strict, children))
