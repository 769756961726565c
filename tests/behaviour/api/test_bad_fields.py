"""A wrong field is refused by name, before anything is stored."""

import math
import re
import socket

import grpc
import pytest
from google.rpc import code_pb2, error_details_pb2

from tests.support.calls import details, read_all, refused, tool
from tests.support.outside import ROOT
from turnkeep import v1
from turnkeep_server.api.statuses import code_for
from turnkeep_server.base import limits

INVALID = ("INVALID_ARGUMENT", "INVALID_FIELD")
TOO_LARGE = ("RESOURCE_EXHAUSTED", "TOO_LARGE")
BAD_SCHEMA = ("INVALID_ARGUMENT", "INVALID_SCHEMA", "config.client_tools[0].input_schema_json")
NO_SESSION = ("NOT_FOUND", "SESSION_NOT_FOUND")
TEXT_FILE = {"media_type": "text/plain", "data": b"text"}
UNKNOWN_FIELD = b"\xf8\x07\x01"


def config(**fields):
    return {"config": v1.AgentConfig(**fields)}


def schema(text):
    return config(client_tools=[v1.ToolSpec(name="t", input_schema_json=text)])


def out_of_range(name, *values):
    return [(config(**{name: value}), *INVALID, f"config.{name}") for value in values]


BAD_TASKS = [
    *[({"task": text}, *INVALID, "task") for text in ("", " \n")],
    ({"session_id": "a", "session_key": "b"}, *INVALID, "session_key"),
    *[({name: "a\0"}, *INVALID, name) for name in ("session_id", "session_key", "request_id")],
    *[({name: "é" * 257}, *TOO_LARGE, name) for name in ("session_key", "request_id")],
    ({"session_id": "ses_unknown"}, *NO_SESSION, None),
    ({"on_busy": 99}, *INVALID, "on_busy"),
    *[({"context_json": text}, *INVALID, "context_json") for text in ("{", "NaN", "[" * 50_000)],
    ({"context_json": f'"{"x" * limits.CONTEXT_BYTES}"'}, *TOO_LARGE, "context_json"),
    *[({"labels": {key: "v"}}, *INVALID, "labels") for key in ("", "a\0")],
    ({"labels": {"k": "v" * 513}}, *TOO_LARGE, "labels['k']"),
    ({"labels": {str(n): "" for n in range(65)}}, *TOO_LARGE, "labels"),
    ({"attachments": [TEXT_FILE] * 101}, *TOO_LARGE, "attachments"),
    ({"attachments": [{"media_type": "text/plain"}]}, *INVALID, "attachments[0]"),
    ({"attachments": [{"data": b"x"}]}, *INVALID, "attachments[0].media_type"),
    (
        {"attachments": [TEXT_FILE, {"media_type": "image/png", "data": b"no image"}]},
        *("INVALID_ARGUMENT", "INVALID_ATTACHMENT", "attachments[1]"),
    ),
    (
        {"attachments": [{"media_type": "text/plain", "blob_id": "blob_1"}]},
        *("NOT_FOUND", "BLOB_NOT_FOUND", None),
    ),
    *out_of_range("temperature", math.nan, math.inf, -0.1, 2.1),
    *out_of_range("max_iterations", 0, -1, 10_001),
    *out_of_range("max_output_tokens", 0, -1),
    *out_of_range("reasoning_effort", "", "HIGH"),
    *out_of_range("model", "", "openai:a\0"),
    *out_of_range("tool_choice", "required"),
    *[
        (config(model=name), "INVALID_ARGUMENT", "UNKNOWN_MODEL", "config.model")
        for name in ("nobody:model", "gpt", "openai:", "local:/etc")
    ],
    (config(tool_choice="absent"), "INVALID_ARGUMENT", "UNKNOWN_TOOL", "config.tool_choice"),
    (config(system_prompt="x" * limits.CONFIG_BYTES), *TOO_LARGE, "config"),
    ({"config": v1.AgentConfig.FromString(UNKNOWN_FIELD)}, *INVALID, "config"),
    (config(client_tools=[v1.ToolSpec.FromString(b"\n\1t" + UNKNOWN_FIELD)]), *INVALID, "config"),
    (config(client_tools=[tool("a"), tool("a")]), *INVALID, "config.client_tools[1].name"),
    (config(client_tools=[tool(f"t{n}") for n in range(513)]), *TOO_LARGE, "config.client_tools"),
    *[
        (config(client_tools=[tool(name)]), *INVALID, "config.client_tools[0].name")
        for name in ("", " ", "a\nb", "a\0", "x" * 129)
    ],
    *[
        (config(client_tools=[tool(timeout=wait)]), *INVALID, "config.client_tools[0].timeout")
        for wait in ({}, {"seconds": -1}, {"seconds": 2**62}, {"seconds": 1, "nanos": -1})
    ],
    *[
        (schema(text), *BAD_SCHEMA)
        for text in (
            "{",
            '{"type":"nonsense"}',
            '{"type":"string"}',
            '{"properties":{"a":{"pattern":"("}}}',
            '{"properties":{"a":' * 5000 + "{}" + "}}" * 5000,
        )
    ],
]


