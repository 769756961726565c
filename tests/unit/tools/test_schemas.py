import asyncio
import contextlib
import json
import os
import signal
import socket

import jsonschema
import psutil
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from turnkeep import v1
from turnkeep_server.base.errors import Refusal
from turnkeep_server.base.owner import current_owner
from turnkeep_server.schemas import checks, limits, quick
from turnkeep_server.schemas.checks import check_schema, mismatch

DRAFT_3 = "http://json-schema.org/draft-03/schema#"
DRAFT_4 = "http://json-schema.org/draft-04/schema#"
DRAFT_7 = "http://json-schema.org/draft-07/schema#"
EVIL_PATTERN, EVIL_TEXT = "^(a|aa)+$", "a" * 80 + "!"


class Address(pydantic.BaseModel):
    city: str = pydantic.Field(min_length=1)
    near: "Address | None" = None


class Order(pydantic.BaseModel):
    count: int = pydantic.Field(gt=0)
    to: Address


ORDER = json.dumps(Order.model_json_schema())


async def refusal(schema, for_arguments=True):
    text = schema if isinstance(schema, str) else json.dumps(schema)
    with pytest.raises(Refusal) as caught:
        await check_schema(text, "tools[0].schema", for_arguments=for_arguments)
    assert caught.value.reason == v1.ERROR_REASON_INVALID_SCHEMA
    assert caught.value.field == "tools[0].schema"
    return str(caught.value)


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ('{"type": ', "not valid JSON"),
        ('{"maximum": NaN}', "NaN"),
        ('{"maximum": 1e999}', "finite"),
        ("[]", "not a JSON Schema"),
        ({"properties": {"a": {"type": "text"}}}, "$.properties.a.type"),
        ({"$schema": 7}, "not a JSON Schema"),
        ({"properties": {"a": {"$ref": "#/$defs/gone"}}}, "points to nothing"),
        ({"$ref": "#/x/a", "x": {"a": {"type": 5}}}, "not a JSON Schema"),
        ({"$ref": "#/x/a", "x": {"a": {"$ref": "#/gone"}}}, "points to nothing"),
        ({"properties": {"a": {"pattern": "("}}}, "pattern '('"),
        ({"patternProperties": {"[": {}}}, "pattern '['"),
        ({"pattern": "((a{9999}){9999}){9999}"}, "too expensive"),
        pytest.param('{"items":' * 129 + "{}" + "}" * 129, "too deeply", id="deep"),
        pytest.param('{"not":' * 100_000 + "{}" + "}" * 100_000, "too deeply", id="very deep"),
        ({"type": "string"}, "always an object"),
        ({"anyOf": [{"type": "array"}, {"enum": [1]}]}, "always an object"),
        ({"$ref": "#/$defs/a", "$defs": {"a": {"type": "null"}}}, "always an object"),
        ("false", "always an object"),
    ],
)
async def test_a_bad_schema_is_refused_with_its_cause(schema, cause):
    assert cause in await refusal(schema)


async def test_only_arguments_must_be_an_object():
    await check_schema('{"type": "array"}', "f", for_arguments=False)
    assert "always an object" in await refusal('{"type": "array"}')


async def test_a_schema_at_the_depth_limit_works():
    schema = '{"items":' * 127 + '{"pattern": "a"}' + "}" * 127
    await check_schema(schema, "f", for_arguments=False)
    assert "does not match" in await mismatch(schema, "[" * 127 + '"b"' + "]" * 127)


