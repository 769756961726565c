"""What calls share about a provider that is down or throttling, on a clock that skips waits."""

import asyncio
import random
import selectors
import time

import pytest

from tests.unit.models.rig import Draft, Known, user
from turnkeep import v1
from turnkeep_server.config.providers import ProviderConfig
from turnkeep_server.core.log.conversation.replies import Reply
from turnkeep_server.models.gate import Gate
from turnkeep_server.models.model import ModelError, Patience, Postponed, Prompt
from turnkeep_server.models.retry import Health, Retrying


@pytest.fixture
def simulate(monkeypatch):
    """Runs a coroutine on a loop whose clock jumps to its next timer."""
    now = [1000.0]

    class Skipping(selectors.DefaultSelector):
        def select(self, timeout=None):
            now[0] += timeout + 1e-6
            return super().select(0)

    def run(coroutine):
        random.seed(1)
        with monkeypatch.context() as patch:
            patch.setattr(time, "monotonic", lambda: now[0])
            loop = asyncio.SelectorEventLoop(Skipping())
            try:
                return loop.run_until_complete(coroutine)
            finally:
                loop.close()

    return run


class Provider:
    name = "openai:m"

    def __init__(self, refusal, gate=None):
        self.refusal, self.requests = refusal, 0
        config = ProviderConfig()
        self.model = Retrying(self, config, Health("address", config), gate)

    async def attempt(self, prompt, draft, alive):
        self.requests += 1
        refusal = self.refusal()
        await asyncio.sleep(0.1)
        alive()
        if refusal:
            raise refusal
        await asyncio.sleep(1)
        return Reply(self.name)

    async def turn(self, after=0, **fields):
        """The seconds that a turn takes, parked as the core would park it."""
        await asyncio.sleep(after)
        began, since, attempts, key = time.monotonic(), None, 0, str(random.random())
        while True:
            patience = Patience(Known(), time.monotonic() - since if since else 0, attempts)
            prompt = Prompt([user("hi")], cache_key=key, patience=patience, **fields)
            try:
                await self.model.reply(prompt, Draft())
                return time.monotonic() - began
            except Postponed as error:
                since, attempts = since or time.monotonic(), error.wait.attempts
                await asyncio.sleep(error.wait.seconds)


def throttled(retry_after=None):
    reason = v1.ERROR_REASON_PROVIDER_RATE_LIMITED
    return ModelError(reason, "429", retryable=True, retry_after=retry_after)


def bucket(rate, retry_after=None):
    state = [rate, 0]

    def refusal():
        now = time.monotonic()
        state[:] = min(rate, state[0] + (now - state[1]) * rate), now
        if state[0] < 1:
            return throttled(retry_after)
        state[0] -= 1
        return None

    return refusal


def window(calls, seconds):
    counts = {}

    def refusal():
        number, into = divmod(time.monotonic(), seconds)
        counts[number] = counts.get(number, 0) + 1
        return throttled(seconds - into) if counts[number] > calls else None

    return refusal


async def together(turns):
    return await asyncio.gather(*turns)


@pytest.mark.parametrize("spacing", [0, 0.005])
@pytest.mark.parametrize(
    "limit", [lambda: bucket(5), lambda: bucket(5, 1), lambda: window(5, 1), lambda: window(50, 10)]
)
def test_200_turns_at_5_a_second_take_under_400_requests(simulate, limit, spacing):
    provider = Provider(limit())
    seconds = simulate(together(provider.turn(n * spacing) for n in range(200)))
    assert provider.requests < 400 and max(seconds) < 70


def test_owners_share_a_rate_and_low_priority_comes_last(simulate):
    provider = Provider(bucket(5))
    batch = [provider.turn(owner="acme", is_low_priority=True) for _ in range(200)]
    flood = [provider.turn(owner="bolt") for _ in range(100)]
    live = [provider.turn(5 + n, owner=owner) for n in range(5) for owner in ("acme", "cork")]
    assert max(simulate(together([*live, *batch, *flood]))[:10]) < 4


def test_low_priority_yields_a_providers_places(simulate):
    provider = Provider(lambda: None, Gate(4))
    batch = [provider.turn(is_low_priority=True) for _ in range(100)]
    assert simulate(together([provider.turn(0.5), *batch]))[0] < 2.3


def test_stray_refusals_slow_nobody_else(simulate):
    provider = Provider(lambda: throttled() if random.random() < 0.02 else None)
    seconds = simulate(together(provider.turn(n / 20) for n in range(1000)))
    assert sum(each > 1.2 for each in seconds) < 40


def test_a_ten_minute_outage_gets_a_few_probes_and_every_turn_goes_on(simulate):
    down = ModelError(v1.ERROR_REASON_PROVIDER_UNAVAILABLE, "503", retryable=True)
    provider = Provider(lambda: down.with_traceback(None) if time.monotonic() < 1600 else None)
    seconds = simulate(together(provider.turn(n / 10) for n in range(200)))
    assert provider.requests - 200 < 70 and max(seconds) < 650
