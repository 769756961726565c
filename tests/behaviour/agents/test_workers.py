import asyncio

import pytest

from tests.support.calls import kinds, of_kind, read_until, refused, tool
from tests.support.plans import allow, ask, ending, outcomes, plan, use
from tests.support.scripted.replies import PATIENCE
from turnkeep import v1
from turnkeep_server.api.handlers import workers
from turnkeep_server.base import limits

LONG_POLL = workers.POLL_SECONDS


@pytest.fixture(autouse=True)
def short_polls(monkeypatch):
    monkeypatch.setattr(workers, "POLL_SECONDS", 0.15)


@pytest.fixture
def long_polls(short_polls, monkeypatch):
    monkeypatch.setattr(workers, "POLL_SECONDS", LONG_POLL)


async def start(api, calls=1, *, gated=False, session_id="", **spec):
    """Returns the session's id, once its calls are queued or wait for approval."""
    config = {"client_tools": [tool("job", queue="q", **spec)], "require_approval": ["job"] * gated}
    task = plan(*(use("job", n=n) for n in range(calls)))
    stream = api.RunStream(task=task, config=config, context_json='{"a":1}', session_id=session_id)
    events = await read_until(stream, "approval_requested" if gated else "tool_queued")
    stream.cancel()
    return events[0].session_id


async def take(api, worker_id="", queue="q"):
    async with asyncio.timeout(PATIENCE):
        while not (taken := await api.PollToolCall(queue=queue, worker_id=worker_id)).token:
            pass
    return taken


async def finds_nothing(api, queue="q", worker_id=""):
    return not (await api.PollToolCall(queue=queue, worker_id=worker_id)).token


async def respond(api, taken, content="ok"):
    await api.RespondToolCall(token=taken.token, result={"content": content})


async def is_cancelled(api, taken):
    return (await api.HeartbeatToolCall(token=taken.token)).cancelled


async def test_a_worker_runs_a_call_with_no_help_from_the_caller(api, both_stores):
    config = {"client_tools": [tool("job", queue="q")]}
    running = api.Run(task=plan(use("job", n=2**53 + 1)), config=config, context_json='{"a":1}')
    taken = await take(api)
    assert (taken.call.arguments_json, taken.context_json) == ('{"n": 9007199254740993}', '{"a":1}')
    assert taken.heartbeat_interval.seconds == 10
    assert not (await api.status(taken.session_id)).pending_tool_calls
    with refused("FAILED_PRECONDITION", "TOOL_CALL_NOT_HANDED_OUT"):
        await api.answer(taken.session_id, taken.call)
    await respond(api, taken)
    assert (await running).result.output == "ok"
    await respond(api, taken)
    with refused("ALREADY_EXISTS", "TOOL_RESULT_CONFLICT"):
        await respond(api, taken, "other")


async def test_a_poll_comes_back_empty_before_its_deadline(api, long_polls):
    assert not (await api.PollToolCall(queue="q", timeout=2)).HasField("call")


async def test_each_call_goes_to_exactly_one_worker_on_any_replica(serve, both_stores, store_url):
    apis = [(await serve()).api for _ in range(1 if store_url.startswith("sqlite") else 2)]
    polls = asyncio.gather(*(take(apis[n % len(apis)]) for n in range(24)))
    sessions = [await start(apis[n % len(apis)], 8) for n in range(3)]
    taken = await polls
    assert len({each.call.id for each in taken}) == 24
    assert await finds_nothing(apis[0])
    assert not await is_cancelled(apis[-1], taken[0])
    await asyncio.gather(*(respond(apis[-1], each) for each in taken))
    for session in sessions:
        assert outcomes(await apis[0].wait(session)) == ["RETURNED"] * 8


async def test_a_call_is_on_offer_only_on_its_queue_once_allowed_and_while_not_paused(api):
    session = await start(api, gated=True)
    assert await finds_nothing(api)
    await allow(api, session, (await api.status(session)).pending_approvals[0])
    assert await finds_nothing(api, "other")
    assert (await api.Pause(session_id=session)).session.state == v1.AGENT_STATE_PAUSED
    assert await finds_nothing(api)
    await api.Resume(session_id=session)
    assert (await take(api)).session_id == session


