"""A tool-call guard blocks a call, or asks for its approval, whoever would run it."""

from tests.behaviour.guards import functions
from tests.behaviour.guards.sections import MODULE, blocked, guard, verdicts
from tests.behaviour.over_time.waits import next_result
from tests.support.calls import tool
from tests.support.plans import allow, ask, outcomes, plan, use

REFUND = f'[tools.refund]\npython = "{MODULE}:refund"\n'
LIMITS = guard("tool_call", "limits")


def refunds(*amounts, name="refund"):
    return plan(*(use(name, amount=amount) for amount in amounts))


async def test_only_large_refunds_wait_and_an_edit_is_checked_too(serve, stored):
    first = await serve(REFUND + LIMITS)
    task = refunds(20, 80, 5000, 13, "bad")
    session = (await first.api.run(task, config={"tools": ["refund"]}, user_id="ann")).session_id
    assert [(call.arguments, call.id == at.call_id, at.user_id) for call, at in functions.seen] == [
        ({"amount": amount}, True, "ann") for amount in (20, 80, 5000, 13)
    ]
    await first.api.wait(session)
    await first.stop()

    api = (await serve(REFUND + LIMITS)).api
    [call] = (await api.wait(session)).pending_approvals
    assert (call.approval_reason, functions.refunds) == ("$80 is over $50", [20])
    with blocked("arguments_json"):
        await allow(api, session, call, arguments_json='{"amount": 2000}')
    for _ in range(2):
        await allow(api, session, call, arguments_json='{"amount": 70}')
    result = await api.wait(session)
    contents = {each.tool_call_id: each.content for each in result.tool_results}
    assert [contents[each.id] for each in result.tool_calls[:4]] == [
        "refunded 20",
        "refunded 70",
        "The call was blocked, and did not run: too much",
        "The call was blocked, and did not run: it could not be checked",
    ]
    expected = ["ALLOWED", "ASKED", "BLOCKED", "FAILED", "BLOCKED", "ASKED"]
    assert verdicts(await api.log(session)) == expected
    assert functions.refunds == [20, 70] and b"INNER" not in stored()


async def test_it_binds_background_calls_subagents_workers_and_built_in_tools(serve):
    toml = REFUND + "background = true\n" + guard("tool_call", "limits", agents=["shop"])
    toml += '[agents.helper]\ntools = ["refund"]\n'
    toml += '[agents.shop]\ntools = ["refund", "agent:helper", "ask_user"]\n'
    toml += 'client_tools = [{ name = "pay", queue = "q" }, { name = "local" }]\n'
    api, shop = (await serve(toml)).api, {"agent_id": "shop"}

    ended = await api.run(refunds(80, 5000), config=shop)
    [call] = (await api.status(ended.session_id)).pending_approvals
    assert call.background and "too much" in ended.output and not functions.refunds
    await allow(api, ended.session_id, call)
    await next_result(api, ended.session_id, ended.last_sequence)
    assert functions.refunds == [80]

    waiting = await api.run(plan(ask("helper", refunds(90))), config=shop)
    assert waiting.pending_approvals[0].approval_reason == "$90 is over $50"
    for name in ("pay", "local"):
        assert outcomes(await api.run(refunds(5000, name=name), config=shop)) == ["DENIED"]
    await api.run(plan(use("ask_user", question="?")), config=shop)
    assert functions.seen[-1][0].name == "ask_user"

    # It names no agent, but would reach the guarded agent's workers.
    anew = {"client_tools": [tool("pay", queue="q")]}
    assert outcomes(await api.run(refunds(5000, name="pay"), config=anew)) == ["DENIED"]


async def test_the_providers_search_is_offered_only_if_the_guards_allow_it(serve, model):
    api = (await serve(LIMITS)).api
    for user in ("adult", "child"):
        await api.run(config={"model": "anthropic:m", "tools": ["web_search"]}, user_id=user)
    assert [each.may_search for each in model.requests] == [True, False]