@pytest.mark.parametrize("rpc", ["Run", "RunStream", "Start"])
async def test_a_bad_task_is_refused_and_leaves_no_trace(api, model, subtests, rpc):
    for fields, *refusal in BAD_TASKS:
        with subtests.test(repr(fields)[:80]), refused(*refusal):
            call = getattr(api, rpc)(**{"task": "hi"} | fields)
            await (read_all(call) if rpc == "RunStream" else call)
    assert not (await api.ListSessions()).sessions
    assert not model.requests


async def test_a_schema_causes_no_fetch(api):
    with socket.create_server(("127.0.0.1", 0)) as host:
        url = f"http://127.0.0.1:{host.getsockname()[1]}/schema"
        with refused(*BAD_SCHEMA):
            await api.run(**config(client_tools=[tool("t", {"properties": {"a": {"$ref": url}}})]))
        host.setblocking(False)
        with pytest.raises(BlockingIOError):
            host.accept()


async def test_a_bad_command_leaves_the_session_as_it_was(api, subtests):
    session_id = (await api.run()).session_id
    before = await api.log(session_id)
    past_the_end = ("OUT_OF_RANGE", "CURSOR_OUT_OF_RANGE", "after_sequence")
    for rpc, fields, *refusal in [
        ("SendMessage", {}, *INVALID, "message"),
        ("Run", {"task": "hi", **config(model="a:b")}, "INVALID_ARGUMENT", "UNKNOWN_MODEL"),
        ("Wait", {"turn_id": "turn_unknown"}, "NOT_FOUND", "TURN_NOT_FOUND"),
        ("Interrupt", {"reason": "x" * 8193}, *TOO_LARGE, "reason"),
        ("SubmitToolResult", {}, *INVALID, "results"),
        ("SubmitToolResult", {"results": [{}]}, *INVALID, "results[0].tool_call_id"),
        ("SubmitToolResult", {"results": [{}] * 1025}, *TOO_LARGE, "results"),
        ("ListEvents", {"page_size": -1}, *INVALID, "page_size"),
        ("ReadBlob", {}, *INVALID, "blob_id"),
        ("ReadBlob", {"blob_id": "blob_unknown"}, "NOT_FOUND", "BLOB_NOT_FOUND"),
        ("RunStream", {"task": "hi", "after_sequence": 2**62}, *past_the_end),
        *[
            (rpc, {"after_sequence": cursor}, *refusal)
            for rpc in ("Wait", "Watch", "ListEvents")
            for cursor, refusal in (
                (-1, (*INVALID, "after_sequence")),
                (len(before) + 1, past_the_end),
            )
        ],
    ]:
        with subtests.test(f"{rpc} {fields}"[:80]), refused(*refusal):
            await finish(getattr(api, rpc)(session_id=session_id, **fields))
    assert await api.log(session_id) == before


