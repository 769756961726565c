"""With auth on, a named agent is only for the owners that have its entry."""

import pytest

from tests.support.calls import refused
from tests.support.scripted import Say, Use
from tests.support.tenants import tenant
from turnkeep import v1
from turnkeep_server.models.wire.names import wire_name

AGENTS = """
[agents.default]
[agents.billing]
tools = ["agent:ledger"]
[agents.ledger]
[agents.payroll]
"""
ALLOW = '[owners.acme]\nallow = ["agent:bill*"]'


@pytest.fixture
async def server(guarded):
    return await guarded(AGENTS + ALLOW)


async def test_the_default_agent_needs_no_entry(server):
    for config in ({}, {"agent_id": "default"}, {"tools": ["agent:default"]}):
        assert (await tenant(server, "bolt").run(config=config)).state == v1.AGENT_STATE_COMPLETED


async def test_an_agents_subagents_come_with_it_but_not_alone(server, model):
    acme = tenant(server, "acme")
    ask = Use(wire_name("agent:ledger"), {"task": "sum"})
    model.script(Say(calls=[ask]), Say("42"), Say("done"))
    result = await acme.run(config={"agent_id": "billing", "tools": ["agent:ledger"]})
    assert (result.output, result.tool_results[0].content) == ("done", "42")
    for config in (
        {"agent_id": "ledger"},
        {"tools": ["agent:ledger"]},
        {"agent_id": "billing", "tools": ["agent:payroll"]},
    ):
        with refused("PERMISSION_DENIED", "NOT_ALLOWED"):
            await acme.run(config=config)


async def test_no_list_or_message_shows_an_agent_that_the_owner_may_not_use(server):
    for owner, names in (("acme", ["default", "billing"]), ("bolt", ["default"])):
        api = tenant(server, owner)
        assert [each.agent_id for each in (await api.ListAgents()).agents] == names
        assert [each.name for each in (await api.ListBackends()).backends] == names
    for config in ({"agent_id": "bills"}, {"tools": ["agent:bills"]}):
        with refused("INVALID_ARGUMENT", "UNKNOWN_AGENT") as caught:
            await tenant(server, "acme").run(config=config)
        assert caught.value.details().endswith(
            "(you can name default, billing, or an agent that you have stored)"
        )


async def test_a_session_loses_its_agent_with_the_entry(server, guarded):
    session_id = (await tenant(server, "acme").run(config={"agent_id": "billing"})).session_id
    await server.stop()
    acme = tenant(await guarded(AGENTS), "acme")
    with refused("PERMISSION_DENIED", "NOT_ALLOWED"):
        await acme.SendMessage(session_id=session_id, message="hi")
    with refused("PERMISSION_DENIED", "NOT_ALLOWED"):
        await acme.ForkSession(session_id=session_id)
