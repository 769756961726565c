import asyncio

import pytest

from tests.support.calls import of_kind, read_all, read_until
from tests.support.scripted import Gate, Say
from turnkeep_server.models import pacing


@pytest.fixture
def rests(monkeypatch):
    """Makes every stream count as one of too many. Gives a queue of the rests that are begun."""
    begun, rest = asyncio.Queue(), pacing.Pacer.rest
    begun.seconds = 0.01

    async def noted(self, transport):
        self._rest = begun.seconds
        begun.put_nowait(transport)
        await rest(self, transport)

    monkeypatch.setattr(pacing.Pacer, "rest", noted)
    monkeypatch.setattr(pacing.Pacer, "wants_rest", lambda _: True)
    return begun


async def test_a_stream_that_rests_between_reads_loses_nothing(api, model, rests):
    model.script(Say("one ", gate := Gate(), "two ", "three"))
    stream = api.RunStream(task="hi")
    await rests.get()
    gate.open()
    deltas = of_kind(await read_all(stream), "delta")
    assert "".join(delta.text for delta in deltas) == "one two three"
    assert (await api.run("again")).output == "echo: again"


async def test_an_interrupt_closes_the_connection_of_a_stream_at_rest(api, model, rests):
    rests.seconds = 3600
    model.script(Say("one ", gate := Gate()))
    stream = api.RunStream(task="hi")
    await rests.get()
    await api.Interrupt(session_id=(await read_until(stream, "user_message"))[0].session_id)
    await gate.abandoned()


async def test_streams_rest_only_while_they_are_many_and_the_loop_is_late():
    pacer = pacing.Pacer()
    for _ in range(5):
        pacer._adjust(due=0)
    pacer.streams = pacing.FEW_STREAMS + 1
    assert pacer.wants_rest()
    pacer.streams = pacing.FEW_STREAMS
    assert not pacer.wants_rest()
