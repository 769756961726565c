"""Gives up on a provider that has gone silent."""

import asyncio
from typing import Protocol

_STREAMING_SECONDS = 1.0  # An overloaded provider may open a stream, only to say so in it.


class Alive(Protocol):
    def __call__(self, *, is_heard: bool = True) -> None:
        """The provider has been heard from, or else it is we who keep the call waiting."""


class Watchdog:
    """Expires a time-out after a silence. A sign of life costs a clock reading, not a new timer."""

    def __init__(self, timeout: asyncio.Timeout, limit: float) -> None:
        self._loop = asyncio.get_running_loop()
        self._timeout = timeout
        self._limit = limit
        self._heard = self._loop.time()
        self._first_heard: float | None = None
        self._timer = self._loop.call_later(limit, self._check)

    @property
    def has_heard(self) -> bool:
        return self._first_heard is not None

    @property
    def is_streaming(self) -> bool:
        if self._first_heard is None or self._timer.cancelled():
            return False
        return self._heard - self._first_heard > _STREAMING_SECONDS

    def alive(self, *, is_heard: bool = True) -> None:
        self._heard = self._loop.time()
        if self._first_heard is None and is_heard:
            self._first_heard = self._heard

    def stop(self) -> None:
        self._timer.cancel()

    def _check(self) -> None:
        due = self._heard + self._limit
        if due <= self._loop.time():
            self._timeout.reschedule(due)
        else:
            self._timer = self._loop.call_at(due, self._check)
