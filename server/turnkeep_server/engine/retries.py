"""Bounds the loops that decide again after losing a race."""

import asyncio
import random

from turnkeep_server.store.failures import store_unavailable

AT_ONCE = 8
MOST = 40
LONGEST_PAUSE_SECONDS = 0.05


async def before_retry(failures: int) -> None:
    """Returns when it is time to try again, or refuses if the loop has gone on too long."""
    if failures >= MOST:
        raise store_unavailable("the session kept changing under this call")
    if failures >= AT_ONCE:
        await asyncio.sleep(random.uniform(0, LONGEST_PAUSE_SECONDS))
