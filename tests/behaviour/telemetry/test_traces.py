import json
import sys

import pytest

from tests.support.calls import read_until, refused, tool
from tests.support.outside import ROOT
from tests.support.plans import allow, ask, calling, plan, use
from tests.support.scripted import Fail, Gate, Say
from turnkeep import v1
from turnkeep_server.telemetry import content

TRACE, CALLER = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
SAMPLED = [("traceparent", f"00-{TRACE}-{CALLER}-01"), ("tracestate", "shop=1")]
RPC = "turnkeep.v1.AgentRuntimeService/"
FAILED = 2  # OTLP's status code.
AGENTS = """
[agents.lead]
tools = ["agent:helper"]
client_tools = [{name = "add"}]
[agents.helper]
description = "Helps."
"""


async def test_one_tree_holds_a_tool_a_subagent_and_a_takeover(
    collector, spawn, serve, model, postgres, server_log
):
    store, gate = postgres.new_database(), Gate()
    model.script(
        calling("add"),
        calling("agent:helper", task="help"),
        Say("lost", gate),
        Say("helped"),
        Say("done"),
    )
    environ = collector.environ("grpc") | {"OTEL_BSP_SCHEDULE_DELAY": "20"}
    first = await spawn(AGENTS, store=store, environ=environ, flags=["--lease-seconds", "1"])
    config = v1.AgentConfig(agent_id="lead")
    started = await first.api.Start(task="go", config=config, user_id="ana", metadata=SAMPLED)
    waiting = await first.api.wait(started.session_id)
    await first.api.answer(started.session_id, waiting.pending_tool_calls[0])
    await gate.reached()
    await collector.wait_for("chat scripted", 2)
    await first.kill()

    second = await serve(AGENTS, store=store, environ=collector.environ())
    assert (await second.api.wait(started.session_id)).output == "done"
    assert (await second.api.status(started.session_id)).trace_id == TRACE
    await second.stop()

    assert collector.tree(CALLER) == [
        RPC + "Start",
        "  invoke_agent lead",
        "    chat scripted",
        "    execute_tool add",
        "    chat scripted",
        "    execute_tool agent:helper",
        "      invoke_agent helper",
        "        chat scripted",
        "    takeover",
        "    chat scripted",
    ]
    ours = [span for span in collector.spans if span.trace_id == TRACE]
    assert len({span.id for span in ours}) == len(ours) == 10
    assert {span.raw.trace_state for span in ours} == {"shop=1"}
    assert len({span.resource["service.instance.id"] for span in ours}) == 2
    turn, added = collector.only("invoke_agent lead"), collector.only("execute_tool add")
    assert turn.raw.start_time_unix_nano < added.raw.start_time_unix_nano
    assert added.raw.end_time_unix_nano < turn.raw.end_time_unix_nano
    assert (turn["turnkeep.turn.id"], turn["gen_ai.usage.input_tokens"]) == (started.turn_id, 40)
    assert {span["user.id"] for span in ours if span.name not in (RPC + "Start", "takeover")} == {
        "ana"
    }
    assert added["gen_ai.tool.call.id"] == waiting.pending_tool_calls[0].id
    (line,) = [entry for entry in server_log if entry["event"] == "took over a turn"]
    assert (line["turn_id"], line["trace_id"], line["cause"]) == (started.turn_id, TRACE, "crash")
    points = collector.metrics["turnkeep.takeovers"].sum.data_points
    assert [p.attributes[0].value.string_value for p in points if p.as_int == 1] == ["crash"]


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
async def test_a_chat_span_says_where_time_and_money_went(collector, serve, model, protocol):
    toml = '[providers.openai]\nfirst_backoff = "1ms"\nprices.scripted = {input = 2, output = 10}'
    server = await serve(toml, environ=collector.environ(protocol))
    model.script(Fail(503), Say("hello", usage=(1000, 100, 30, 7)))
    result = await server.api.run(config=v1.AgentConfig(temperature=0.5))
    await server.stop()

    chat = collector.only("chat scripted")
    seconds = (chat.raw.end_time_unix_nano - chat.raw.start_time_unix_nano) / 1e9
    waited = chat.attributes.pop("turnkeep.waited")
    assert (
        0 < waited < waited + chat.attributes.pop("gen_ai.response.time_to_first_chunk") < seconds
    )
    assert chat.attributes == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "scripted",
        "gen_ai.request.stream": True,
        "gen_ai.request.temperature": 0.5,
        "gen_ai.conversation.id": result.session_id,
        "gen_ai.response.finish_reasons": ["stop"],
        "gen_ai.usage.input_tokens": 1000,
        "gen_ai.usage.output_tokens": 100,
        "gen_ai.usage.cache_read.input_tokens": 30,
        "gen_ai.usage.reasoning.output_tokens": 7,
        "turnkeep.cost.usd": 0.003,
        "turnkeep.retries": 1,
    }
    assert [event.name for event in chat.raw.events] == ["retry"]
    assert chat.resource["service.name"] == "turnkeep"
    assert collector.tree("") == [RPC + "Run", "  invoke_agent", "    chat scripted"]
    assert collector.metrics["turnkeep.cost.usd"].sum.data_points[0].as_double == 0.003


