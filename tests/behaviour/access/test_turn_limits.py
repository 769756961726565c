"""`max_running_turns`, `max_queued_turns` and a provider's `max_concurrent`."""

import asyncio
import itertools

import grpc
from google.rpc.error_details_pb2 import RetryInfo

from tests.support import tenants
from tests.support.calls import details, refused, tool
from tests.support.probes import waits_for
from tests.support.scripted import Fail, Gate, Say, Use
from tests.support.tenants import tenant
from turnkeep import v1

QUEUED, COMPLETED = v1.AGENT_STATE_QUEUED, v1.AGENT_STATE_COMPLETED


def hold_replies(model, unless="free"):
    gate = Gate()
    model.respond = lambda seen: Say("ok") if seen.last_user_text == unless else Say(gate, "ok")
    return gate


async def start(api, task="hi", **fields):
    return (await api.Start(task=task, **fields)).session_id


async def standing(api, session_id):
    session = await api.status(session_id)
    return session.state, session.wait_reason


async def all_complete(api, ids):
    for session_id in ids:
        await api.wait(session_id)
        assert await standing(api, session_id) == (COMPLETED, "")


async def test_turns_past_the_running_limit_say_so_and_run_in_order(deploy, model):
    servers = await deploy("[owners.acme]\nlimits = { max_running_turns = 1 }")
    apis, gate = [tenant(server, "acme") for server in servers], hold_replies(model)
    ids = [await start(apis[number % 2], str(number)) for number in range(5)]
    for session_id in ids[1:]:
        assert await standing(apis[0], session_id) == (QUEUED, "owner_limit")
    await gate.reached()
    assert (await tenant(servers[1], "bolt").run("free")).state == COMPLETED
    gate.open()
    await all_complete(apis[1], ids)
    assert [each.last_user_text for each in model.requests] == ["0", "free", "1", "2", "3", "4"]


async def test_one_server_never_runs_more_than_the_limit(guarded, either_store, model):
    acme = tenant(await guarded("[limits]\nmax_running_turns = 2", store=either_store), "acme")
    running, peaks = set(), []

    async def respond(seen):
        running.add(id(seen))
        peaks.append(len(running))
        await asyncio.sleep(0.01)  # Long enough to overlap.
        running.remove(id(seen))
        return Say("ok")

    async def client():
        return [(await acme.run()).state for _ in range(12)]

    model.respond = respond
    assert await asyncio.gather(*(client() for _ in range(4))) == [[COMPLETED] * 12] * 4
    assert max(peaks) == 2


async def test_a_turn_that_waits_for_its_caller_leaves_its_place(deploy, model):
    first, second = (tenant(each, "acme") for each in await deploy("[limits]\nmax_running_turns=1"))
    model.script(Say(calls=[Use("add")]))
    gate = hold_replies(model)
    waiting = await first.run(config={"client_tools": [tool()]})
    other = await start(second)
    await gate.reached()
    answered = await first.answer(waiting.session_id, waiting.pending_tool_calls[0])
    assert (answered.state, answered.wait_reason) == (QUEUED, "owner_limit")
    gate.open()
    await all_complete(first, [other, waiting.session_id])


async def test_the_running_limit_does_not_block_a_takeover(guarded, spawn, either_store, model):
    toml, gate = "[limits]\nmax_running_turns = 1", Gate()
    doomed = await spawn(
        f"{toml}\n{tenants.TOML}",
        environ=tenants.ENVIRON,
        store=either_store,
        flags=["--lease-seconds", "1"],
    )
    model.script(Say(gate, "lost"))
    ids = [await start(tenant(doomed, "acme")) for _ in range(2)]
    await gate.reached()
    await doomed.kill()
    await all_complete(tenant(await guarded(toml, store=either_store), "acme"), ids)


async def test_a_full_queue_refuses_with_no_trace_until_there_is_room(deploy, model):
    servers = await deploy("[limits]\nmax_running_turns = 1\nmax_queued_turns = 2")
    (first, second), gate = (tenant(each, "acme") for each in servers), hold_replies(model)
    running = await start(first)
    await first.SendMessage(session_id=running, message="behind it")
    queued = await start(second)
    for call in (first.Start(task="hi"), second.SendMessage(session_id=running, message="hi")):
        with refused("RESOURCE_EXHAUSTED", "OWNER_QUEUE_FULL") as caught:
            await call
        assert details(caught.value, RetryInfo)
    assert len((await first.ListSessions()).sessions) == 2
    assert (await tenant(servers[0], "bolt").run("free")).state == COMPLETED

    await first.ReleaseSession(session_id=queued)
    await second.Interrupt(session_id=await start(second))
    last = await start(first)
    gate.open()
    await all_complete(first, [running, last])
    assert await servers[0].parts.store.tally("queued", "acme") == 0


