"""The copies of users' schemas that providers are sent."""

import json

import jsonschema
import pytest
from pydantic import BaseModel, Field

from tests.support.scripted.refusals import check_closed
from turnkeep_server.models.wire.closed_schemas import closed
from turnkeep_server.models.wire.schemas import output_schema, tool_schema


class Line(BaseModel):
    count: int = Field(1, ge=1, description="How many.")


class Order(BaseModel):
    first: Line = Field(description="The main one.")
    lines: list[Line] = Field(min_length=1)
    replaces: "Order | None" = None


def having(**properties):
    return {"type": "object", "properties": properties}


@pytest.mark.parametrize("all_required", [False, True])
def test_a_pydantic_model_is_closed_and_its_constraints_described(all_required):
    copy = closed(output_schema(json.dumps(Order.model_json_schema())), all_required=all_required)
    check_closed(copy, all_required)
    count = copy["$defs"]["Line"]["properties"]["count"]
    assert count["description"] == 'How many.\nMust also match: {"default":1,"minimum":1}'
    assert (copy["type"], "replaces" in copy["required"]) == ("object", all_required)
    jsonschema.validate(Order(first=Line(), lines=[Line()]).model_dump(), copy)


@pytest.mark.parametrize(
    "schema",
    [
        having(scores={"type": "object", "additionalProperties": {"type": "integer"}}),
        having(anything={}),
        having(anything=True),
        having(list={"type": "array"}),
        having(parent={"$ref": "#"}),
        having(a={"type": "string"}, b={"$ref": "#/properties/a"}),
        {**having(a={"type": "string"}), "required": ["b"]},
        {**having(a={"type": "string"}), "oneOf": [{"required": ["a"]}]},
    ],
)
def test_a_schema_that_closing_would_change_is_left_open(schema):
    assert closed(schema, all_required=True) is None


def test_arrays_get_items_at_any_depth_and_data_stays_as_it_is():
    def schema(**items):
        bare = {"type": "array", **items}
        return having(
            type=bare,
            deep={"type": "array", "items": having(a={"anyOf": [bare]})},
            either={"type": ["array", "null"], **items},
            data={"default": {"type": "array"}, "additionalProperties": bare},
        ) | {"$defs": {"a": bare}}

    assert json.loads(bytes(tool_schema(json.dumps(schema())))) == schema(items={})
    exact = '"maximum":0.10000000000000000001,"minimum":-1000000000000000000000000000001'
    assert exact.encode() in bytes(tool_schema(f'{{"properties":{{"a":{{{exact}}}}}}}'))