async def test_a_failed_turn_marks_its_spans_and_logs_one_line(collector, serve, model, server_log):
    server = await serve(environ=collector.environ())
    model.script(Fail(401))
    result = await server.api.run(metadata=SAMPLED)
    with refused("NOT_FOUND", "SESSION_NOT_FOUND"):
        await server.api.status("ses_unknown")
    await server.stop()

    for span in (collector.only("chat scripted"), collector.only("invoke_agent")):
        assert (span.raw.status.code, span["error.type"]) == (FAILED, "PROVIDER_AUTHENTICATION")
    status = collector.only(RPC + "Status")
    assert (status["rpc.response.status_code"], status.raw.status.code) == ("NOT_FOUND", 0)
    (line,) = [entry for entry in server_log if entry["event"] == "a turn failed"]
    ids = line["session_id"], line["turn_id"], line["trace_id"]
    assert ids == (result.session_id, result.turn_id, TRACE)


async def test_every_span_ends_when_a_stream_is_cancelled(collector, serve, model, caplog):
    server = await serve(environ=collector.environ())
    stream = server.api.RunStream(task="hold on")
    session_id = (await read_until(stream, "delta"))[-1].session_id
    stream.cancel()
    assert (await collector.wait_for(RPC + "RunStream"))["rpc.response.status_code"] == "CANCELLED"
    await server.api.Interrupt(session_id=session_id)
    assert (await collector.wait_for("invoke_agent"))["turnkeep.outcome"] == "interrupted"
    assert (await collector.wait_for("chat scripted"))["turnkeep.outcome"] == "cancelled"
    assert [each.getMessage() for each in caplog.records if "opentelemetry" in each.name] == []


async def test_a_queued_turn_has_its_own_trace_and_a_fork_has_none(collector, serve, model):
    server = await serve(environ=collector.environ())
    api, config = server.api, v1.AgentConfig(client_tools=[tool()], require_approval=["add"])
    session_id = (await api.Start(task=plan(use("add")), config=config)).session_id
    asked = (await api.wait(session_id)).pending_approvals[0]
    queued = await api.SendMessage(session_id=session_id, message="next", metadata=SAMPLED)
    assert (await api.status(session_id)).trace_id not in ("", TRACE)
    await allow(api, session_id, asked)
    await api.answer(session_id, asked, "no", is_error=True)
    await api.wait(session_id, turn_id=queued.turn_id)
    assert (await api.status(session_id)).trace_id == TRACE
    assert (await api.ForkSession(session_id=session_id)).session.trace_id == ""
    await server.stop()

    assert collector.tree(CALLER) == [RPC + "SendMessage", "  invoke_agent", "    chat scripted"]
    first, second = collector.named("invoke_agent")
    assert first["turnkeep.waited"] == 0 < second["turnkeep.waited"]
    added = collector.only("execute_tool add")
    assert (added.parent_id, added["error.type"]) == (first.id, "TOOL_ERROR")
    assert added["turnkeep.waited"] > 0


