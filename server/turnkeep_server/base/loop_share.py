"""Keeps small checks on the event loop from adding up to a stall, however many are asked for."""

import asyncio
import time
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple
from weakref import WeakKeyDictionary

from turnkeep_server.base.owner import current_owner
from turnkeep_server.base.places import Places

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

_SECONDS_PER_ROUND = 0.001


class _Share:
    def __init__(self) -> None:
        self.spent = 0.0  # In this round of the loop.
        self.overflow = Places(1)

    def renew(self) -> None:
        self.spent = 0.0


_shares: WeakKeyDictionary[asyncio.AbstractEventLoop, _Share] = WeakKeyDictionary()


async def on_loop(check: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Runs it at once, until this round's share is spent. Then owners take turns, one a round."""
    loop = asyncio.get_running_loop()
    share = _shares.get(loop) or _shares.setdefault(loop, _Share())
    if share.spent > _SECONDS_PER_ROUND:
        with share.overflow.in_line(current_owner.get()) as turn:
            await turn
            await asyncio.sleep(0)
    if not share.spent:
        loop.call_soon(share.renew)
    start = time.perf_counter()
    try:
        return check(*arguments)
    finally:
        share.spent += time.perf_counter() - start
