"""The scripted server guards every other test's history, so its own strictness is tested."""

import dataclasses

import pytest

from tests.support.scripted import Say, Use
from tests.support.scripted.signatures import sign
from tests.unit.models.rig import remembered, user


def with_calls(said, *calls):
    return dataclasses.replace(said, calls=calls)


DAMAGE = {
    "an unanswered call": lambda said, result: [said, user("next")],
    "a result with no call": lambda said, result: [result],
    "a repeated id": lambda said, result: [said, result, said, result],
    "arguments that are not JSON": lambda said, result: [
        with_calls(said, dataclasses.replace(said.calls[0], arguments='{"a')),
        result,
    ],
    "dropped reasoning": lambda said, result: [dataclasses.replace(said, native=b""), result],
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
async def test_a_damaged_history_is_refused(rig, scripted, hosted, damage):
    scripted.script(Say(reasoning="Hm.", calls=[Use("weather")]))
    history = damage(*remembered(await rig.ask(hosted)))
    assert "answered 400" in str(await rig.failure(hosted, user("hi"), *history))
    assert scripted.violations.pop()


@pytest.mark.parametrize("prefix", ["openai-responses", "anthropic", "gemini"])
async def test_an_altered_signature_is_refused(rig, scripted, prefix):
    scripted.script(Say("a", reasoning="Hm."))
    reply = await rig.ask(f"{prefix}:m")
    signature = sign(prefix, "m", "" if prefix == "gemini" else "Hm.").encode()
    reply.native = reply.native.replace(signature, signature[::-1])
    await rig.ask(f"{prefix}:m", user("hi"), *remembered(reply), user("more"))
    assert scripted.violations.pop()


async def test_an_empty_message_is_refused(rig, scripted):
    await rig.failure("openai:m", user(""))
    assert "empty" in scripted.violations.pop()