async def test_a_burst_does_not_overfill_the_queue(guarded, either_store, model):
    toml = "[limits]\nmax_running_turns = 1\nmax_queued_turns = 5"
    acme = tenant(await guarded(toml, store=either_store), "acme")
    hold_replies(model)
    await start(acme)
    outcomes = await asyncio.gather(*(start(acme) for _ in range(40)), return_exceptions=True)
    codes = [each.code().name for each in outcomes if isinstance(each, grpc.aio.AioRpcError)]
    assert codes == ["RESOURCE_EXHAUSTED"] * 35


async def test_with_no_queue_a_turn_runs_at_once_or_is_refused(guarded, either_store, model):
    toml = "[limits]\nmax_running_turns = 3\nmax_queued_turns = 0"
    acme, gate = tenant(await guarded(toml, store=either_store), "acme"), hold_replies(model)
    outcomes = await asyncio.gather(*(start(acme) for _ in range(9)), return_exceptions=True)
    ids = [each for each in outcomes if isinstance(each, str)]
    assert len(ids) == 3
    await acme.SendMessage(session_id=ids[0], message="also", on_busy=v1.ON_BUSY_STEER)
    await acme.SendMessage(session_id=ids[1], message="instead", on_busy=v1.ON_BUSY_INTERRUPT)
    gate.open()
    await all_complete(acme, ids)


async def test_on_a_full_server_a_flood_does_not_starve_another_owner(guarded, either_store, model):
    server = await guarded(store=either_store, max_running_sessions=1)
    acme, bolt, gate = tenant(server, "acme"), tenant(server, "bolt"), hold_replies(model)
    flood = [await start(acme) for _ in range(12)]
    late = await start(bolt, "free")
    assert await standing(bolt, late) == (QUEUED, "capacity")
    gate.open()
    await all_complete(bolt, [late])
    await all_complete(acme, flood)
    assert [each.last_user_text for each in model.requests].index("free") <= 2


async def test_owners_take_turns_at_a_providers_limit(guarded, either_store, model):
    server = await guarded("[providers.openai]\nmax_concurrent = 1", store=either_store)
    apis, gate = {name: tenant(server, name) for name in ("acme", "bolt")}, hold_replies(model)
    await start(apis["acme"], "first")
    await gate.reached()
    waiting = [(name, await start(apis[name], name)) for name in ["acme"] * 4 + ["bolt"] * 2]
    for name, session_id in waiting:
        await waits_for(apis[name], session_id, "provider_capacity")
    assert len(model.requests) == 1
    _, given_up = waiting.pop(2)
    await apis["acme"].Interrupt(session_id=given_up)
    assert await standing(apis["acme"], given_up) == (v1.AGENT_STATE_INTERRUPTED, "")
    gate.open()
    for name, session_id in waiting:
        await all_complete(apis[name], [session_id])
    order = [each.last_user_text for each in model.requests[1:]]
    assert order == list(itertools.islice(itertools.cycle(apis), 5))


async def test_a_call_that_backs_off_says_so_and_leaves_its_place(deploy, model):
    servers = await deploy("[providers.openai]\nmax_concurrent = 1")
    first, second = (tenant(each, "acme") for each in servers)
    model.script(Fail(429, retry_after=100))
    session_id = await start(first)
    await waits_for(second, session_id, "provider_rate_limit")
    (listed,) = (await second.ListSessions()).sessions
    assert listed.wait_reason == "provider_rate_limit"
    assert (await first.run()).state == COMPLETED
    await second.Interrupt(session_id=session_id)
    assert await standing(first, session_id) == (v1.AGENT_STATE_INTERRUPTED, "")


async def test_the_reason_goes_once_the_call_is_tried_again(api, model):
    model.script(Fail(429, retry_after=0.2), Say(gate := Gate(), "ok"))
    session_id = await start(api)
    await gate.reached()
    assert await standing(api, session_id) == (v1.AGENT_STATE_RUNNING, "")
    changes = [each.state_changed.wait_reason for each in await api.log(session_id)]
    assert "provider_backoff" in changes
