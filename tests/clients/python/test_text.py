"""What `text()` yields when a turn has several replies, or one is begun again."""

import pytest

from tests.support.scripted import Drop, Fail, Gate, Say, Use
from turnkeep.client import DraftDiscarded, TurnFailed


def look():
    return "seen"


async def read(turn, shown, gate, on_discard=None):
    async for text in turn.text(on_discard):
        shown.append(text)
        if "".join(shown).endswith("is 1"):
            gate.open()


async def test_a_reply_that_repeats_its_draft_goes_on_from_there(client, model):
    gate, shown = Gate(), []
    model.script(Say("It is 1", gate, Drop()), Say("It", Drop()), Say("It ", "is 12", "5"))
    await read(client.stream("hi"), shown, gate)
    assert "".join(shown) == "It is 125"


@pytest.mark.parametrize("answer", ["It is 25", "It is"])
async def test_a_reply_that_differs_raises_and_its_turn_goes_on(client, model, answer):
    gate, shown = Gate(), []
    model.script(Say("It is 1", gate, Drop()), Say(answer))
    turn = client.stream("hi")
    with pytest.raises(DraftDiscarded, match=r"result\(\)") as raised:
        await read(turn, shown, gate)
    assert (shown, raised.value.turn_id) == (["It is 1"], turn.turn_id)
    assert (await turn.result()).output == answer


async def test_a_turn_that_fails_after_a_discard_says_that(client, model):
    gate = Gate()
    model.script(Say("It is 1", gate, Drop()), Fail(401))
    with pytest.raises(TurnFailed):
        await read(client.stream("hi"), [], gate)


@pytest.mark.parametrize("takes_back", [False, True])
async def test_replies_with_text_have_one_blank_line_between_them(client, model, takes_back):
    gate, shown, calls = Gate(), [], [Use("look")]
    model.script(Say(calls=calls), Say("Let me check.", calls=calls), Say(calls=calls))
    model.script(Say("It is 1", gate, Drop()), Say("It is 12."))

    def take_back(characters):
        shown[:] = ["".join(shown)[:-characters]]

    await read(client.stream("hi", tools=[look]), shown, gate, take_back if takes_back else None)
    assert "".join(shown) == "Let me check.\n\nIt is 12."