async def test_a_remote_reference_is_never_fetched():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/schema"
        schema = json.dumps({"$schema": url, "$ref": url})
        assert "never fetched" in await refusal(schema)
        assert await mismatch(schema, "{}")
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize(
    ("schema", "good", "bad", "cause"),
    [
        (
            Order.model_json_schema(),
            {"count": 1.0, "to": {"city": "Oslo"}},
            {"count": 1, "to": {"city": "Oslo", "near": {"city": ""}}},
            "$.to.near.city",
        ),
        (Address.model_json_schema(), {"city": "Oslo"}, {}, "'city' is a required"),
        (
            {"$schema": DRAFT_7, "properties": {"a": {"pattern": r"^(?!\.)(?<n>\p{L}+)$"}}},
            {"a": "Åse"},
            {"a": "4"},
            "$.a",
        ),
        (
            {"$schema": DRAFT_7, "properties": {"a": {"items": [{"type": "string"}]}}},
            {"a": ["x", 1]},
            {"a": [1]},
            "$.a[0]",
        ),
        (
            {"patternProperties": {r"^\p{Lu}": {}}, "additionalProperties": False},
            {"É": 1},
            {"é": 1},
            "'é'",
        ),
        ({"properties": {"a": {"multipleOf": 0.01}}}, {"a": 19.99}, {"a": 0.001}, "multiple"),
        ({"properties": {"a": {"maximum": 2**53}}}, {"a": 2**53}, {"a": 2**53 + 1}, "740993"),
        ({"properties": {"a": {"const": 10**30}}}, {"a": 10**30}, {"a": 10**30 + 1}, "$.a"),
        ({"properties": {"a": {"pattern": r"\A[\w-.]{,3}\Z"}}}, {"a": "Åse"}, {"a": "Åse!"}, "$.a"),
        ({"$schema": DRAFT_3, "properties": {"a": {"required": True}}}, {"a": 1}, {}, "required"),
        (
            {"$schema": DRAFT_4, "properties": {"a": {"maximum": 1, "exclusiveMaximum": True}}},
            {"a": 0},
            {"a": 1},
            "$.a",
        ),
        (
            {"$ref": "#/$defs/Page[Größe]", "$defs": {"Page[Größe]": {"required": ["a"]}}},
            {"a": 1},
            {},
            "required",
        ),
        (
            {"$schema": DRAFT_7, "additionalProperties": {"type": "string", "format": "email"}},
            {"a": "formats are not checked"},
            {"a": 1},
            "$.a",
        ),
        ({"properties": {"a": {"enum": list("uvwxyz")}}}, {"a": "z"}, {"a": "?"}, "'x', 'y', 'z'"),
        ({"additionalProperties": {"type": "integer"}}, {"a": 1}, {"\x1b": True}, r"$['\x1b']"),
    ],
)
async def test_real_schemas_tell_good_from_bad(schema, good, bad, cause):
    text = json.dumps(schema)
    await check_schema(text, "f", for_arguments=True)
    assert await mismatch(text, json.dumps(good)) is None
    assert cause in await mismatch(text, json.dumps(bad))


@pytest.mark.parametrize(
    "text", ['{"a": "b', "", "[NaN]", "-Infinity", "1e999", "[" * 129 + "]" * 129]
)
async def test_even_an_empty_schema_needs_json(text):
    assert await mismatch("", text)


async def test_an_empty_schema_takes_any_json():
    for text in ("null", '"\\ud800"', "9" * 5000, json.dumps({"file": "x" * 5_000_000})):
        assert await mismatch("", text) is None


async def test_a_message_stays_short():
    problem = await mismatch('{"type": "integer"}', json.dumps("x" * 100_000))
    assert len(problem) < 400
    assert problem.endswith("is not of type 'integer'")


def doubling_references():
    levels = {f"n{i}": {"allOf": [{"$ref": f"#/$defs/n{i + 1}"}] * 2} for i in range(40)}
    return {"$ref": "#/$defs/n0", "$defs": levels | {"n40": {}}}


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"pattern": EVIL_PATTERN}, EVIL_TEXT),
        ({"unevaluatedProperties": False, "patternProperties": {EVIL_PATTERN: {}}}, {EVIL_TEXT: 1}),
        ({"$ref": "#/$defs/a", "$defs": {"a": {"$ref": "#/$defs/a"}}}, {}),
        (doubling_references(), {}),
        ({"uniqueItems": True}, [{"": i} for i in range(5000)]),
    ],
    ids=["pattern", "patternProperties", "loop", "exponential", "uniqueItems"],
)
@pytest.mark.slow
async def test_a_costly_check_is_cut_off_while_others_go_on(schema, value):
    costly = asyncio.create_task(mismatch(json.dumps(schema), json.dumps(value)))
    assert "required" in await mismatch(ORDER, "{}")
    assert "too expensive to check" in await costly


def running_checkers():
    found = []
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.NoSuchProcess):
            if "turnkeep_server.schemas.full" in child.cmdline():
                found.append(child)
    return found