@pytest.mark.parametrize("flags", ["01", "00"])
async def test_a_worker_gets_the_calls_span_and_the_callers_sampling(collector, serve, flags):
    server = await serve(environ=collector.environ())
    api, config = server.api, v1.AgentConfig(client_tools=[tool(queue="jobs")])
    metadata = [("traceparent", f"00-{TRACE}-{CALLER}-{flags}")]
    started = await api.Start(task=plan(use("add")), config=config, metadata=metadata)
    job = await api.PollToolCall(queue="jobs", worker_id="w")
    await api.RespondToolCall(token=job.token, result=v1.ToolResult(content="3"))
    await api.wait(started.session_id)
    shown = (await api.status(started.session_id)).trace_id
    await server.stop()

    _, trace_id, span_id, given_flags = job.trace_context["traceparent"].split("-")
    assert (trace_id, given_flags) == (TRACE, flags)
    assert [span for span in collector.spans if "ToolWorker" in span.name] == []
    if flags == "01":
        called = collector.only("execute_tool add")
        assert (called.id, called["turnkeep.worker.id"], shown) == (span_id, "w", TRACE)
    else:
        assert ([span for span in collector.spans if span.trace_id == TRACE], shown) == ([], "")


async def test_the_operators_sampler_applies(collector, serve, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "parentbased_always_off")
    server = await serve(environ=collector.environ())
    await server.api.run()
    await server.api.run(metadata=[("traceparent", "nonsense")])
    await server.api.run(metadata=SAMPLED)
    await server.stop()
    assert [span.trace_id for span in collector.spans] == [TRACE] * 3


async def test_the_trace_reaches_an_mcp_server_a_cli_and_a_peer(collector, serve, tmp_path):
    def command(script):
        return json.dumps([sys.executable, str(ROOT / "tests" / script)])

    toml = f"""
        [server]
        data_dir = "data"
        [mcp.m]
        command = {command("support/faulty_mcp_server.py")}
        [backends.claude-code]
        command = {command("support/fake_cli.py")}
    """
    server = await serve(toml, environ=collector.environ())
    peer = v1.AgentConfig(tools=["message_peer"])
    peer_id = (await server.api.run(session_key="team/b", config=peer)).session_id
    task = plan(
        use("m.echo"),
        use("backend:claude-code", task="say(os.environ['TRACEPARENT'])"),
        use("message_peer", to="b", message="hi"),
    )
    config = v1.AgentConfig(tools=["m.echo", "backend:claude-code", "message_peer"])
    result = await server.api.run(task, session_key="team/a", config=config, metadata=SAMPLED)
    await server.api.wait(peer_id)
    await server.stop()

    received = map(json.loads, (tmp_path / "received.jsonl").read_text().splitlines())
    (meta,) = [each["params"]["_meta"] for each in received if each.get("method") == "tools/call"]
    assert meta["traceparent"] == f"00-{TRACE}-{collector.only('execute_tool m.echo').id}-01"
    assert meta["tracestate"] == "shop=1"
    assert f"00-{TRACE}-{collector.only('invoke_agent claude-code').id}-01" in result.output
    sent = collector.only("execute_tool message_peer")
    assert collector.tree(sent.id) == ["invoke_agent", "  chat scripted"]


@pytest.mark.parametrize("opted_in", [False, True])
async def test_prompts_and_results_are_sent_only_if_asked_for(collector, serve, model, opted_in):
    toml = f"{AGENTS}[telemetry]\ncapture_content = {json.dumps(opted_in)}"
    server = await serve(toml, environ=collector.environ())
    config = v1.AgentConfig(tools=["agent:helper"], system_prompt="PRIVATE rules")
    await server.api.run(plan(ask("helper", "PRIVATE " * 1000)), config=config)
    model.script(Fail(400, "cannot read PRIVATE"))
    assert "PRIVATE" in (await server.api.run()).error.message
    await server.stop()

    assert (b"PRIVATE" in collector.received) == opted_in
    if opted_in:
        called, last = (
            collector.only("execute_tool agent:helper"),
            collector.named("chat scripted")[2],
        )
        assert len(called["gen_ai.tool.call.arguments"]) == content.TEXT_CHARACTERS + 1
        assert called["gen_ai.tool.call.result"].startswith("echo: PRIVATE")
        sent = json.loads(last["gen_ai.input.messages"])
        assert [each["parts"][0]["type"] for each in sent] == [
            "text",
            "tool_call",
            "tool_call_response",
        ]
        assert json.loads(last["gen_ai.output.messages"])[0]["finish_reason"] == "stop"
        assert json.loads(last["gen_ai.system_instructions"])[0]["content"] == "PRIVATE rules"
