"""Lets long work on the event loop give way to everyone else's."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

T = TypeVar("T")

# A turn takes dozens of rounds of the loop, and each round may have to wait for one slice.
SLICE_SECONDS = 0.001


async def in_slices(items: Iterable[T]) -> AsyncIterator[T]:
    """Pauses between two items whenever the work on them has taken a slice of time."""
    began = time.monotonic()
    for item in items:
        yield item
        if time.monotonic() - began > SLICE_SECONDS:
            await asyncio.sleep(0)
            began = time.monotonic()
