"""Mends a slip that models keep making: an array or object, sent as a string of its JSON."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import msgspec
from msgspec import Raw

from turnkeep_server.base.limits import MIB

_LARGEST = MIB
_MOST_STEPS = 20_000
_TYPES = frozenset({"string", "array", "object"})  # The others make no difference here.
_TYPE_OF: dict[type, str] = {str: "string", list: "array", dict: "object"}


def unwrapped(schema_json: str, arguments_json: str) -> str | None:
    """The arguments with such strings decoded, where the schema allows no string.

    The rest stays as it was written. None if they are too intricate. Check the result again.
    """
    if len(arguments_json) + len(schema_json) > _LARGEST:
        return None
    try:
        root = msgspec.json.decode(schema_json)
        return msgspec.json.encode(_Walk(root).mended(root, Raw(arguments_json.strip()))).decode()
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None


class _Walk:
    def __init__(self, root: Any) -> None:
        self._root = root
        self._steps = 0

    def mended(self, schema: Any, value: Raw) -> Any:
        opening = bytes(memoryview(value)[:1])
        if opening == b'"' and "string" not in self._types(schema):
            inner = msgspec.json.decode(value, type=str).strip()
            if inner.startswith(("[", "{")):
                return self.mended(schema, Raw(inner))
        if opening == b"{":
            fields = msgspec.json.decode(value, type=dict[str, Raw])
            return {key: self.mended(self._inside(schema, key), fields[key]) for key in fields}
        if opening == b"[":
            items = msgspec.json.decode(value, type=list[Raw])
            return [self.mended(self._inside(schema, at), item) for at, item in enumerate(items)]
        return value

    def _types(self, schema: Any) -> frozenset[str]:
        if not isinstance(schema, dict):
            return _TYPES
        named = schema.get("type", _TYPES)
        types = _TYPES.intersection([named] if isinstance(named, str) else named)
        if "enum" in schema:
            types &= {_TYPE_OF.get(type(each)) for each in schema["enum"]}
        for choices in self._parts(schema):
            types &= frozenset[str]().union(*map(self._types, choices))
        return types

    def _inside(self, schema: Any, key: str | int) -> Any:
        """The schema of a field or an item."""
        if not isinstance(schema, dict):
            return True
        if isinstance(key, str):
            kind = "object"
            others = True if "patternProperties" in schema else schema.get("additionalProperties")
            own = schema.get("properties", {}).get(key, others)
        else:
            kind, items = "array", schema.get("items")
            first = items if isinstance(items, list) else schema.get("prefixItems", ())
            own = first[key] if key < len(first) else items
        parts = [
            {"anyOf": [self._inside(each, key) for each in choices if kind in self._types(each)]}
            for choices in self._parts(schema)
        ]
        return {"allOf": [own, *parts]}

    def _parts(self, schema: dict[str, Any]) -> Iterator[list[Any]]:
        """Each further demand that the schema makes, as the choices that meet it."""
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise ValueError("too intricate")
        yield from ([each] for each in schema.get("allOf", ()))
        yield from (schema[word] for word in ("anyOf", "oneOf") if word in schema)
        if (pointer := schema.get("$ref", "")) == "#" or pointer.startswith("#/"):
            found = self._root
            for step in unquote(pointer).split("/")[1:]:
                name = step.replace("~1", "/").replace("~0", "~")
                found = found[int(name) if isinstance(found, list) else name]
            yield [found]
