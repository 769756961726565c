import asyncio

from tests.support.calls import tool
from tests.support.scripted import Say, Use
from turnkeep import v1
from turnkeep_server.engine.resident import trees

TOOLS = {"client_tools": [tool("add")]}
WAITS = {
    v1.AGENT_STATE_WAITING_TOOL: TOOLS,
    v1.AGENT_STATE_WAITING_APPROVAL: TOOLS | {"require_approval": ["*"]},
    v1.AGENT_STATE_PAUSED: {"step_mode": True},
}


def our_tasks():
    frames = [task.get_coro().cr_code for task in asyncio.all_tasks()]
    names = [code.co_qualname for code in frames if "turnkeep_server" in code.co_filename]
    return sorted(name for name in names if name != "Quotas.claim")  # The scheduler's own poll.


async def test_a_waiting_turn_holds_no_task_lease_or_pin(serve, model, monkeypatch):
    monkeypatch.setattr(trees, "IDLE_TREES", 0)
    server = await serve(max_running_sessions=1)
    api, parts = server.api, server.parts
    await api.run()
    idle = our_tasks()
    assert idle
    for state, config in WAITS.items():
        model.respond = lambda _: Say(calls=[Use("add")])
        waiting = await api.run(config=config)
        assert waiting.state == (await api.status(waiting.session_id)).state == state
        assert (await parts.store.head(waiting.session_id)).holder == ""
        assert (parts.leases.held, parts.trees.in_use, our_tasks()) == ({}, {}, idle)
        assert parts.trees.forget(waiting.session_id) is None
