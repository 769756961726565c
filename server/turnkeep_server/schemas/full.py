"""The validator that has the last word, and words every refusal. It runs as a child process.

It is `jsonschema`, though `jsonschema-rs` is far faster, because that one refuses schemas that
people write: Python's patterns, draft 3, and references such as `#/$defs/Page[Item]`. Its messages
also leave out what a model needs: an `enum`'s choices, and the fault under an `anyOf`.
"""

import json
import math
import sys
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import Any

import jsonschema
import referencing
import referencing.exceptions
import referencing.jsonschema
import regex
from jsonschema.exceptions import ValidationError, best_match
from jsonschema_specifications import REGISTRY as METASCHEMAS  # type: ignore[import-untyped]

from turnkeep_server.base.processes.checker_main import answer_questions
from turnkeep_server.schemas import quick
from turnkeep_server.schemas.limits import MAX_DEPTH, MEMORY_BYTES, TOO_EXPENSIVE, levels

_QUOTED_CHARACTERS = 300


class _Problem(Exception):
    pass


def _short(text: str) -> str:
    # The validator's messages start with the value and end with the rule.
    half = _QUOTED_CHARACTERS // 2
    return text if len(text) <= _QUOTED_CHARACTERS else f"{text[:half]}…{text[-half:]}"


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{_short(text)} is not a finite number")
    return number


def _parse(text: str) -> Any:
    try:
        value = json.loads(text, parse_constant=_finite, parse_float=_finite)
        if len(levels(value)) <= MAX_DEPTH:
            return value
    except ValueError as error:
        raise _Problem(f"not valid JSON: {error}") from None
    except RecursionError:
        pass
    raise _Problem(f"nested too deeply: the limit is {MAX_DEPTH} levels")


def _described(errors: Iterable[ValidationError]) -> str | None:
    if (error := best_match(errors)) is None:
        return None
    path = "".join(
        f".{step}" if str(step).isidentifier() else f"[{step!r}]" for step in error.absolute_path
    )
    return f"at ${_short(path)}: {_short(error.message)}"


def _dialect(schema: Any) -> Any:
    named = isinstance(schema, dict) and isinstance(schema.get("$schema"), str)
    return jsonschema.validators.validator_for(
        schema if named else {}, default=jsonschema.Draft202012Validator
    )


def _check_pattern(pattern: str) -> None:
    try:
        regex.compile(pattern)
    except (regex.error, ValueError, OverflowError) as error:
        message = f"the pattern {_short(repr(pattern))} is not valid: {_short(str(error))}"
        raise _Problem(message) from None


def _check_schema(schema: Any, for_arguments: bool) -> None:
    dialect = _dialect(schema)
    metaschema = dialect(dialect.META_SCHEMA, registry=METASCHEMAS)
    specification = referencing.jsonschema.specification_with(dialect.META_SCHEMA["$schema"])
    seen: set[int] = set()
    # A reference may point where the metaschema does not look, so its target is checked afresh.
    targets: list[tuple[Any, Any]] = []

    def visit(part: referencing.Resource[Any], resolver: Any) -> None:
        rules = part.contents
        if not isinstance(rules, dict) or id(rules) in seen:
            return
        seen.add(id(rules))
        for pattern in (rules.get("pattern", ""), *rules.get("patternProperties", ())):
            _check_pattern(pattern)
        for reference in (rules[key] for key in ("$ref", "$dynamicRef") if key in rules):
            try:
                target = resolver.lookup(reference)
            except (referencing.exceptions.Unresolvable, ValueError, TypeError):
                raise _Problem(
                    f"the reference {_short(repr(reference))} points to nothing in this schema,"
                    " and other documents are never fetched"
                ) from None
            targets.append((target.contents, target.resolver))
        for inner in part.subresources():
            visit(inner, resolver.in_subresource(inner))

    def check_form(part: Any) -> None:
        if problem := _described(metaschema.iter_errors(part)):
            raise _Problem(f"not a JSON Schema: {problem}")

    check_form(schema)
    root = specification.create_resource(schema)
    root_resolver = METASCHEMAS.resolver_with_root(root)
    visit(root, root_resolver)
    while targets:
        contents, resolver = targets.pop()
        if id(contents) not in seen:
            check_form(contents)
            visit(specification.create_resource(contents), resolver)
    if for_arguments and not (isinstance(schema, dict) and _admits_objects(schema, root_resolver)):
        raise _Problem('arguments are always an object, so the root needs "type": "object"')


def _admits_objects(schema: Any, resolver: Any) -> bool:
    if not isinstance(schema, dict):
        return bool(schema)
    resolver = resolver.in_subresource(referencing.jsonschema.DRAFT202012.create_resource(schema))
    if "$ref" in schema:
        target = resolver.lookup(schema["$ref"])
        if not _admits_objects(target.contents, target.resolver):
            return False
    return (
        "object" in schema.get("type", "object")
        and isinstance(schema.get("const", {}), dict)
        and any(isinstance(choice, dict) for choice in schema.get("enum", [{}]))
        and all(_admits_objects(part, resolver) for part in schema.get("allOf", ()))
        and any(_admits_objects(part, resolver) for part in schema.get("anyOf", [True]))
        and any(_admits_objects(part, resolver) for part in schema.get("oneOf", [True]))
    )


def problem_with(schema_text: str, json_text: str | None, for_arguments: bool) -> str | None:
    """What is wrong with the JSON, if anything. With no JSON, what is wrong with the schema."""
    try:
        schema = _parse(schema_text)
        if json_text is None:
            _check_schema(schema, for_arguments)
            return None
        # A registry of our own has no way to retrieve, unlike the default one.
        validator = _dialect(schema)(schema, registry=METASCHEMAS)
        return _described(validator.iter_errors(_parse(json_text)))
    except _Problem as problem:
        return str(problem)
    except (RecursionError, MemoryError):
        return TOO_EXPENSIVE
    except Exception as error:
        return f"the schema cannot be applied: {_short(repr(error))}"


def _multiple_of(validator: Any, step: Any, value: Any, _: Any) -> Iterator[ValidationError]:
    # In binary floating point, 19.99 is no multiple of 0.01.
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError(f"{value!r} is not a multiple of {step!r}")


def adapt_validator() -> None:
    # Schemas are written for JavaScript's patterns, and `re` lacks `\p{L}` and `(?<name>…)`.
    # jsonschema has no setting for this; nothing else in this process uses it.
    for module in ("_keywords", "_legacy_keywords", "_utils"):
        vars(sys.modules[f"jsonschema.{module}"])["re"] = regex
    for draft in ("4", "6", "7", "201909", "202012"):
        getattr(jsonschema, f"Draft{draft}Validator").VALIDATORS["multipleOf"] = _multiple_of


def _answer(schema_text: str, json_text: str | None, for_arguments: bool) -> str | None:
    if quick.surely_fine(schema_text, json_text, for_arguments, quick.IN_A_CHILD):
        return None
    return problem_with(schema_text, json_text, for_arguments)


def main() -> None:
    adapt_validator()
    sys.set_int_max_str_digits(0)
    sys.setrecursionlimit(4000)  # The validator takes a dozen frames for each level of a schema.
    answer_questions(_answer, MEMORY_BYTES)


if __name__ == "__main__":
    main()
