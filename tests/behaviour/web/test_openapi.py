"""The OpenAPI description is true of the HTTP port."""

import json

import jsonschema

from tests.behaviour.access.rpcs import METHODS
from tests.behaviour.web.frames import RPC
from tests.support.outside import ROOT

DESCRIPTION = json.loads((ROOT / "clients/openapi/turnkeep.swagger.json").read_text())


def test_it_has_each_rpc_that_is_no_stream():
    unary = {
        f"/{method.containing_service.full_name}/{method.name}"
        for method in METHODS.values()
        if not method.server_streaming
    }
    assert set(DESCRIPTION["paths"]) == unary


async def test_requests_and_responses_match_it(web, http):
    definitions = {
        name: schema | {"additionalProperties": False}
        for name, schema in DESCRIPTION["definitions"].items()
    }

    async def call(name, body):
        operation = DESCRIPTION["paths"][RPC + name]["post"]
        answer = await (await http.post(f"{web.url}{RPC}{name}", json=body)).json()
        for value, place in (
            (body, operation["parameters"][0]),
            (answer, operation["responses"]["200"]),
        ):
            jsonschema.Draft4Validator(place["schema"] | {"definitions": definitions}).validate(
                value
            )
        return answer

    config = {"clientTools": [{"name": "where", "timeout": "5s"}]}
    session = {
        "sessionId": (await call("Run", {"task": "hi", "config": config}))["result"]["sessionId"]
    }
    assert (await call("Status", session))["session"]["state"] == "AGENT_STATE_COMPLETED"
    assert (await call("ListEvents", session | {"afterSequence": "1"}))["events"]
