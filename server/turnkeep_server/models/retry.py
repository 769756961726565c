"""Makes a model call again after a passing failure: at once, or later by postponing it."""

import asyncio
import random
import time
from asyncio import sleep
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Protocol

from turnkeep import v1
from turnkeep_server.base.limits import NOTICEABLE_SECONDS
from turnkeep_server.config.providers import ProviderConfig
from turnkeep_server.core.log.conversation.replies import ProviderWait, Reply
from turnkeep_server.models.gate import Gate, saying_why
from turnkeep_server.models.model import Draft, ModelError, Postponed, Prompt
from turnkeep_server.models.outages import Outage
from turnkeep_server.models.pacing import Pacing
from turnkeep_server.models.watchdog import Alive, Watchdog

ATTEMPTS = 5  # At a failure that waiting does not cure, unless `max_attempts` says otherwise.
LONGEST_BACKOFF = 30.0
LONGEST_SLEEP = 2.0  # A longer back-off postpones the call, so that it holds no task.
LONGEST_TRYING = 30.0  # So does a failure that comes this long after the call began.
LONGEST_ATTEMPT = 6 * 3600.0  # Or one that sends only keep-alives would hold a turn for ever.

_DOWN, _THROTTLED = v1.ERROR_REASON_PROVIDER_UNAVAILABLE, v1.ERROR_REASON_PROVIDER_RATE_LIMITED


class Attempts(Protocol):
    name: str

    async def attempt(self, prompt: Prompt, draft: Draft, alive: Alive) -> Reply:
        """Makes one call, and calls `alive` whenever it hears from the provider."""


class Health:
    """What the calls to one model with one credential have learned, and share."""

    def __init__(self, address: str, config: ProviderConfig) -> None:
        self.address = address
        self.outage = Outage(2 * config.first_backoff)
        self.pacing = Pacing(2 * config.first_backoff)


@dataclass(slots=True)
class _Tries:
    began: float
    failed: int  # With those before the call was last postponed.
    unreadable: int = 0
    was_sent: bool = False


class Retrying:
    def __init__(
        self, model: Attempts, config: ProviderConfig, health: Health, gate: Gate | None = None
    ) -> None:
        self._model = model
        self._config = config
        self._health = health
        self._gate = gate

    async def reply(self, prompt: Prompt, draft: Draft) -> Reply:
        tries = _Tries(time.monotonic(), prompt.patience.attempts)
        while True:
            await self._take_turn(prompt, draft, tries)
            try:
                async with self._gate.place(prompt, draft) if self._gate else nullcontext():
                    return await self._attempt(prompt, draft)
            except ModelError as error:
                if not error.retryable:
                    raise
                tries.failed, tries.was_sent = tries.failed + 1, True
                reason, delay = str(error), await self._delay_after(error, prompt, tries)
            if delay >= NOTICEABLE_SECONDS:
                await draft.waiting("provider_backoff")
            await sleep(delay)
            await draft.restart(reason)

    async def _delay_after(self, error: ModelError, prompt: Prompt, tries: _Tries) -> float:
        """The seconds to sleep before the next attempt. Raises if there is to be none for now."""
        written, asked = self._config.max_attempts, error.retry_after or 0
        if written is not None and tries.failed >= written:
            raise _noted(error, f"attempt {tries.failed} of {tries.failed}") from None
        if error.reason not in (_DOWN, _THROTTLED):
            tries.unreadable += 1
            if written is None and tries.unreadable >= ATTEMPTS:
                raise _noted(error, f"attempt {ATTEMPTS} of {ATTEMPTS}") from None
            return self._backoff(tries.unreadable)
        delay = asked + self._backoff(tries.failed)
        is_slow = delay > LONGEST_SLEEP or time.monotonic() > tries.began + LONGEST_TRYING
        if not await self._has_answered(prompt):
            if is_slow or (written is None and tries.failed >= ATTEMPTS):
                raise _noted(error, "it has never answered: check its address") from None
            return delay
        if error.reason == _DOWN:
            self._health.outage.failed(prompt.cache_key)
        if is_slow:
            raise Postponed(
                error, ProviderWait(delay, asked, tries.failed), was_sent=True
            ) from None
        return delay

    def _backoff(self, failures: int) -> float:
        """With jitter, on top of any Retry-After, or every waiting turn would return at once."""
        doubled = self._config.first_backoff * 2.0 ** min(failures - 1, 32)
        return min(doubled, LONGEST_BACKOFF) * random.uniform(0.5, 1)

    async def _take_turn(self, prompt: Prompt, draft: Draft, tries: _Tries) -> None:
        """Postpones the call if other calls have shown that it would fail now."""
        health, waited, name = self._health, prompt.patience.waited, self._model.name
        # An operator who wrote `max_attempts` wants them made, and then an end.
        if self._config.max_attempts is None and not health.outage.lets_through(waited):
            cause = ModelError(_DOWN, f"{name} is down: calls to it keep failing")
            seconds = min(max(waited / 2, LONGEST_SLEEP), LONGEST_BACKOFF) * random.uniform(0.5, 1)
            raise Postponed(cause, ProviderWait(seconds, 0, tries.failed), was_sent=tries.was_sent)
        is_paced = health.pacing.is_on
        if is_paced:
            line = health.pacing.wait_in_line(prompt.owner, prompt.is_low_priority)
            if seconds := await saying_why(line, draft, "provider_rate_limit"):
                cause = ModelError(_THROTTLED, f"{name} is limiting the rate of calls")
                raise Postponed(
                    cause, ProviderWait(seconds, 0, tries.failed), was_sent=tries.was_sent
                )
        if is_paced or waited:
            await draft.waiting("")

    async def _has_answered(self, prompt: Prompt) -> bool:
        addresses = prompt.patience.addresses
        return addresses is not None and await addresses.has_answered(self._health.address)

    async def _attempt(self, prompt: Prompt, draft: Draft) -> Reply:
        health, limit = self._health, self._config.idle_timeout
        sent_at = health.pacing.sent()
        cut_off = asyncio.get_running_loop().time() + LONGEST_ATTEMPT
        try:
            async with asyncio.timeout_at(cut_off) as timeout:
                health.outage.sent(watchdog := Watchdog(timeout, limit))
                try:
                    reply = await self._model.attempt(prompt, draft, watchdog.alive)
                finally:
                    watchdog.stop()
                    if watchdog.has_heard and prompt.patience.addresses is not None:
                        prompt.patience.addresses.answered(health.address)
        except TimeoutError:
            is_endless = timeout.when() == cut_off
            what = "never ended its reply" if is_endless else f"sent nothing for {limit:g} s"
            raise ModelError(_DOWN, f"{self._model.name} {what}", retryable=True) from None
        except ModelError as error:
            if error.reason == _THROTTLED:
                health.pacing.refused(sent_at, error.retry_after or 0)
            if error.reason != _DOWN:
                health.outage.succeeded()  # Whatever it refuses, it is there.
            raise
        health.outage.succeeded()
        health.pacing.succeeded()
        return reply


def _noted(error: ModelError, note: str) -> ModelError:
    message = f"{error} ({note})"
    return ModelError(
        error.reason, message, retryable=True, retry_after=error.retry_after, detail=error.detail
    )
