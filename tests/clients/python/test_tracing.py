import asyncio
import subprocess
import sys

import grpc
import pytest
from opentelemetry import trace

from tests.support.calls import tool
from tests.support.scripted import Say, Use
from tests.support.servers import PYTHONPATH
from tests.support.stub_server import started, stub_server
from turnkeep import v1
from turnkeep.client._work import Job

PARENT = f"00-{7:032x}-{9:016x}-01"


@pytest.mark.parametrize("how", ["run", "stream"])
async def test_a_call_carries_the_current_span_also_when_retried(connect, how):
    state = trace.TraceState([("shop", "1")])
    span = trace.NonRecordingSpan(trace.SpanContext(7, 9, False, trace.TraceFlags(1), state))
    async with stub_server([grpc.StatusCode.CANCELLED], [started()]) as stub:
        client = connect(stub.address)
        with trace.use_span(span):
            if how == "run":
                await client.run("hi")
            else:
                assert len([event async for event in client.stream("hi")]) == 2
        assert (stub.metadata["traceparent"], stub.metadata["tracestate"]) == (PARENT, "shop=1")
        await client.run("hi")
        assert "traceparent" not in stub.metadata


async def test_a_workers_function_runs_inside_its_calls_span(client, api, model, monkeypatch):
    def where():
        return trace.get_current_span().get_span_context().span_id

    def traced(job, taken, original=Job.__init__):  # This server exports no spans.
        taken.trace_context["traceparent"] = PARENT
        original(job, taken)

    monkeypatch.setattr(Job, "__init__", traced)
    model.script(Say(calls=[Use("where")]), Say("done"))
    running = asyncio.ensure_future(client.worker("jobs", [where]).run())
    result = await api.run(config=v1.AgentConfig(client_tools=[tool("where", queue="jobs")]))
    await client.close()
    await running
    assert result.tool_results[0].content == "9"


def test_a_program_that_does_not_trace_never_loads_opentelemetry():
    program = (
        "import sys; from turnkeep.client import Client; Client()._link.connection.metadata;"
        "sys.exit('opentelemetry' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], env={"PYTHONPATH": PYTHONPATH}, check=True)
