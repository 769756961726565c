"""The text stream of every language's client, when a turn has several replies or drafts."""

import pytest

from tests.support import stub_server as stub
from tests.support.scripted import Drop, Fail, Gate, Say, Use
from tests.support.stub_server import stub_server

pytestmark = pytest.mark.timeout(900)  # A language's first test builds its program.

ADD = Use("add", {"a": 1, "b": 2})


async def test_a_blank_line_separates_replies_that_have_text(start, server, model):
    silent = Say(calls=[ADD])
    model.script(silent, Say("Let me ", "check.", calls=[ADD]), silent, Say("It ", "shipped."))
    program = await start(server.address, "plain", "hi")
    assert await program.outcome() == ("COMPLETED", "It shipped.")
    assert "".join(program.all("text")) == "Let me check.\n\nIt shipped."


async def after_a_retry(start, server, model, *replies):
    model.script(Say("The total is 1", gate := Gate(), Drop()), *replies)
    program = await start(server.address, "plain", "hi")
    await program.until("text")
    gate.open()
    return program


async def test_a_retry_that_differs_is_an_error_and_the_turn_goes_on(start, server, model):
    replies = Say("The total is 25", calls=[ADD]), Say("Done.")
    program = await after_a_retry(start, server, model, *replies)
    assert await program.outcome() == ("COMPLETED", "Done.")
    assert "".join(program.all("text")) == "The total is 1"
    (message,) = program.all("replaced")
    assert "result" in message.lower()


async def test_a_retry_that_fails_is_a_failed_turn(start, server, model):
    program = await after_a_retry(start, server, model, Fail(401, "bad key"))
    assert await program.outcome() == ("FAILED", "")
    assert not program.all("replaced")


def drafts(*attempts):
    """A first reply, then a second whose every attempt but the last is discarded."""
    events = [stub.started(), stub.message(2, "First.", "first")]
    for sequence, pieces in enumerate(attempts, 3):
        name, text = f"m{sequence}", ""
        for piece in pieces:
            events.append(stub.delta(piece, len(text.encode()), name))
            text += piece
        events.append(stub.discarded(sequence, name))
    return [*events[:-1], stub.message(sequence, text, name)]


@pytest.mark.parametrize(
    ("attempts", "shown", "replaced"),
    [
        pytest.param(
            [["é🦀", "ab"], ["é"], ["é", "🦀a", "bc", "d"]], "é🦀abcd", False, id="longer"
        ),
        pytest.param([["ab"], ["ab"]], "ab", False, id="same"),
        pytest.param([["ab"], ["a"]], "ab", True, id="shorter"),
        pytest.param([["a🦀"], ["a", "🦁b"]], "a🦀", True, id="different"),
    ],
)
async def test_plain_text_goes_on_only_if_the_new_draft_repeats_the_old(
    start, attempts, shown, replaced
):
    async with stub_server(drafts(*attempts), output="the answer") as server:
        program = await start(server.address, "plain", "hi")
        assert await program.outcome() == ("COMPLETED", "the answer")
    assert "".join(program.all("text")) == f"First.\n\n{shown}"
    assert len(program.all("replaced")) == replaced


@pytest.mark.parametrize(("last", "expected"), [(["new"], "First.\n\nnew"), ([], "First.")])
async def test_a_reader_that_takes_drafts_back_ends_with_the_final_text(start, last, expected):
    async with stub_server(drafts(["ol", "d"], [], last)) as server:
        program = await start(server.address, "stream", "hi")
        await program.finish()
    text = ""
    for line in program.lines:
        text = text[: len(text) - line.get("discarded", 0)] + line.get("text", "")
    assert text == expected
