import asyncio
import contextlib
import signal
import threading

import grpc
import pytest

from tests.support.calls import of_kind, read_until, tool
from tests.support.scripted import Say, Use
from turnkeep import v1
from turnkeep.client import AsyncClient, CallError, FunctionTool, Unavailable
from turnkeep.client._async_link import AsyncLink
from turnkeep.client._sync_link import Link
from turnkeep.context import ToolContext, ToolError, WorkerContext

PATIENCE = 20
QUICK_HEARTBEATS = 'server.worker_heartbeat = "500ms"'


@contextlib.asynccontextmanager
async def working(client, *tools, **options):
    worker = client.worker("jobs", tools, **options)
    running = asyncio.ensure_future(worker.run())
    try:
        yield running
    finally:
        await stop(worker)
        await running


async def stop(worker):
    if stopping := worker.stop():  # The blocking worker's methods are run on threads.
        await stopping


def queued(*names):
    return v1.AgentConfig(client_tools=[tool(name, queue="jobs") for name in names])


async def test_a_worker_runs_plain_and_async_functions_with_their_context(client, model):
    def whose(call: ToolContext):
        return [call.call_id, call.session_id, call.context["customer"]]

    async def refuse():
        raise ToolError("Not today.")

    model.script(Say(calls=[Use("whose"), Use("refuse")]), Say("done"))
    tools = [FunctionTool(whose, queue="jobs"), FunctionTool(refuse, queue="jobs")]
    async with working(client, whose, refuse):
        result = await client.run("hi", tools=tools, context_json='{"customer": 7}')
    assert {each.name: (each.content, each.is_error) for each in result.tool_results} == {
        "whose": (f'["{result.tool_calls[0].id}","{result.session_id}",7]', False),
        "refuse": ("Not today.", True),
    }


async def test_a_worker_runs_as_many_calls_at_once_as_it_may_and_no_more(client, api, model):
    together = threading.Barrier(2, timeout=PATIENCE)
    model.script(Say(calls=[Use("meet")] * 4), Say("done"))

    def meet():
        together.wait()

    async with working(client, meet, concurrency=2):
        result = await api.run(config=queued("meet"))
    assert [each.is_error for each in result.tool_results] == [False] * 4
    out = 0
    for event in await api.log(result.session_id):
        out += event.HasField("tool_started") - event.HasField("tool_finished")
        assert out <= 2


async def test_a_plain_function_hears_of_a_cancellation_and_its_result_is_kept(
    serve, connect, model
):
    server, started = await serve(QUICK_HEARTBEATS), threading.Event()

    def slow(call: WorkerContext):
        started.set()
        return call.cancelled.wait(PATIENCE)

    model.script(Say(calls=[Use("slow")]))
    async with working(connect(server.address), slow):
        turn = await server.api.Start(task="hi", config=queued("slow"))
        assert await asyncio.to_thread(started.wait, PATIENCE)
        await server.api.Interrupt(session_id=turn.session_id)
    (late,) = of_kind(await server.api.log(turn.session_id), "late_tool_result")
    assert late.result.content == "true"


@pytest.mark.parametrize("how", ["interrupt", "cancel"])
async def test_an_async_function_is_cancelled_and_no_task_is_left(serve, model, how):
    server, started, cancelled = await serve(QUICK_HEARTBEATS), asyncio.Event(), asyncio.Event()

    async def slow():
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    model.script(Say(calls=[Use("slow")]))
    async with AsyncClient(server.address) as client, asyncio.timeout(PATIENCE):
        running = asyncio.create_task(client.worker("jobs", [slow]).run())
        turn = await server.api.Start(task="hi", config=queued("slow"))
        await started.wait()
        if how == "interrupt":
            await server.api.Interrupt(session_id=turn.session_id)
        else:
            running.cancel()
        await cancelled.wait()
    await asyncio.wait([running], timeout=PATIENCE)
    assert running.done() and running.cancelled() == (how == "cancel")
    assert [task for task in asyncio.all_tasks() if "AsyncWorker" in repr(task)] == []


async def test_a_stopped_worker_answers_the_call_that_it_has(client, api, model):
    release = threading.Event()

    def slow():
        return release.wait(PATIENCE)

    def note():
        return "taken"

    model.script(Say(calls=[Use("slow"), Use("note")]), Say("done"))
    worker = client.worker("jobs", [slow, note])
    running = asyncio.ensure_future(worker.run())
    turn = await api.Start(task="hi", config=queued("slow", "note"))
    await read_until(api.Watch(session_id=turn.session_id), "tool_finished")
    await stop(worker)
    assert not running.done()
    release.set()
    await running
    assert [each.content for each in (await api.wait(turn.session_id)).tool_results] == [
        "taken",
        "true",
    ]


async def test_a_worker_rides_out_a_restart_mid_call_however_long(spawn, connect, model):
    server, started, killed, runs = await spawn(), threading.Event(), threading.Event(), []

    def charge():
        runs.append(1)
        started.set()
        return killed.wait(PATIENCE)

    model.script(Say(calls=[Use("charge")]), Say(calls=[Use("charge")]), Say("done"))
    async with working(connect(server.address, retry_for=0), charge):
        turn = await server.api.Start(task="hi", config=queued("charge"))
        assert await asyncio.to_thread(started.wait, PATIENCE)
        await server.signal(signal.SIGKILL)
        killed.set()
        await server.start()
        result = await server.api.wait(turn.session_id, wait_for_ready=True)
    assert ([each.content for each in result.tool_results], runs) == (["true"] * 2, [1, 1])


async def test_a_call_withdrawn_while_its_arguments_are_fetched_is_not_run(
    client, api, model, monkeypatch
):
    taken, interrupted, runs = threading.Event(), threading.Event(), []

    def charge(note: str):
        runs.append(note)

    def fill_late(link, *given, fill=Link.fill):
        taken.set()
        assert interrupted.wait(PATIENCE)
        fill(link, *given)

    async def fill_later(link, *given, fill=AsyncLink.fill):
        taken.set()
        assert await asyncio.to_thread(interrupted.wait, PATIENCE)
        await fill(link, *given)

    monkeypatch.setattr(Link, "fill", fill_late)
    monkeypatch.setattr(AsyncLink, "fill", fill_later)
    model.script(Say(calls=[Use("charge", {"note": "x" * 300_000})]))
    async with working(client, charge):
        turn = await api.Start(task="hi", config=queued("charge"))
        assert await asyncio.to_thread(taken.wait, PATIENCE)
        await api.Interrupt(session_id=turn.session_id)
        interrupted.set()
    assert runs == []


async def test_a_worker_that_cannot_poll_raises(client, connect, unused_tcp_port):
    with pytest.raises(CallError) as refusal:
        await client.worker("", []).run()
    assert (refusal.value.code, refusal.value.field) == (grpc.StatusCode.INVALID_ARGUMENT, "queue")
    with pytest.raises(Unavailable):
        await connect(f"127.0.0.1:{unused_tcp_port}", retry_for=0.1).worker("jobs", []).run()
