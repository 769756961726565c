"""How the loops of this layer wait."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

import structlog

from turnkeep_server.base.errors import Refusal

log = structlog.get_logger()

AFTER_FAILURE_SECONDS = 0.5


async def nap(wake: asyncio.Event, seconds: float) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await wake.wait()


@contextlib.asynccontextmanager
async def outlasting_failure(complaint: str) -> AsyncIterator[None]:
    """For one round of a loop that must go on."""
    try:
        yield
    except Exception as error:
        if not isinstance(error, Refusal):  # That means the store is away, which others report.
            log.exception(complaint)
        await asyncio.sleep(AFTER_FAILURE_SECONDS)