async def test_heartbeats_keep_a_call_and_silence_loses_it(serve, model, both_stores):
    api = (await serve(worker_heartbeat=0.25)).api
    session = await start(api)
    taken = await take(api)
    for _ in range(16):  # For twice as long as a silence may last.
        await asyncio.sleep(0.1)
        assert not await is_cancelled(api, taken)
    assert outcomes(await api.wait(session)) == ["UNKNOWN"]
    assert await is_cancelled(api, taken)

    await respond(api, taken, "after all")
    assert kinds(await api.log(session))[-1] == "late_tool_result"
    await api.run(session_id=session)
    assert b"after all" in model.requests[-1].body


async def test_the_time_out_starts_when_a_call_is_handed_out(api):
    session = await start(api, timeout={"nanos": 50_000_000})
    assert await finds_nothing(api, "other")  # Which takes longer than that.
    await take(api)
    result = await api.wait(session)
    assert outcomes(result) == ["UNKNOWN"] and "timed out" in result.output


async def test_a_call_that_nobody_takes_did_not_run(api, monkeypatch, both_stores):
    monkeypatch.setattr(limits, "WORKER_QUEUE_WAIT", limits.SECOND // 20)
    assert outcomes(await api.wait(await start(api))) == ["NOT_RUN"]


@pytest.mark.parametrize("command", ["Interrupt", "Stop", "ReleaseSession"])
async def test_ending_a_turn_cancels_its_calls(api, command, both_stores):
    session = await start(api, 2)
    taken = await take(api)
    await getattr(api, command)(session_id=session)
    assert await is_cancelled(api, taken)
    other = await start(api)
    assert (await take(api)).session_id == other
    if command != "ReleaseSession":
        assert outcomes(await api.wait(session)) == ["UNKNOWN", "NOT_RUN"]


async def test_a_call_that_is_withdrawn_just_as_it_is_found_holds_up_no_other(
    server, monkeypatch, long_polls
):
    api, store = server.api, server.parts.store
    withdrawn, other = await start(api), await start(api)
    look = store.waiting_calls

    async def look_then_interrupt(*arguments):
        found = await look(*arguments)
        await api.Interrupt(session_id=withdrawn)
        return found

    monkeypatch.setattr(store, "waiting_calls", look_then_interrupt)
    assert (await api.PollToolCall(queue="q", timeout=8)).session_id == other


async def test_an_idempotent_call_is_handed_out_again_and_old_tokens_are_stale(serve):
    api = (await serve(worker_heartbeat=0.1)).api
    session = await start(api, idempotent=True)
    taken = [await take(api) for _ in range(limits.HANDOUTS_PER_CALL)]
    assert len({each.call.id for each in taken}) == 1
    assert await is_cancelled(api, taken[0])
    with refused("FAILED_PRECONDITION", "STALE_WORKER_TOKEN"):
        await respond(api, taken[0])
    assert outcomes(await api.wait(session)) == ["UNKNOWN"]


async def test_a_token_that_was_never_given_out_is_refused(api):
    await start(api)
    stem = (await take(api)).token.rpartition("/")[0]
    for token in ("nonsense", f"{stem}/", f"{stem}/guess", f"{stem}x/guess"):
        with refused("FAILED_PRECONDITION", "STALE_WORKER_TOKEN"):
            await api.RespondToolCall(token=token, result={})
        with refused("FAILED_PRECONDITION", "STALE_WORKER_TOKEN"):
            await api.HeartbeatToolCall(token=token)


async def test_sticky_calls_stay_with_their_worker(api, both_stores):
    session = await start(api, 2, sticky=True)
    assert await finds_nothing(api)
    first = await take(api, "one")
    assert await finds_nothing(api, worker_id="two")
    for taken in (first, await take(api, "one")):
        await respond(api, taken)
    assert outcomes(await api.wait(session)) == ["RETURNED"] * 2


async def test_the_model_is_told_when_its_sticky_worker_is_lost(serve, both_stores):
    api = (await serve(worker_heartbeat=0.25)).api
    session = await start(api, sticky=True)
    await respond(api, await take(api, "one"))
    await start(api, 2, sticky=True, session_id=session)
    lost = await api.wait(session)
    assert outcomes(lost) == ["NOT_RUN"] * 2 and "is lost, with its files" in lost.output
    await start(api, sticky=True, session_id=session)
    await take(api, "two")
    workers = [each.worker_id for each in of_kind(await api.log(session), "tool_started")]
    assert workers == ["one", "two"]


async def test_a_pause_does_not_make_a_sticky_worker_count_as_lost(serve):
    api = (await serve(worker_heartbeat=0.25)).api
    tools = [tool("job", queue="q", sticky=True), tool("slow", queue="slow")]
    config = {"client_tools": tools}
    running = api.Run(task=plan(use("job")), config=config)
    await respond(api, await take(api, "one"))
    session = (await running).result.session_id
    await api.Start(task=plan(use("slow"), use("job")), session_id=session)
    slow = await take(api, queue="slow")
    await api.Pause(session_id=session)
    for _ in range(12):
        await asyncio.sleep(0.1)
        assert not await is_cancelled(api, slow)
    await api.Resume(session_id=session)
    assert (await take(api, "one")).call.name == "job"


async def test_queued_and_taken_calls_outlive_kill_9(spawn, both_stores):
    server = await spawn(flags=["--lease-seconds", "1"])
    session = await start(server.api, 2)
    before = await take(server.api)
    await server.restart()
    assert not await is_cancelled(server.api, before)
    await respond(server.api, await take(server.api), "b")
    await respond(server.api, before, "a")
    assert (await server.api.wait(session)).output == "a | b"


async def test_a_subagents_call_goes_to_a_worker(serve):
    api = (await serve('[agents.a]\nclient_tools = [{ name = "job", queue = "q" }]')).api
    running = api.Run(task=plan(ask("a", plan(use("job")))), config={"tools": ["agent:a"]})
    await respond(api, await take(api))
    result = (await running).result
    assert (ending(result), result.output) == ("COMPLETED", "ok")


async def test_a_thousand_idle_workers_cause_no_query_each(server, monkeypatch, long_polls):
    api, store, queries = server.api, server.parts.store, []
    look = store.waiting_calls
    monkeypatch.setattr(store, "waiting_calls", lambda *given: queries.append(1) or look(*given))
    polls = [asyncio.ensure_future(api.PollToolCall(queue="q")) for _ in range(1000)]
    try:
        await api.ListAgents()  # Sent behind them all.
        for _ in range(3):  # One by one, as when idle workers' polls time out and are renewed.
            assert not (await server.parts.sessions.workers.poll("default", "q", "", 0.2)).token
        assert len(queries) == 1
        await start(api)
        done, _ = await asyncio.wait(polls, return_when=asyncio.FIRST_COMPLETED)
        assert len(done) == 1 and len(queries) <= 3
    finally:
        for poll in polls:
            poll.cancel()


@pytest.mark.parametrize("broken", ["waiting_calls", "commit"])
async def test_a_fault_in_a_queue_leaves_no_poll_hanging(server, server_log, monkeypatch, broken):
    api, store = server.api, server.parts.store
    config = {"client_tools": [tool("job", queue="q")]}
    stream = api.RunStream(task=plan(use("job")), config=config)
    await read_until(stream, "tool_queued")
    working = getattr(store, broken)

    async def fail_once(*_):
        monkeypatch.setattr(store, broken, working)
        raise RuntimeError("a bug")

    monkeypatch.setattr(store, broken, fail_once)
    if broken == "waiting_calls":
        with refused("INTERNAL", "INTERNAL"):
            await api.PollToolCall(queue="q")
    assert (await take(api)).call.name == "job"
    assert "error" in [entry["log_level"] for entry in server_log]
    server_log.clear()
