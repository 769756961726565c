"""Retries, back-off and the idle time-out, for every provider."""

import asyncio
import random
from asyncio import sleep
from collections.abc import Callable
from contextlib import nullcontext
from typing import Protocol

from turnkeep import v1
from turnkeep_server.base.limits import NOTICEABLE_SECONDS
from turnkeep_server.config.providers import ProviderConfig
from turnkeep_server.core.log.replies import Reply
from turnkeep_server.models.gate import Gate
from turnkeep_server.models.model import Draft, ModelError, Prompt

LONGEST_BACKOFF = 30.0
LONGEST_RETRY_AFTER = 120.0  # Asked to wait longer, the call fails at once.


class Attempts(Protocol):
    name: str

    async def attempt(self, prompt: Prompt, draft: Draft, alive: Callable[[], None]) -> Reply:
        """Makes one call, and calls `alive` whenever it hears from the provider."""


class Retrying:
    def __init__(self, model: Attempts, config: ProviderConfig, gate: Gate | None = None) -> None:
        self._gate = gate
        self._model = model
        self._config = config

    async def reply(self, prompt: Prompt, draft: Draft) -> Reply:
        backoff = float(self._config.first_backoff)
        attempt = 0
        while True:
            attempt += 1
            try:
                async with self._gate.place(prompt.owner, draft) if self._gate else nullcontext():
                    return await self._attempt(prompt, draft)
            except ModelError as error:
                asked = error.retry_after or 0
                if not error.retryable:
                    raise
                if asked > LONGEST_RETRY_AFTER:
                    raise _noted(error, f"it asks for a wait of {asked:.0f} s") from None
                if attempt >= (self._config.max_attempts or 5):
                    raise _noted(error, f"attempt {attempt} of {attempt}") from None
                reason = str(error)
            # Jitter on top of Retry-After too, or every waiting turn would return at once.
            delay = asked + backoff * random.uniform(0.5, 1)
            if delay >= NOTICEABLE_SECONDS:
                await draft.waiting("provider_backoff")
            await sleep(delay)
            backoff = min(2 * backoff, LONGEST_BACKOFF)
            await draft.restart(reason)

    async def _attempt(self, prompt: Prompt, draft: Draft) -> Reply:
        limit = self._config.idle_timeout
        try:
            async with asyncio.timeout(None) as timeout:
                watchdog = _Watchdog(timeout, limit)
                try:
                    return await self._model.attempt(prompt, draft, watchdog.alive)
                finally:
                    watchdog.stop()
        except TimeoutError:
            message = f"{self._model.name} sent nothing for {limit:g} s"
            raise ModelError(
                v1.ERROR_REASON_PROVIDER_UNAVAILABLE, message, retryable=True
            ) from None


class _Watchdog:
    """Expires a time-out after a silence. A sign of life costs a clock reading, not a new timer."""

    def __init__(self, timeout: asyncio.Timeout, limit: float) -> None:
        self._loop = asyncio.get_running_loop()
        self._timeout = timeout
        self._limit = limit
        self._heard = self._loop.time()
        self._timer = self._loop.call_later(limit, self._check)

    def alive(self) -> None:
        self._heard = self._loop.time()

    def stop(self) -> None:
        self._timer.cancel()

    def _check(self) -> None:
        due = self._heard + self._limit
        if due <= self._loop.time():
            self._timeout.reschedule(due)
        else:
            self._timer = self._loop.call_at(due, self._check)


def _noted(error: ModelError, note: str) -> ModelError:
    message = f"{error} ({note})"
    return ModelError(
        error.reason, message, retryable=True, retry_after=error.retry_after, detail=error.detail
    )
