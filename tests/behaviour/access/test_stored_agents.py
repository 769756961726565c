"""An owner's stored agents: their versions, on every replica, and within the operator's rules."""

import asyncio

from tests.support.calls import refused, tool
from tests.support.plans import Follower, ask, plan, use
from tests.support.scripted import Say, Use
from tests.support.tenants import end_user, tenant
from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.core.rules.configs.agents import Agents, GuardBinding, NamedAgent
from turnkeep_server.store.agents import AgentTable

HELP = {"agent_id": "help"}


async def put(api, prompt, agent_id="help", base_version=None, **config):
    config = {"system_prompt": prompt, **config}
    return (await api.PutAgent(agent_id=agent_id, config=config, base_version=base_version)).version


async def test_a_turn_keeps_its_version_and_the_next_gets_the_current_one(deploy, model):
    first, second = await deploy()
    manager, api = tenant(first, "acme", "manage"), tenant(second, "acme")

    def prompt():
        return model.requests[-1].system

    assert await put(manager, "one", base_version=0, client_tools=[tool("look")]) == 1
    model.script(Say(calls=[Use("look")]))
    waiting = await api.run(config=HELP)
    session = waiting.session_id
    queued = await api.Start(task="next", session_id=session)
    assert await put(manager, "two", base_version=1) == 2
    assert await put(manager, "two", base_version=1) == 2  # A repeat.
    await api.answer(session, waiting.pending_tool_calls[0])
    later = await api.wait(session, turn_id=queued.turn_id)
    ended = await api.wait(session, turn_id=waiting.turn_id)
    assert [each.agent_version for each in (waiting, ended, later)] == ["1", "1", "2"]
    assert [each.system for each in model.requests] == ["one", "one", "two"]

    assert (await manager.SetAgentVersion(**HELP, version=1)).previous_version == 2
    assert ((await api.run(session_id=session)).agent_version, prompt()) == ("1", "one")
    pinned = await api.run(config={"agent_id": "help@2"})
    fork = (await api.ForkSession(session_id=pinned.session_id)).session
    assert ((await api.run(session_id=fork.session_id)).agent_version, prompt()) == ("2", "two")
    assert fork.config.agent_id == "help"
    replay = await api.ReplayTurn(
        session_id=session, turn_id=waiting.turn_id, config={"agent_id": "help@2"}
    )
    assert ((await api.wait(replay.session_id)).agent_version, prompt()) == ("2", "two")
    for unknown in ("help@9", "help@", "help@x"):
        with refused("NOT_FOUND", "AGENT_NOT_FOUND", "config.agent_id"):
            await api.run(config={"agent_id": unknown})
    with refused("NOT_FOUND", "AGENT_NOT_FOUND", "version"):
        await manager.SetAgentVersion(**HELP, version=9)
    with refused("PERMISSION_DENIED", "NOT_ALLOWED"):
        await tenant(second, "bolt").run(config=HELP)

    managers = [manager, tenant(second, "acme", "manage")] * 3
    edits = (put(each, f"edit {n}", base_version=1) for n, each in enumerate(managers))
    outcomes = await asyncio.gather(*edits, return_exceptions=True)
    codes = sorted("OK" if each == 3 else each.code().name for each in outcomes)
    assert codes == ["ABORTED"] * 5 + ["OK"]
    numbers = await asyncio.gather(*(put(each, f"blind {n}") for n, each in enumerate(managers)))
    assert sorted(numbers) == list(range(4, 10))
    page = await api.ListAgentVersions(**HELP, page_size=5)
    rest = await api.ListAgentVersions(**HELP, page_token=page.next_page_token)
    assert [each.version for each in (*page.versions, *rest.versions)] == list(range(9, 0, -1))
    assert (rest.current_version, rest.next_page_token) == (9, "")
    assert rest.versions[-1].principal == "acme-manage"

    assert (await manager.DeleteAgent(**HELP)).deleted
    assert not (await manager.DeleteAgent(**HELP)).deleted
    assert (await api.run(session_id=session)).error.reason == v1.ERROR_REASON_AGENT_NOT_FOUND
    assert await put(manager, "anew", base_version=0) == 10
    assert (await api.run(session_id=session)).agent_version == "10"
    failed = await api.run(session_id=pinned.session_id)
    assert failed.error.reason == v1.ERROR_REASON_AGENT_NOT_FOUND


