"""Tokens pile up unparsed. Here a pile would wait an hour, so whatever arrives did not wait."""

import asyncio
import functools
import ssl
import time
from unittest.mock import Mock

import aiohttp
import pytest
import uvloop

from tests.support.certificates import Pair
from tests.support.scripted import Drop, Gate, Say, ScriptedModel
from tests.unit.models.rig import Draft, Rig, user
from turnkeep_server.models import merging
from turnkeep_server.models.model import Prompt

MODEL = "openai:some-model"


class Held:
    """A call whose first token has been read, and whose second is in a pile."""

    def __init__(self, rig, piles):
        self.rig, self._piles = rig, piles

    async def start(self, *rest):
        begun, first, self.gate = asyncio.Event(), Gate(), Gate()
        self.rig.scripted.script(Say("one ", first, "two ", self.gate, *rest))
        self._piles.standing = begun
        self.reply = asyncio.create_task(self.rig.ask(MODEL))
        await begun.wait()
        first.open()
        self.pile = await self._piles.get()
        assert self.rig.draft.text == "one "


@pytest.fixture(params=["http", "https"])
def run(request, monkeypatch, tmp_path):
    """Runs a test on uvloop, as the server does, since merging leans on its transports."""
    piles, tls = asyncio.Queue(), None
    merge_next, expect = merging.Merger.merge_next, merging.Merger.expect

    def note_standing(*arguments):
        merge_next(*arguments)
        piles.standing.set()

    def note_pile(merger, pile, due):
        expect(merger, pile, due)
        piles.put_nowait(pile)

    monkeypatch.setattr(merging, "MERGE_SECONDS", 3600)
    monkeypatch.setattr(merging.Merger, "merge_next", note_standing)
    monkeypatch.setattr(merging.Merger, "expect", note_pile)
    if request.param == "https":
        pair = Pair("provider")
        tls, trust = pair.server_context(tmp_path), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        trust.load_verify_locations(cadata=pair.cert.decode())
        trusting = functools.partial(aiohttp.TCPConnector, ssl=trust)
        monkeypatch.setattr(aiohttp, "TCPConnector", trusting)

    async def in_a_rig(test):
        async with ScriptedModel(tls) as scripted, asyncio.timeout(30):
            rig = Rig(scripted)
            try:
                await test(Held(rig, piles))
            finally:
                await rig.models.close()

    return lambda test: uvloop.run(in_a_rig(test))


def test_a_replys_end_does_not_wait_and_its_connection_is_used_again(run):
    async def test(held):
        await held.start("three")
        held.gate.open()
        assert (await held.reply).text == "one two three"
        assert (await held.rig.ask(MODEL)).text == "echo: hi"
        first, second = held.rig.scripted.requests
        assert first.peer == second.peer

    run(test)


def test_a_pile_that_has_grown_large_does_not_wait(run):
    async def test(held):
        grown = asyncio.Event()
        await held.start(*["x" * 1000] * 300, last := Gate(), ".")
        held.rig.draft.on_text = lambda _: grown.set()
        held.gate.open()
        await grown.wait()
        last.open()
        assert (await held.reply).text == "one two " + "x" * 300_000 + "."

    run(test)


def test_what_had_piled_up_is_read_when_the_connection_breaks(run):
    async def test(held):
        await held.start(Drop())
        held.gate.open()
        assert (await held.reply).text == "echo: hi"
        assert held.rig.draft.discarded == ["one two "]

    run(test)


def test_cancelling_a_call_closes_its_connection_at_once(run):
    async def test(held):
        await held.start()
        held.reply.cancel()
        await held.gate.abandoned()
        held.pile.release()  # As its timer will.
        assert (await held.rig.ask(MODEL)).text == "echo: hi"

    run(test)


def test_a_server_that_is_behind_loses_nothing_when_the_provider_closes(run, monkeypatch):
    piled, receive = asyncio.Event(), merging._Pile.data_received

    def note_data(pile, data):
        receive(pile, data)
        if b"three" in data:
            piled.set()

    monkeypatch.setattr(merging._Pile, "data_received", note_data)

    async def test(held):
        await held.start("three ", more := Gate(), "four", Drop())
        held.pile._due -= 3 * 3600
        held.gate.open()
        await piled.wait()
        more.open()
        await held.reply
        assert held.rig.draft.discarded == ["one two three four"]

    run(test)


@pytest.mark.parametrize("is_behind", [False, True])
async def test_a_slow_stream_skips_the_line_unless_the_server_is_behind(is_behind):
    merger, protocol = merging.Merger(), Mock()
    if is_behind:
        merger.expect(Mock(), due=time.monotonic() - 3600)
    pile = merging._Pile(merger, Mock(), protocol)
    pile._made -= 3600
    pile.data_received(b"token")
    assert protocol.data_received.called != is_behind


async def test_piles_of_many_streams_all_fall_due_by_themselves(rig, scripted):
    """More of them than one round of the loop releases."""
    drafts = []

    class Opening(Draft):
        """Lets the model go on each time that text arrives."""

        def add_text(self, text):
            super().add_text(text)
            if self.gates:
                self.gates.pop(0).open()

    def respond(received):
        first, second = drafts[int(received.last_user_text)].gates
        return Say("a", first, "b", second, "c")

    async def ask(number):
        drafts.append(draft := Opening())
        draft.gates = [Gate(), Gate()]
        return await rig.models.get(MODEL).reply(Prompt([user(str(number))]), draft)

    scripted.respond = respond
    replies = await asyncio.gather(*map(ask, range(5 * merging.PILES_PER_ROUND)))
    assert {reply.text for reply in replies} == {"abc"}
