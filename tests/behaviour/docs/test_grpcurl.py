"""Real grpcurl against a real server: reflection, and every call that the docs show."""

import re

import pytest

from tests.behaviour.docs.grpcurl import Shell, calls_in
from tests.support.calls import kinds, read_all, read_until, tool
from tests.support.outside import ROOT
from tests.support.scripted import Say, Use
from turnkeep.v1 import agent_runtime_pb2
from turnkeep_server.api.grpc import reflection

PAGES = [
    page
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
    if calls_in(page.read_text())
]
RUNTIME = agent_runtime_pb2.DESCRIPTOR.services_by_name["AgentRuntimeService"]


def use_each_tool_then_answer(sent):
    if sent.tools and sent.messages[-1].role == "user":
        return Say(calls=[Use(name) for name in sent.tools])
    return Say("An answer.")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
async def test_every_call_on_the_page_works(server, model, page):
    model.respond = use_each_tool_then_answer
    shell, text = Shell(server.address), page.read_text()
    calls = calls_in(text)
    assert len(calls) == len(re.findall(r"^\W*grpcurl -", text, re.MULTILINE))
    for call in calls:
        assert "AGENT_STATE_FAILED" not in await shell.run(call), call


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
async def test_either_version_of_reflection_is_enough(serve, monkeypatch, version):
    service = f"grpc.reflection.{version}.ServerReflection"
    assert service in reflection._SERVICES
    monkeypatch.setattr(reflection, "_SERVICES", (service,))
    shell, grpcurl = Shell((await serve()).address), "grpcurl -plaintext 127.0.0.1:50051"

    listed = (await shell.run(f"{grpcurl} list")).split()
    assert {service, RUNTIME.full_name, "grpc.health.v1.Health"} <= set(listed)
    described = await shell.run(f"{grpcurl} describe")
    assert [each.name for each in RUNTIME.methods if f"rpc {each.name} " not in described] == []
    assert "string task = 1" in await shell.run(f"{grpcurl} describe turnkeep.v1.RunRequest")
    refusal = await shell.run(f"{grpcurl} {RUNTIME.full_name}/Run  # fails with InvalidArgument")
    assert '"reason": "ERROR_REASON_INVALID_FIELD"' in refusal and '"field": "task"' in refusal


async def test_the_events_of_a_turn_are_those_that_the_page_lists(api, model):
    listed = re.search(
        r"```text\n(user_message.*?)```", (ROOT / "docs/reference/api.md").read_text(), re.S
    )
    model.script(Say("so", calls=[Use("add")]), Say("done"))
    stream = api.RunStream(task="hi", config={"client_tools": [tool()]})
    events = await read_until(stream, "tool_requested")
    await api.answer(events[0].session_id, events[-1].tool_requested.call)
    assert kinds(events + await read_all(stream)) == re.findall(r"[a-z_]+", listed[1])
