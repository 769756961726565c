"""Copies an output schema into the subset that providers can hold a model to, token by token.

The copy's objects are closed, and the constraints that the subset lacks move into descriptions.
"""

import re
from typing import Any

import msgspec

Schema = dict[str, Any]

_DEFINITIONS = ("$defs", "definitions")
_REFERENCE = re.compile(r"#(/(\$defs|definitions)/[^/]+)?")
_UNSAID = ("$id", "$comment", "discriminator")
# Closing an object that has one of these could shut out answers that the user wants, or all.
_BEYOND_THE_SUBSET = frozenset(
    {"patternProperties", "propertyNames", "minProperties", "maxProperties", "prefixItems"}
    | {"dependentRequired", "dependentSchemas", "dependencies", "if", "not", "allOf", "$dynamicRef"}
)


class _CannotClose(Exception):
    pass


def closed(schema: Schema, *, all_required: bool) -> Schema | None:
    """None if the subset cannot say it, as with a map whose keys are the model's to choose."""
    try:
        return _Closer(schema, all_required).copy(_with_its_root_in_place(schema))
    # Under an older draft, a keyword of today's may hold anything.
    except (_CannotClose, RecursionError, AttributeError, TypeError):
        return None


def _with_its_root_in_place(schema: Schema) -> Schema:
    """Pydantic makes the root of a recursive model a reference, where providers want a type."""
    if "$ref" not in schema:
        return schema
    beside = {key: value for key, value in schema.items() if key != "$ref"}
    return {**_target(schema, schema["$ref"]), **beside}


def _target(root: Schema, reference: Any) -> Schema:
    if not isinstance(reference, str) or not _REFERENCE.fullmatch(reference):
        raise _CannotClose
    found: Any = root
    for key in reference.split("/")[1:]:
        found = found.get(key, {})
    if not found or not isinstance(found, dict):
        raise _CannotClose
    return found


class _Closer:
    def __init__(self, root: Schema, all_required: bool) -> None:
        self._root = root
        self._all_required = all_required

    def copy(self, schema: Any) -> Schema:
        if not isinstance(schema, dict):
            raise _CannotClose
        rest = {key: value for key, value in schema.items() if key not in _UNSAID}
        if len(rest.get("allOf", ())) == 1 and "type" not in rest:
            rest["anyOf"] = rest.pop("allOf")
        if rest.keys() & _BEYOND_THE_SUBSET:
            raise _CannotClose
        copy = self._shape(rest)
        for key in _DEFINITIONS:
            if key in rest:
                copy[key] = {name: self.copy(each) for name, each in rest.pop(key).items()}
        copy |= {key: rest.pop(key) for key in ("title", "description") if key in rest}
        if rest:
            also = f"Must also match: {msgspec.json.encode(rest).decode()}"
            copy["description"] = f"{copy.get('description', '')}\n{also}".lstrip()
        if "$ref" in copy and len(copy) > 1:  # A reference must stand alone.
            copy["anyOf"] = [{"$ref": copy.pop("$ref")}]
        return copy

    def _shape(self, rest: Schema) -> Schema:
        """Takes out of `rest` the keywords that say what kind of value it is."""
        if ways := [key for key in ("$ref", "anyOf", "oneOf") if key in rest]:
            if len(ways) > 1 or rest.keys() & {"properties", "items", "required"}:
                raise _CannotClose
            if "$ref" in rest:
                _target(self._root, rest["$ref"])
                return {"$ref": rest.pop("$ref")}
            return {"anyOf": [self.copy(each) for each in rest.pop(ways[0])]}
        shape: Schema = {key: rest.pop(key) for key in ("type", "enum", "const") if key in rest}
        values = [*shape.get("enum", ()), shape.get("const")]
        if not shape or any(isinstance(value, dict | list) for value in values):
            raise _CannotClose
        if "array" in shape.get("type", ()):
            shape["items"] = self.copy(rest.pop("items", None))
        if "object" in shape.get("type", ()):
            shape |= self._members(rest)
        return shape

    def _members(self, rest: Schema) -> Schema:
        properties, required = rest.pop("properties", {}), rest.pop("required", [])
        others = rest.pop("additionalProperties", True)
        is_map = others is not False and (not properties or others not in (True, {}))
        if is_map or not set(required) <= properties.keys():
            raise _CannotClose
        copies = {name: self.copy(each) for name, each in properties.items()}
        if self._all_required:
            if any(self._may_nest(properties[name]) for name in properties.keys() - required):
                raise _CannotClose  # Were it required, the answer might never end.
            required = list(properties)
        return {"properties": copies, "required": required, "additionalProperties": False}

    def _may_nest(self, schema: Schema) -> bool:
        """Whether references lead from here, through objects alone, to one that was met before."""
        pending, met = [schema], set()
        while pending:
            each = pending.pop()
            if not isinstance(each, dict):
                continue
            if "$ref" in each:
                if each["$ref"] in met:
                    return True
                met.add(each["$ref"])
                pending.append(_target(self._root, each["$ref"]))
            pending += each.get("properties", {}).values()
        return False
