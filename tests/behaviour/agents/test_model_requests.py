"""`GetModelRequest` gives the bytes that the provider got."""

import asyncio
import json
from unittest.mock import Mock

import msgspec
import pytest

from tests.behaviour.agents.test_compaction import KNOWN, SmallModel, flood, is_summary, talk
from tests.support.calls import of_kind, read_until, refused, tool
from tests.support.effects import TOOLS
from tests.support.mcp_servers import faulty
from tests.support.plans import ask, children, plan, use
from tests.support.scripted import FORMATS, Fail, Say
from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.models.local import LocalModels, embedded
from turnkeep_server.models.local.protocol import Finished, Ready, Text


async def requests_of(api, session_id):
    return [
        await api.GetModelRequest(session_id=session_id, message_id=reply.message_id)
        for reply in of_kind(await api.log(session_id), "assistant_message")
    ]


async def assert_exact(api, session_id, received):
    found = await requests_of(api, session_id)
    assert [each.body_json.encode() for each in found] == [each.body for each in received]
    assert {(each.exact, each.inexact_reason) for each in found} == {(True, "")}
    return found


@pytest.mark.parametrize("wire", FORMATS)
async def test_it_is_exact_through_tools_and_compactions(serve, model, wire):
    api = (await serve(TOOLS + KNOWN)).api
    SmallModel(model)
    [*_, last] = await talk(api, f"{wire}:known", [flood(1500, 900)] * 8)
    assert any(map(is_summary, model.requests))
    await assert_exact(api, last.session_id, [r for r in model.requests if not is_summary(r)])


async def test_it_outlasts_changes_to_the_agent_and_its_mcp_tools(
    serve, model, tmp_path, both_stores
):
    def settings(prompt):
        (tmp_path / "instructions.txt").write_text(f"Use it {prompt}.")
        listed = [{"name": "find", "description": prompt, "inputSchema": {"type": "object"}}]
        (tmp_path / "tools.json").write_text(json.dumps(listed))
        agent = f'[agents.default]\nsystem_prompt = "{prompt}"\ntools = ["kb.*"]\n'
        return agent + faulty()

    server = await serve(settings("briefly"))
    note = v1.Attachment(media_type="text/plain", name="a.txt", data=b"a note")
    first = await server.api.run("one", attachments=[note], instructions="In French.")
    await server.api.run("two", session_id=first.session_id)
    await server.stop()
    api = (await serve(settings("at length"))).api
    await api.run("three", session_id=first.session_id)
    assert [each.body.count(b"briefly") for each in model.requests] == [3, 3, 0]
    await assert_exact(api, first.session_id, model.requests)

    fork = await api.ForkSession(session_id=first.session_id, config={"temperature": 0.5})
    await api.run("four", session_id=fork.session.session_id)
    await assert_exact(api, fork.session.session_id, model.requests)
    await api.ReleaseSession(session_id=first.session_id)
    found = await requests_of(api, fork.session.session_id)
    assert [each.exact for each in found] == [False, False, False, True]
    assert "source is gone" in found[0].inexact_reason


async def test_it_is_that_of_the_fallback_or_of_the_amended_request(serve, model):
    server = await serve()
    config = v1.AgentConfig(
        model="anthropic:a",
        fallback_models=["openai:b"],
        temperature=0.5,
        provider_options_json='{"top_k": 3}',
        client_tools=[tool()],
    )
    refusal = Fail(400, "Unsupported parameter: 'temperature' is not supported with this model.")
    model.script(Fail(401), refusal, Say("at last"))
    result = await server.api.run(config=config)
    assert "temperature" not in model.requests[-1].json and len(model.requests) == 3
    await server.stop()  # What it had learnt is gone.
    [found] = await assert_exact((await serve()).api, result.session_id, model.requests[-1:])
    assert found.model == "openai:b"


async def test_steers_subagents_and_a_cut_off_reply(serve, model):
    api = (await serve("[agents.aide]")).api
    gates = model.respond.gates
    session = (await api.Start(task="hold a")).session_id
    await model.received(1)
    await api.SendMessage(session_id=session, message="also", on_busy=v1.ON_BUSY_STEER)
    gates["a"].open()
    await api.wait(session)
    await assert_exact(api, session, model.requests)

    caller = await api.run(plan(ask("aide", "help")), config={"tools": ["agent:aide"]})
    [child] = await children(api, caller.session_id)
    await assert_exact(api, child.session_id, model.requests[-2:-1])

    delta = await read_until(api.RunStream(task="hold b"), "delta")
    cut = delta[-1].session_id
    await api.Interrupt(session_id=cut)
    await api.wait(cut)
    [found] = await requests_of(api, cut)
    assert found.body_json.encode() == model.requests[-1].body
    assert not found.exact and "cut off" in found.inexact_reason
    with refused("NOT_FOUND", "MESSAGE_NOT_FOUND", "message_id"):
        await api.GetModelRequest(session_id=cut, message_id="msg_0")


async def test_credentials_are_hidden_and_changed_settings_are_admitted(serve, model):
    extra = '[providers.openai]\nextra_body = { gateway = { api_key = "s3cret" }, tier = "%s" }'
    server = await serve(extra % "gold")
    session = (await server.api.run(config={"model": "openai:m"})).session_id
    [found] = await requests_of(server.api, session)
    assert found.exact
    assert found.body_json.encode() == model.requests[0].body.replace(b"s3cret", b"[redacted]")
    await server.stop()
    [found] = await requests_of((await serve(extra % "iron")).api, session)
    assert not found.exact and "checksum" in found.inexact_reason


async def test_a_request_too_large_for_one_response_is_shortened(api):
    files = [v1.Attachment(media_type="text/plain", data=bytes([n]) * 900_000) for n in b"abcd"]
    session = (await api.run(attachments=files)).session_id
    [found] = await requests_of(api, session)
    assert len(found.body_json) <= limits.PAGE_BYTES and "more characters]" in found.body_json
    assert json.loads(found.body_json)["model"]
    assert not found.exact and "shortened" in found.inexact_reason


async def test_the_servers_tools_are_not_repeated_in_the_log(serve, model):
    server = await serve(TOOLS)
    config = {"tools": ["misbehave"]}
    session = (await server.api.run(plan(use("misbehave", how="flood")), config=config)).session_id
    await server.api.run("again", session_id=session)
    stored = await server.parts.store.records(session, 0, 100, limits.PAGE_BYTES)
    assert not any(b"Goes wrong" in each for each in stored)
    await assert_exact(server.api, session, model.requests)


@pytest.mark.parametrize("knows_tools", [False, True])
async def test_it_is_exact_for_an_embedded_model(serve, monkeypatch, knows_tools):
    reports, requests = asyncio.StreamReader(), Mock()
    for report in Ready(knows_tools), Text("Hello."), Finished(False, 9, 2):
        reports.feed_data(msgspec.json.encode(report) + b"\n")

    async def scripted_worker(source):
        return embedded._Worker(Mock(), reports, requests)

    monkeypatch.setattr(embedded, "_start", scripted_worker)
    monkeypatch.setattr(LocalModels, "check", lambda *_: None)  # It needs no engine.
    api = (await serve('[local.models]\nsmall = "scripted"\n')).api
    result = await api.run(config={"model": "local:small", "client_tools": [tool()]})
    [found] = await requests_of(api, result.session_id)
    assert (found.model, found.exact, found.inexact_reason) == ("local:small", True, "")
    requests.write.assert_called_once_with(found.body_json.encode() + b"\n")