async def test_stored_agents_are_subagents_are_listed_and_serve_end_users(guarded, model):
    model.respond = Follower()
    server = await guarded('[agents.default]\nsystem_prompt = "file"')
    manager, api = tenant(server, "acme", "manage"), tenant(server, "acme")
    await manager.PutAgent(agent_id="clerk", description="Files things.")
    await put(manager, "boss", tools=["agent:clerk", "agent:clerk@1"], client_tools=[tool("look")])
    assert (await api.run(plan(ask("clerk", "hi")), config=HELP)).output == "echo: hi"
    assert "Files things." in str(model.requests[0].body)
    listed = [(each.agent_id, each.version) for each in (await api.ListAgents()).agents]
    of_file = (await api.run()).agent_version
    assert listed == [("default", of_file), ("clerk", "1"), ("help", "1")] and len(of_file) == 12

    ana = await end_user(server, "ana", agent_ids=["help"])
    assert [each.agent_id for each in (await ana.ListAgents()).agents] == ["help"]
    own = await ana.run()
    assert (own.output, own.agent_version) == ("echo: hi", "")
    assert (await ana.CreateSession()).session.config.agent_id == "help"
    for other in ("help@1", "clerk"):
        with refused("PERMISSION_DENIED", "NOT_ALLOWED"):
            await ana.run(config={"agent_id": other})
    with refused("INVALID_ARGUMENT", "INVALID_FIELD"):
        await end_user(server, "ana", agent_ids=["help@1"])

    waiting = await api.run(plan(use("look")), config=HELP)
    await manager.DeleteAgent(agent_id="clerk")
    await api.answer(waiting.session_id, waiting.pending_tool_calls[0], "seen")
    assert (await api.wait(waiting.session_id)).output == "seen"
    after = await api.run(session_id=waiting.session_id)
    assert after.error.reason == v1.ERROR_REASON_AGENT_NOT_FOUND


async def test_a_stored_agent_is_within_allow_as_it_stands_and_shadows_nothing(guarded):
    server = await guarded('[agents.secret]\n[owners.acme]\nallow = ["model:openai:big"]')
    manager = tenant(server, "acme", "manage")
    await put(manager, "big", model="openai:big")
    await put(manager, "boss", "boss", tools=["agent:help"])
    session = (await tenant(server, "acme").run(config=HELP)).session_id
    for config in ({"model": "openai:other"}, {"tools": ["agent:secret"]}, {"tools": ["shell"]}):
        with refused("PERMISSION_DENIED", "NOT_ALLOWED"):
            await put(manager, "more", **config)
    for agent_id in ("secret", "default"):
        with refused("ALREADY_EXISTS", "AGENT_ID_TAKEN"):
            await put(manager, "mine", agent_id)
    with refused("INVALID_ARGUMENT", "INVALID_FIELD", "config.agent_id"):
        await manager.PutAgent(**HELP, config={"agent_id": "secret"})
    with refused("INVALID_ARGUMENT", "UNKNOWN_TOOL"):
        await put(manager, "slip", require_approval=["nothing"])
    await server.stop()

    api = tenant(await guarded("[agents.secret]"), "acme")
    for request in ({"session_id": session}, {"config": {"agent_id": "boss"}}):
        with refused("PERMISSION_DENIED", "NOT_ALLOWED"):
            await api.run(**request)


async def test_limits_hold_and_a_plain_turn_reads_no_agent(serve, monkeypatch):
    api = (await serve("[agents.default]\ntools = ['agent:b']\n[agents.b]")).api
    for name in ("STORED_AGENTS", "AGENT_VERSIONS", "STORED_AGENTS_REACHED"):
        monkeypatch.setattr(limits, name, 2)
    await put(api, "1")
    await put(api, "2")
    await put(api, "1", "other")
    for agent_id in ("help", "third"):
        with refused("RESOURCE_EXHAUSTED", "TOO_LARGE"):
            await put(api, "3", agent_id)
    with refused("RESOURCE_EXHAUSTED", "TOO_LARGE"):
        await api.run(config={"tools": ["agent:help@1", "agent:help@2", "agent:other"]})

    reads, find = [], AgentTable.find
    monkeypatch.setattr(AgentTable, "find", lambda *given: reads.append(given) or find(*given))
    await api.run(session_id=(await api.run()).session_id)
    assert not reads
    await api.run(config=HELP)
    assert len(reads) == 1


def test_storing_a_config_sheds_none_of_the_operators_gates_budget_or_guards():
    job = tool("job", queue="q")
    default = v1.AgentConfig(require_approval=["refund"], budget={"max_model_calls": 3})
    own = v1.AgentConfig(
        tools=["refund", "wipe"], client_tools=[job], budget={"max_model_calls": 9}
    )
    agents = Agents(
        "some:model",
        named={
            "main": NamedAgent(default),
            "jobs": NamedAgent(v1.AgentConfig(client_tools=[job], require_approval=["job"])),
        },
        default_agent="main",
        gated=["wipe"],
        guards=[
            GuardBinding(name, v1.GUARD_STAGE_INPUT, frozenset(bound))
            for name, bound in {"all": [], "main": ["main"], "jobs": ["jobs"]}.items()
        ],
        stored={"help@1": NamedAgent(own)},
    )
    config = agents.resolve(v1.AgentConfig(agent_id="help@1"))
    assert sorted(config.require_approval) == ["job", "refund", "wipe"]
    assert config.budget.max_model_calls == 3
    assert agents.guards_of({config.agent_id}, v1.GUARD_STAGE_INPUT) == ["all", "main"]
