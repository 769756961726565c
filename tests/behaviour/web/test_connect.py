"""Every RPC over Connect and gRPC-Web."""

import base64
import json
import re

import pytest
from google.rpc import error_details_pb2, status_pb2

from tests.behaviour.access.rpcs import METHODS
from tests.behaviour.web.frames import RPC, framed, frames_in, read_frame
from tests.support import tenants
from tests.support.plans import ending
from tests.support.scripted import Gate, Say
from turnkeep import v1

STREAM = {"content-type": "application/connect+json"}


async def test_json_in_either_spelling_reaches_the_same_session_as_grpc(web, http):
    first = await web.api.run("one")
    for body in ('{"task":"é","session_id":"%s"}', '\ufeff{"task":"é","sessionId":"%s"}'):
        headers = {"content-type": "Application/JSON; charset=utf-8"}
        sent = (body % first.session_id).encode()
        result = (await (await http.post(f"{web.url}{RPC}Run", data=sent, headers=headers)).json())[
            "result"
        ]
        assert (result["output"], result["sessionId"]) == ("echo: é", first.session_id)


@pytest.mark.parametrize(
    ("name", "body", "status", "code", "words"),
    [
        ("Status", '{"session_id":"ses_0"}', 404, "not_found", "no such session"),
        ("Run", '{"tsak":"hi"}', 400, "invalid_argument", "tsak"),
        ("Run", '{"task":', 400, "invalid_argument", "JSON"),
        ("Run", "[" * 100_000, 400, "invalid_argument", "JSON"),
        ("Run", "7", 400, "invalid_argument", "JSON"),
        ("Run", '{"task":"\\ud800"}', 400, "invalid_argument", "surrogate"),
        ("Run", "", 400, "invalid_argument", "task: is empty"),
        ("Run", "[" + "0," * 2_000_000, 429, "resource_exhausted", "commas"),
    ],
    ids=range(8),
)
async def test_an_error_has_its_status_code_and_reason(web, http, name, body, status, code, words):
    headers = {"content-type": "application/json"}
    response = await http.post(f"{web.url}{RPC}{name}", data=body, headers=headers)
    error = await response.json()
    assert (response.status, error["code"]) == (status, code) and words in error["message"]
    info = error_details_pb2.ErrorInfo.FromString(
        base64.b64decode(error["details"][0]["value"] + "==")
    )
    assert info.reason == error["details"][0]["debug"]["reason"]


@pytest.mark.parametrize("kind", ["connect+proto", "grpc-web", "grpc-web-text"])
async def test_a_stream_has_its_events_and_then_its_ending(web, http, kind):
    async def post(request):
        body = framed(request.SerializeToString())
        body = base64.b64encode(body) if kind.endswith("text") else body
        headers = {"content-type": f"application/{kind}"}
        data = await (
            await http.post(f"{web.url}{RPC}RunStream", data=body, headers=headers)
        ).read()
        if kind.endswith("text"):
            data = b"".join(map(base64.b64decode, re.findall(b"....", data)))
        return list(frames_in(data))

    *messages, last = await post(v1.RunStreamRequest(task="hi"))
    events = [v1.RunStreamResponse.FromString(data).event for _, data in messages]
    assert "".join(each.delta.text for each in events) == "echo: hi"
    assert events[-1].turn_finished.result.done
    assert last == ((2, b"{}") if "connect" in kind else (128, b"grpc-status: 0\r\n"))

    ((_, failure),) = await post(v1.RunStreamRequest())
    if "connect" in kind:
        assert json.loads(failure)["error"]["code"] == "invalid_argument"
    else:
        trailers = dict(line.split(": ") for line in failure.decode().splitlines())
        status = status_pb2.Status.FromString(
            base64.b64decode(trailers["grpc-status-details-bin"] + "==")
        )
        assert (trailers["grpc-status"], status.code) == ("3", 3)


async def test_every_rpc_is_served_and_needs_its_token(serve_http, http):
    server = await serve_http(tenants.TOML, environ=tenants.ENVIRON)
    for method in METHODS.values():
        url = f"{server.url}/{method.containing_service.full_name}/{method.name}"
        response = await http.post(
            url, data=framed(b""), headers={"content-type": "application/grpc-web"}
        )
        assert b"grpc-status: 16" in await response.read()
    token = {"authorization": f"Bearer {tenants.ENVIRON['T_acme_read']}"}
    assert (await http.post(f"{server.url}{RPC}Run", json={}, headers=token)).status == 403
    assert (await http.post(f"{server.url}{RPC}ListSessions", json={}, headers=token)).status == 200


async def test_the_wrong_method_type_or_frame_is_refused(web, http):
    assert (await http.get(f"{web.url}{RPC}Run")).status == 405
    assert (await http.post(f"{web.url}{RPC}Nothing", json={})).status == 404
    assert (await http.post(f"{web.url}{RPC}RunStream", json={})).status == 415
    unframed = await http.post(f"{web.url}{RPC}RunStream", data="{}", headers=STREAM)
    assert b"one uncompressed frame" in await unframed.read()


async def held_stream(server, http, model, **fields):
    model.script(Say("first", gate := Gate()))
    body = framed(json.dumps({"task": "hi", **fields}).encode())
    response = await http.post(f"{server.url}{RPC}RunStream", data=body, headers=STREAM)
    while "delta" not in (event := json.loads((await read_frame(response))[1])["event"]):
        pass
    return response, event["sessionId"], gate


async def test_a_caller_that_goes_away_ends_its_turn_only_if_it_asked(web, http, model):
    for abort, end in ((False, "COMPLETED"), (True, "INTERRUPTED")):
        response, session_id, gate = await held_stream(web, http, model, abort_on_cancel=abort)
        response.close()
        await gate.abandoned() if abort else gate.open()
        assert ending(await web.api.wait(session_id)) == end


async def test_a_deadline_ends_the_call(web, http, model):
    model.script(Say(Gate()))
    headers = {"connect-timeout-ms": "50"}
    response = await http.post(f"{web.url}{RPC}Run", json={"task": "hi"}, headers=headers)
    assert (response.status, (await response.json())["code"]) == (504, "deadline_exceeded")


async def test_a_shutdown_ends_a_stream_with_an_error(web, http, model):
    response, _, _ = await held_stream(web, http, model)
    await web.stop()
    flags, last = list(frames_in(await response.read()))[-1]
    assert (flags, json.loads(last)["error"]["code"]) == (2, "unavailable")
