"""On a busy server, tokens stay in the socket until a tick. Here only the test makes ticks."""

import asyncio
import functools
import socket
import ssl
from collections import defaultdict
from types import SimpleNamespace
from unittest.mock import Mock

import aiohttp
import pytest
import uvloop

from tests.support.certificates import Pair
from tests.support.scripted import Drop, Gate, Say, ScriptedModel
from tests.unit.models.rig import Draft, Rig, user
from turnkeep_server.base import merging
from turnkeep_server.base.limits import LONGEST_MERGE_SECONDS, UNMERGED_RATE
from turnkeep_server.engine.resident.draft import TEXT, LiveDraft
from turnkeep_server.models.model import Prompt

MODEL = "openai:some-model"


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)

    def tick(seconds=0):
        clock.now += seconds
        merging.merger()._tick()

    def later(seconds, callback):
        assert seconds == merging.TICK_SECONDS

    def loop():
        return loops.setdefault(asyncio.get_running_loop(), Mock(call_later=later))

    clock.tick, loops = tick, {}
    monkeypatch.setattr(merging, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(merging, "asyncio", SimpleNamespace(get_running_loop=loop))
    return clock


@pytest.fixture
def busy(monkeypatch):
    monkeypatch.setattr(merging, "UNMERGED_RATE", 1)


class Held:
    """A call whose first two tokens have been read, and whose socket is now held."""

    def __init__(self, rig, holds):
        self.rig, self.holds = rig, holds

    async def start(self, *rest):
        first, self.gate = Gate(), Gate()
        self.rig.scripted.script(Say("one ", first, "two ", self.gate, *rest))
        self.reply = asyncio.create_task(self.rig.ask(MODEL))
        await first.reached()
        while not self.rig.draft.text:  # noqa: ASYNC110
            await asyncio.sleep(0)
        first.open()
        self.has_text = await self.holds.get()
        assert self.rig.draft.text == "one two "

    async def piled(self):
        while not self.has_text():  # noqa: ASYNC110
            await asyncio.sleep(0)

    async def ticked_to_its_end(self, clock):
        while not self.reply.done():
            clock.tick(LONGEST_MERGE_SECONDS)
            await asyncio.sleep(0)
        return self.reply.result().text


@pytest.fixture(params=["http", "https"])
def run(request, monkeypatch, tmp_path, clock, busy):
    """Runs a test on uvloop, as the server does, since merging leans on its transports."""
    holds, tls, hold = asyncio.Queue(), None, merging.Merger.hold

    def note_hold(merger, release, has_text):
        hold(merger, release, has_text)
        holds.put_nowait(has_text)

    monkeypatch.setattr(merging.Merger, "hold", note_hold)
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
                await test(Held(rig, holds))
            finally:
                await rig.models.close()

    return lambda test: uvloop.run(in_a_rig(test))


def test_tokens_stay_in_the_socket_until_their_tick(run, clock):
    async def test(held):
        await held.start("three ", "four ", last := Gate(), "five")
        held.gate.open()
        await last.reached()
        await held.piled()
        assert held.rig.draft.text == "one two "
        clock.tick()
        await held.holds.get()
        assert held.rig.draft.text.startswith("one two three ")
        last.open()
        assert await held.ticked_to_its_end(clock) == "one two three four five"

    run(test)


def test_a_large_pile_does_not_wait_and_its_connection_is_not_left_held(run, clock):
    async def test(held):
        grown = asyncio.Event()
        await held.start(*["x" * 1000] * 300, ".")
        held.rig.draft.on_text = lambda _: grown.set()
        held.gate.open()
        await grown.wait()
        assert await held.ticked_to_its_end(clock) == "one two " + "x" * 300_000 + "."
        merging.UNMERGED_RATE, clock.now = UNMERGED_RATE, clock.now + 1
        assert (await held.rig.ask(MODEL)).text == "echo: hi"
        first, second = held.rig.scripted.requests
        assert first.peer == second.peer

    run(test)


def test_what_had_piled_up_is_read_when_the_connection_breaks(run, clock):
    async def test(held):
        await held.start("three ", "four", Drop())
        merging.UNMERGED_RATE, clock.now = UNMERGED_RATE, 1
        held.gate.open()
        assert await held.ticked_to_its_end(clock) == "echo: hi"
        assert held.rig.draft.discarded == ["one two three four"]

    run(test)


def test_cancelling_a_call_closes_its_connection_at_once(run, clock):
    async def test(held):
        await held.start()
        held.reply.cancel()
        await held.gate.abandoned()
        merging.UNMERGED_RATE = UNMERGED_RATE
        clock.tick(1)
        assert (await held.rig.ask(MODEL)).text == "echo: hi"

    run(test)


async def test_a_server_is_busy_only_while_text_outruns_the_unmerged_rate(clock):
    def is_busy_after_a_second_at(rate):
        for _ in range(rate):
            clock.now += 1 / rate
            is_busy = merging.merger().is_busy()
        return is_busy

    rates = [int(UNMERGED_RATE * share) for share in (0.9, 1.2, 50, 0.8)]
    assert [is_busy_after_a_second_at(rate) for rate in rates] == [False, True, True, False]


@pytest.mark.parametrize(("streams", "ticks"), [(1, 0), (20, 2), (100, 9), (5000, 62)])
async def test_the_wait_grows_with_the_streams_up_to_a_limit(clock, streams, ticks):
    released = []
    for number in range(streams):
        merging.merger().hold(functools.partial(released.append, number), lambda: True)
    clock.tick()
    for _ in range(ticks):
        assert not released
        clock.tick(merging.TICK_SECONDS + 1e-9)
    assert released == list(range(min(streams, merging.MOST_A_TICK)))


async def test_a_slow_stream_is_released_before_its_next_token(clock):
    for _ in range(100):
        merging.merger().hold(release := Mock(), lambda: False)
    clock.tick(0.03)
    assert not release.called
    clock.tick(0.01)
    assert release.call_count == 1


async def test_a_clis_tokens_share_a_wake_up_only_on_a_busy_server(clock, monkeypatch):
    draft = LiveDraft("message", "turn", wake := Mock())
    for token in "abc":
        draft.add_token(TEXT, token)
    assert wake.call_count == 3
    monkeypatch.setattr(merging, "UNMERGED_RATE", 1)
    for token in "def":
        draft.add_token(TEXT, token)
    assert wake.call_count == 3
    clock.tick()
    assert (wake.call_count, draft.channels[TEXT]) == (4, b"abcdef")


async def test_the_tick_releases_many_streams_by_itself(rig, scripted, busy):
    """More of them than one tick serves."""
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
    replies = await asyncio.gather(*map(ask, range(3 * merging.MOST_A_TICK)))
    assert {reply.text for reply in replies} == {"abc"}


async def test_a_reply_is_whole_where_sockets_cannot_be_held(rig, scripted, busy, monkeypatch):
    monkeypatch.setattr(socket, "SO_RCVLOWAT", -1)  # The kernel refuses it.
    gates = defaultdict(Gate)
    scripted.script(Say("a", gates["a"], "b", gates["b"], "c"))

    class Opening(Draft):
        def add_text(self, text):
            super().add_text(text)
            gates[text].open()

    reply = await rig.models.get(MODEL).reply(Prompt([user("hi")]), Opening())
    assert reply.text == "abc"
