"""`Budget.max_model_calls`."""

import pytest

from tests.support.calls import refused
from tests.support.plans import calling, ending
from tests.support.scripted import Say, Use
from turnkeep_server.base import limits
from turnkeep_server.models.wire.names import wire_name

TOML = """
[tools.go]
python = "tests.support.effects:refund"
[agents.helper]
tools = ["go"]
"""


def never_done(received):
    if "go" in received.tools:
        return calling("go", order=1)
    ask = wire_name("agent:helper")
    return Say(calls=[Use(ask, {"task": "go", "conversation": name}) for name in "abcd"])


@pytest.fixture
async def api(serve, model):
    model.respond = never_done
    return (await serve(TOML)).api


@pytest.mark.parametrize("most", [1, 3, 20])
async def test_a_turn_and_its_subagents_share_one_count(api, model, most):
    config = {"tools": ["agent:helper"], "budget": {"max_model_calls": most}}
    result = await api.run(config=config)
    assert (ending(result), len(model.requests)) == ("MODEL_CALL_BUDGET", most)
    assert ending(await api.run(session_id=result.session_id)) == "MODEL_CALL_BUDGET"
    assert len(model.requests) == 2 * most


@pytest.mark.parametrize(("iterations", "calls"), [(5, 12), (30, 30)])
async def test_the_default_gives_way_to_a_higher_max_iterations(
    api, model, monkeypatch, iterations, calls
):
    monkeypatch.setattr(limits, "DEFAULT_MODEL_CALLS", 12)
    result = await api.run(config={"tools": ["agent:helper"], "max_iterations": iterations})
    assert (ending(result), len(model.requests)) == ("MODEL_CALL_BUDGET", calls)


async def test_the_last_call_may_still_answer(api, model):
    model.script(Say("done"))
    assert ending(await api.run(config={"budget": {"max_model_calls": 1}})) == "COMPLETED"


async def test_a_request_only_tightens_its_agents_budget(serve, model):
    model.respond = never_done
    api = (await serve(TOML + "budget = { max_model_calls = 2 }")).api
    await api.run(config={"agent_id": "helper", "budget": {"max_model_calls": 50}})
    assert len(model.requests) == 2
    with refused("INVALID_ARGUMENT", "INVALID_FIELD", "config.budget.max_model_calls"):
        await api.run(config={"budget": {"max_model_calls": 0}})
