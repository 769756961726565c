"""A token of the scope `chat` learns that something was blocked, and nothing of how."""

from tests.behaviour.access.conftest import deploy, guarded, issuer
from tests.behaviour.guards.sections import blocked, guard, sent_to
from tests.support.calls import read_all, tool
from tests.support.plans import calling, ending, outcomes
from tests.support.scripted import Say, Use
from tests.support.tenants import end_user

__all__ = ["deploy", "guarded", "issuer"]

TOML = "[limits]\nuser_requests_per_second = 10000\n"
TOML += guard("input") + guard("output", name="out") + guard("tool_call", "limits")
INNER = ("FORBIDDEN", "INNER", "not that word", "words", "guard_verdict", "over $50")


async def test_a_user_is_told_of_a_block_and_of_nothing_behind_it(guarded, model):
    ana, seen = await end_user(await guarded(TOML), "ana", client_tools=True), []
    session = (await ana.run()).session_id
    for text in ("FORBIDDEN", "CRASH"):
        with blocked() as caught:
            await ana.run(text, session_id=session)
        seen.append(caught.value.details())
        model.script(Say(text))
        seen += await read_all(ana.RunStream(task="hi", session_id=session))
        assert ending(seen[-1].turn_finished.result) == "GUARD_BLOCKED"
    model.script(calling("show", amount=80))
    seen.append(await ana.run(session_id=session, config={"client_tools": [tool("show")]}))
    assert ending(seen[-1]) == "WAITING_APPROVAL"
    seen += [*await ana.log(session), await ana.status(session)]
    assert [word for word in INNER if word in str(seen)] == []


async def test_a_users_own_tool_is_no_way_round_the_guards(guarded, model, stored):
    ana = await end_user(await guarded(TOML), "ana", client_tools=True)
    config = {"client_tools": [tool("show")]}
    model.script(Say(calls=[Use("show", r'{"a": "\u0046ORBIDDEN"}')]))
    assert outcomes(await ana.run(config=config)) == ["DENIED"]

    model.script(calling("FORBIDDEN"))
    assert outcomes(await ana.run()) == ["NOT_RUN"]

    model.script(calling("show", a="PRIVATE"))
    waiting = await ana.run(config=config)
    [call] = waiting.pending_tool_calls
    assert "[hidden" in call.arguments_json
    with blocked():
        await ana.answer(waiting.session_id, call, "FORBIDDEN")
    await ana.answer(waiting.session_id, call, "PRIVATE")
    assert ending(await ana.wait(waiting.session_id)) == "COMPLETED"
    assert not any(word in stored() + sent_to(model) for word in (b"ORBIDDEN", b"PRIVATE"))
