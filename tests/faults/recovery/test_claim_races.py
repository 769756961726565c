"""Commands that meet the scheduler at a bad moment."""

import asyncio
from datetime import timedelta

from tests.support.calls import refused, tool
from tests.support.scripted import Gate, Say, Use
from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.engine import endings


async def test_an_interrupt_between_a_claim_and_its_first_commit_ends_the_turn_at_once(
    server, model, monkeypatch
):
    monkeypatch.setattr(endings, "PATIENCE_SECONDS", 3600)
    store, claimed, proceed = server.parts.store, asyncio.Event(), asyncio.Event()
    claim = store.claim

    async def slow_claim(limit, **options):
        if heads := await claim(limit, **options):
            claimed.set()
            await proceed.wait()
        return heads

    monkeypatch.setattr(store, "claim", slow_claim)
    model.script(Say(calls=[Use("add")]))
    config = {"client_tools": [tool("add", timeout=timedelta(milliseconds=20))]}
    started = await server.api.Start(task="hi", config=config)
    await claimed.wait()
    assert (await server.api.Interrupt(session_id=started.session_id, timeout=5)).interrupted
    proceed.set()
    assert (await server.api.wait(started.session_id)).state == v1.AGENT_STATE_INTERRUPTED


async def test_an_expired_approval_cannot_be_allowed_while_the_server_is_full(
    serve, model, monkeypatch
):
    server = await serve(max_running_sessions=1)
    model.script(Say(calls=[Use("pay")]), Say(gate := Gate()))
    waiting = await server.api.run(
        config={"client_tools": [tool("pay")], "require_approval": ["*"]}
    )
    await server.api.Start(task="takes the only place")
    await gate.reached()
    store = server.parts.store
    now = store.now
    monkeypatch.setattr(store, "now", lambda: now() + limits.DEFAULT_APPROVAL_TIMEOUT)
    with refused("FAILED_PRECONDITION", "DECISION_CONFLICT"):
        await server.api.ConfirmToolCall(
            session_id=waiting.session_id, tool_call_id=waiting.pending_approvals[0].id, allow=True
        )


async def test_an_interrupt_ends_a_turn_that_waits_for_capacity(serve, model):
    api = (await serve(max_running_sessions=1)).api
    model.script(Say(gate := Gate()))
    await api.Start(task="takes the only place")
    await gate.reached()
    started = await api.Start(task="hi")
    assert (await api.Interrupt(session_id=started.session_id)).interrupted
    assert (await api.wait(started.session_id)).state == v1.AGENT_STATE_INTERRUPTED
