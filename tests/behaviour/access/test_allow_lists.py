from fnmatch import fnmatchcase
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.calls import refused, tool
from tests.support.tenants import tenant
from turnkeep import v1
from turnkeep_server.api.access.allowance import Allowance
from turnkeep_server.core.rules.configs.agents import Agents

SET_UP = """
[tools.kb_search]
python = "access_tools:look"
[tools.refund]
python = "access_tools:look"
[agents.support]
model = "anthropic:big"
tools = ["refund"]
[agents.payroll]
[workspaces.shop]
path = "."
[backends.codex]
enabled = false
"""
ALLOW = """
[auth]
allow = ["agent:support"]
[owners.acme]
allow = ["model:anthropic:*", "tool:kb_*", "backend:codex", "workspace:shop"]
[owners.ops]
allow = ["tool:*"]
"""


@pytest.fixture(autouse=True)
def _tools(tmp_path):
    (tmp_path / "access_tools.py").write_text(
        'def look() -> str:\n    """Looks."""\n    return ""\n'
    )


@pytest.fixture
async def server(guarded):
    return await guarded(SET_UP + ALLOW)


async def test_any_owner_may_use_everyones_agents_the_default_model_and_its_own_tools(server):
    for config in (
        {},
        {"model": "openai:scripted", "client_tools": [tool("refund")]},
        {"agent_id": "support", "system_prompt": "Be brief."},
        {"agent_id": "support", "model": "anthropic:big", "tools": ["refund", "agent:support"]},
    ):
        assert (await tenant(server, "bolt").run(config=config)).state == v1.AGENT_STATE_COMPLETED


async def test_all_else_is_refused_alike_on_every_way_in_whether_or_not_it_exists(server):
    bolt = tenant(server, "bolt")
    session_id = (await bolt.run()).session_id
    ways_in = (
        lambda config: bolt.Run(task="hi", config=config),
        lambda config: bolt.RunStream(task="hi", config=config).read(),
        lambda config: bolt.Start(task="hi", config=config, session_id=session_id),
        lambda config: bolt.CreateSession(config=config),
        lambda config: bolt.ForkSession(session_id=session_id, config=config),
    )
    for field, real, config in (
        ("model", "anthropic:big", lambda name: {"model": name}),
        ("model", "gemini:big", lambda name: {"agent_id": "support", "model": name}),
        ("fallback_models[0]", "anthropic:big", lambda name: {"fallback_models": [name]}),
        ("tools[0]", "refund", lambda name: {"tools": [name]}),
        ("tools[0]", "ref", lambda name: {"tools": [f"{name}*"]}),
        ("tools[0]", "message_peer", lambda name: {"tools": [name]}),
        ("tools[0]", "kb_search", lambda name: {"agent_id": "support", "tools": [name]}),
        ("tools[0]", "codex", lambda name: {"tools": [f"backend:{name}"]}),
        ("agent_id", "payroll", lambda name: {"agent_id": name}),
        ("tools[0]", "payroll", lambda name: {"tools": [f"agent:{name}"]}),
        ("backend", "codex", lambda name: {"backend": name}),
        ("workspace.name", "shop", lambda name: {"workspace": {"name": name}}),
    ):
        for call in ways_in:
            messages = set()
            for name in (real, "imaginary"):
                with refused("PERMISSION_DENIED", "NOT_ALLOWED", f"config.{field}") as caught:
                    await call(config(name))
                messages.add(caught.value.details().replace(name, ""))
            assert len(messages) == 1
    assert len((await bolt.ListSessions()).sessions) == 1


async def test_an_entry_allows_what_it_covers_and_no_wider_glob(server):
    acme = tenant(server, "acme")
    config = {"model": "anthropic:any", "fallback_models": ["anthropic:b"], "tools": ["kb_s*"]}
    assert (await acme.run(config=config)).state == v1.AGENT_STATE_COMPLETED
    for wider in ("*", "k*", "kb?*", "[kb_r]*"):
        with refused("PERMISSION_DENIED", "NOT_ALLOWED"):
            await acme.run(config={"tools": [wider]})
    with refused("PERMISSION_DENIED", "NOT_ALLOWED"):
        await tenant(server, "ops").run(config={"tools": ["backend:codex"]})
    with refused("FAILED_PRECONDITION", "BACKEND_UNAVAILABLE"):
        await acme.run(config={"backend": "codex", "workspace": {"name": "shop"}})
    with refused("INVALID_ARGUMENT", "UNKNOWN_MODEL") as caught:
        await acme.run(config={"model": "anthropic:"})
    assert "gemini" not in caught.value.details()


async def test_options_and_web_search_each_need_their_own_entry(guarded, model):
    allow = """
        [owners.acme]
        allow = ["model:*", "option:service_tier", "tool:web_search"]
        [owners.ops]
        allow = ["model:*", "tool:*"]
    """
    server = await guarded(allow)
    acme, ops = tenant(server, "acme"), tenant(server, "ops")
    tier, search = {"provider_options_json": '{"service_tier":"flex"}'}, {"tools": ["web_search"]}
    for config, field in ((tier, "provider_options_json"), (search, "tools[0]")):
        with refused("PERMISSION_DENIED", "NOT_ALLOWED", f"config.{field}"):
            await ops.run(config=config)
    with refused("PERMISSION_DENIED", "NOT_ALLOWED"):
        await acme.run(config={"provider_options_json": '{"service_tier":"flex","store":true}'})
    await acme.run(config={"model": "anthropic:m", **tier, **search})
    [sent] = model.requests
    assert (sent.json["service_tier"], sent.may_search) == ("flex", True)
    with refused("INVALID_ARGUMENT", "UNKNOWN_TOOL") as caught:
        await ops.run(config={"model": "anthropic:m", "tools": ["web_*"]})
    assert "matches none" in caught.value.details()


async def test_an_entry_that_is_taken_away_binds_old_sessions_and_their_forks(server, guarded):
    session_id = (await tenant(server, "acme").run(config={"tools": ["kb_search"]})).session_id
    await server.stop()
    acme = tenant(await guarded(SET_UP), "acme")
    with refused("PERMISSION_DENIED", "NOT_ALLOWED"):
        await acme.SendMessage(session_id=session_id, message="hi")
    with refused("PERMISSION_DENIED", "NOT_ALLOWED"):
        await acme.ForkSession(session_id=session_id)
    assert (await acme.run(session_id=session_id, config={})).state == v1.AGENT_STATE_COMPLETED


async def test_the_lists_show_only_what_the_caller_may_use(server):
    for owner, backends in (("acme", ["codex", "support"]), ("bolt", ["support"])):
        api = tenant(server, owner, "read")
        assert [each.name for each in (await api.ListBackends()).backends] == backends
        assert [each.agent_id for each in (await api.ListAgents()).agents] == ["support"]


def joined(*parts):
    return st.lists(st.sampled_from(parts), min_size=1, max_size=3).map("".join)


@settings(max_examples=300)
@given(joined("a", "b", "*"), joined("a", "b", "*", "?", "[ab]", "[!a]"))
def test_a_glob_is_allowed_only_if_all_that_it_matches_is(entry, requested):
    if Allowance([f"tool:{entry}"], Agents("")).has(f"tool:{requested}"):
        for name in map("".join, (n for size in range(5) for n in product("abc", repeat=size))):
            assert fnmatchcase(name, entry) or not fnmatchcase(name, requested)