def cut_off_checkers():
    for checker in running_checkers():
        checker.send_signal(signal.SIGPROF)
        with contextlib.suppress(ChildProcessError):  # Its status is left for its parent.
            os.waitid(os.P_PID, checker.pid, os.WEXITED | os.WNOWAIT)


def as_owner(owner, check):
    async def run():
        current_owner.set(owner)
        return await check

    return asyncio.create_task(run())


@pytest.mark.parametrize("cancels", [False, True])
async def test_one_owners_costly_checks_do_not_hold_up_another(cancels, monkeypatch):
    # These end only when their process is ended, so no timing decides the outcome.
    monkeypatch.setattr(limits, "cpu_seconds", lambda _: 600)
    evil = json.dumps({"pattern": EVIL_PATTERN}), json.dumps(EVIL_TEXT)
    costly = []
    try:
        for _ in range(limits.CHECKS_AT_ONCE + 1):
            costly.append(as_owner("busy", mismatch(*evil)))
            assert "required" in await as_owner("quiet", mismatch(ORDER, "{}"))
            if cancels:
                costly[-1].cancel()
        assert not any(each.done() for each in costly if not cancels)
    finally:
        for each in costly:
            each.cancel()
        cut_off_checkers()


async def test_many_small_checks_let_another_owner_in():
    many = json.dumps(list(range(5000)))
    busy = [as_owner("busy", mismatch("", many)) for _ in range(200)]
    assert await as_owner("quiet", mismatch("", "{}")) is None
    assert sum(each.done() for each in busy) < 100
    assert not any(await asyncio.gather(*busy))


async def test_ordinary_checks_need_no_other_process(monkeypatch):
    monkeypatch.delattr(checks, "_checkers")
    await check_schema(ORDER, "f", for_arguments=True)
    assert await mismatch(ORDER, '{"count": 2, "to": {"city": "Oslo", "near": null}}') is None


async def test_a_checker_that_has_gone_is_replaced():
    assert await mismatch(ORDER, "{}")
    checkers = running_checkers()
    assert checkers
    for checker in checkers:
        checker.kill()
    assert "required" in await mismatch(ORDER, "{}")


names = st.sampled_from(["a", "b"])
scalars = st.sampled_from([None, True, False, -1, 0, 1, 1.0, 1.5, 2, "", "a", "ab"])
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(names, inner), max_leaves=4
)
types = st.sampled_from(["object", "array", "string", "integer", "number", "boolean", "null", "x"])
bounds = "minimum maximum exclusiveMinimum exclusiveMaximum minLength maxLength minItems maxItems"


def schemas_of(inner):
    rule = st.one_of(
        st.tuples(st.just("type"), types | st.lists(types, max_size=2)),
        st.tuples(st.sampled_from([*bounds.split(), "maxProperties", "title", "x-own"]), scalars),
        st.tuples(st.sampled_from(["const", "enum", "required"]), values | st.lists(names)),
        st.tuples(
            st.sampled_from(["items", "additionalProperties", "propertyNames", "not"]), inner
        ),
        st.tuples(st.sampled_from(["anyOf", "allOf", "oneOf"]), st.lists(inner, max_size=2)),
        st.just(("$ref", "#/definitions/a")),
        st.tuples(st.just("properties"), st.dictionaries(names, inner)),
    )
    return st.lists(rule, min_size=1, max_size=2).map(dict)


@settings(max_examples=500, derandomize=True, deadline=None, database=None)
@given(
    schemas_of(st.recursive(st.booleans(), schemas_of, max_leaves=4)),
    st.sampled_from([{}, {"$schema": DRAFT_7}]),
    st.lists(values, min_size=5),
)
def test_the_quick_yes_agrees_with_the_full_validator(schema, dialect, candidates):
    schema = schema | dialect | {"definitions": {"a": {"type": ["integer", "object"]}}}
    text, full = json.dumps(schema), jsonschema.validators.validator_for(schema)
    if quick.surely_fine(text, None, False, quick.ON_THE_LOOP):
        full.check_schema(schema)
        for value in candidates:
            is_fine = quick.surely_fine(text, json.dumps(value), False, quick.ON_THE_LOOP)
            assert is_fine == full(schema).is_valid(value)
