import array
import dataclasses
import datetime
import enum
import functools
import itertools
import json
import subprocess
import sys
from typing import Annotated, Literal

import jsonschema
import pydantic
import pytest

from turnkeep import v1
from turnkeep.functions import FunctionTool, error_result, result_of


class Speed(enum.Enum):
    FAST = "fast"


@dataclasses.dataclass
class Address:
    city: str


def ship(
    order: int,
    to: Address,
    when: "datetime.date | None" = None,
    speed: Speed = Speed.FAST,
    boxes: Annotated[int, pydantic.Field(ge=1, description="How many.")] = 1,
):
    """Ships an order.

    Only paid ones.

    Args:
        order: The number on the receipt.
    """
    return order, to, when, speed, boxes


def schema_of(tool):
    return json.loads(tool.spec.input_schema_json)


def test_the_signature_and_docstring_describe_the_tool():
    tool = FunctionTool(ship, timeout=1.5)
    schema = schema_of(tool)
    jsonschema.Draft202012Validator.check_schema(schema)
    assert (tool.spec.name, tool.spec.description) == ("ship", "Ships an order.\n\nOnly paid ones.")
    assert tool.spec.timeout.ToMilliseconds() == 1500
    assert schema["required"] == ["order", "to"]
    assert schema["properties"]["order"] == {
        "type": "integer",
        "description": "The number on the receipt.",
    }
    assert schema["properties"]["boxes"]["description"] == "How many."


def test_arguments_arrive_as_their_types_and_integers_stay_exact():
    arguments = f'{{"order": {2**70 + 1}, "to": {{"city": "Oslo"}}, "when": "2030-01-02"}}'
    value = FunctionTool(ship).invoke(arguments)
    assert value == (2**70 + 1, Address("Oslo"), datetime.date(2030, 1, 2), Speed.FAST, 1)
    assert json.loads(result_of(value).content)[:3] == [2**70 + 1, {"city": "Oslo"}, "2030-01-02"]


def test_any_parameter_name_and_kind_works():
    def odd(json: Literal["a"], /, _id: int, model_config=2, *rest, schema: str = "s", **more):
        return json, _id, model_config, schema

    tool = FunctionTool(odd)
    assert list(schema_of(tool)["properties"]) == ["json", "_id", "model_config", "schema"]
    assert tool.invoke('{"json": "a", "_id": 1}') == ("a", 1, 2, "s")


def test_the_model_can_neither_see_nor_set_injected_or_bound_parameters():
    def refund(order: int, customer: str, context: "NotImported"):  # noqa: F821
        return order, customer, context

    tool = FunctionTool(functools.partial(refund, customer="ada"), exclude=["context"])
    assert (tool.name, list(schema_of(tool)["properties"])) == ("refund", ["order"])
    assert tool.invoke('{"order": 1}', context="given") == (1, "ada", "given")
    with pytest.raises(ValueError, match="customer"):
        tool.invoke('{"order": 1, "customer": "eve"}', context="given")


async def test_methods_and_callable_objects_are_tools():
    class Shop:
        def stock(self, item: str):
            return item

        async def __call__(self, item: str):
            return item

    assert FunctionTool(Shop().stock).invoke('{"item": "a"}') == "a"
    tool = FunctionTool(Shop())
    assert tool.is_async
    assert await tool.invoke('{"item": "b"}') == "b"


def test_a_function_that_cannot_be_described_is_named():
    def connect(to: subprocess.Popen): ...

    with pytest.raises(TypeError, match=r"connect: cannot describe .*Popen"):
        FunctionTool(connect)
    with pytest.raises(TypeError, match="lambda"):
        FunctionTool(lambda: 1)


def test_what_a_function_returns_or_raises_becomes_a_result():
    assert result_of(None).content == ""
    assert result_of("é\udcff").content == "é\\udcff"
    assert result_of(v1.ToolResult(content="no", is_error=True)).is_error
    assert error_result(KeyError("a")) == v1.ToolResult(content="KeyError: 'a'", is_error=True)


def test_importing_the_client_loads_neither_pydantic_nor_the_server():
    check = (
        "import sys, turnkeep.client; assert not {'pydantic', 'turnkeep_server'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", check], check=True)


def test_an_async_generator_is_refused():
    async def count():
        yield 1

    for function in (count, functools.partial(count)):
        with pytest.raises(TypeError, match=r"count: .* not yield"):
            FunctionTool(function)
    with pytest.raises(TypeError, match="not yield"):
        result_of(count())  # From behind a decorator.


def test_a_value_with_no_json_form_costs_only_itself():
    class Digest(pydantic.BaseModel):
        order: int = 7
        data: bytes = b"\xff"

    class Unprintable:
        def __str__(self):
            raise RuntimeError

    ring = []
    ring.append(ring)
    for value, written in [
        (array.array("i", [3]), [3]),
        (b"\xff\xfe", "<2 bytes that are not text>"),
        (b"text", "text"),
        (Digest(), {"order": 7, "data": "<1 bytes that are not text>"}),
        (object(), "<object>"),
        (Unprintable(), "<Unprintable>"),
        (KeyError("a"), "'a'"),
        (ring, ["<circular reference>"]),
        (float("nan"), "NaN"),
        ({(1, 2): 3, None: 4}, {"[1, 2]": 3, "null": 4}),
        (iter("ab"), ["a", "b"]),
        (enum.IntEnum("Size", "ONE").ONE, 1),
        (type("Name", (str,), {})("a"), "a"),
    ]:
        content = result_of({"order": 7, "odd": value}).content
        assert json.loads(content) == {"order": 7, "odd": written}
    assert json.loads(result_of(itertools.count()).content)[-1] == "<more items were left out>"
