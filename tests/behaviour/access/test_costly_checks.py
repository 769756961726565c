"""Costly checks take turns by owner, so each must know whose it is."""

from tests.support.calls import tool
from tests.support.scripted import Say, Use
from tests.support.tenants import tenant
from turnkeep import v1
from turnkeep_server.base.owner import current_owner
from turnkeep_server.base.processes.checkers import Checkers


async def test_a_check_counts_against_the_owner_of_its_request_or_turn(guarded, model, monkeypatch):
    owners, ask = [], Checkers.ask

    def noting(*arguments, **keywords):
        owners.append(current_owner.get())
        return ask(*arguments, **keywords)

    monkeypatch.setattr(Checkers, "ask", noting)
    server = await guarded()
    acme = tenant(server, "acme")
    config = v1.AgentConfig(client_tools=[tool(schema={"propertyNames": {"pattern": "^whose$"}})])
    model.script(Say(calls=[Use("add")]))

    await acme.run(config=config)

    assert owners == ["acme", "acme"]  # The schema, and then the call's arguments.