async def finish(call):
    return await (read_all(call) if hasattr(call, "read") else call)


async def test_every_rpc_on_a_session_needs_one_that_exists(api, subtests):
    existing = (await api.run()).session_id
    for rpc, fields in {
        **{rpc: {} for rpc in ("Status", "Wait", "Watch", "ListEvents")},
        **{rpc: {} for rpc in ("Pause", "Resume", "Interrupt", "Stop")},
        "SendMessage": {"message": "hi"},
        "ReadBlob": {"blob_id": "blob_1"},
        "SubmitToolResult": {"results": [{"tool_call_id": "call_1"}]},
    }.items():
        for session_id, refusal in [
            ("", (*INVALID, "session_id")),
            ("a\0", (*INVALID, "session_id")),
            *[(unknown, NO_SESSION) for unknown in ("ses_unknown", ".", f"{existing}.child")],
        ]:
            with subtests.test(f"{rpc} {session_id!r}"), refused(*refusal):
                await finish(getattr(api, rpc)(session_id=session_id, **fields))


async def test_a_provider_with_no_key_is_refused_with_what_to_set(serve):
    server = await serve(environ={"ANTHROPIC_API_KEY": "", "ANTHROPIC_BASE_URL": ""})
    with refused("FAILED_PRECONDITION", "PROVIDER_NOT_CONFIGURED") as caught:
        await server.api.CreateSession(**config(model="anthropic:m"))
    assert "ANTHROPIC_API_KEY" in caught.value.details()


@pytest.mark.parametrize("data", [b"\xff\xff\xff", b"\n\2\xff\xfe"], ids=["garbage", "not UTF-8"])
async def test_bytes_that_are_no_request_are_refused(api, data):
    with refused(*INVALID):
        await api.channel.unary_unary("/turnkeep.v1.AgentRuntimeService/Run")(data)


async def test_a_request_over_the_limit_is_refused(api):
    with pytest.raises(grpc.aio.AioRpcError) as caught:
        await api.run("x" * limits.REQUEST_BYTES)
    assert caught.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED


async def test_an_error_that_quotes_a_long_input_keeps_its_code_and_stays_under_4_kib(api):
    for character in ("x", "%", "\U0001f600", "\x7f"):
        long = character * 20_000
        for fields, refusal in [
            (config(tool_choice=long), ("INVALID_ARGUMENT", "UNKNOWN_TOOL")),
            (schema(f'{{"properties":{{"{long}":{{"type":"{long}"}}}}}}'), BAD_SCHEMA),
        ]:
            with refused(*refusal) as caught:
                await api.run(**fields)
            message = caught.value.details().encode()
            escaped = sum(1 if 32 <= byte < 127 and byte != ord("%") else 3 for byte in message)
            in_base64 = len(caught.value.trailing_metadata()["grpc-status-details-bin"]) * 4 / 3
            assert escaped + in_base64 < 4096


async def test_a_fault_in_the_server_is_internal_and_its_details_stay_in_the_log(
    server, server_log, monkeypatch
):
    monkeypatch.setattr(server.parts.store, "head", lambda *_: {}["a secret"])
    with refused("INTERNAL", "INTERNAL") as caught:
        await server.api.status("ses_1")
    assert "secret" not in caught.value.details()
    assert details(caught.value, error_details_pb2.RetryInfo) is None
    assert server_log.pop()["log_level"] == "error"


def test_each_reason_has_the_code_that_its_comment_names():
    source = (ROOT / "protos/turnkeep/v1/errors.proto").read_text()
    comments = re.findall(r"  // (.*)\n(?:  //.*\n)*  (ERROR_REASON_\w+) =", source)
    assert [name for _, name in comments] == v1.ErrorReason.keys()
    for comment, name in comments[1:]:
        if not comment.startswith("A failed turn"):
            code = code_pb2.Code.Name(code_for(v1.ErrorReason.Value(name)))
            assert re.match(rf"{code}[:,]", comment), name
