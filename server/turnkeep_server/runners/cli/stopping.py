"""When a CLI that has not answered yet must be stopped."""

import asyncio
import contextlib
import enum
import time
from collections.abc import Callable

from turnkeep_server.base import limits
from turnkeep_server.core.rules import consults
from turnkeep_server.engine.job import Job
from turnkeep_server.engine.leases import Leases
from turnkeep_server.runners.cli.batches import Batches

_LOOK_SECONDS = 60.0


class Stop(enum.Enum):
    TO_END = enum.auto()
    TO_PARK = enum.auto()  # The turn goes on later, in another process.


async def until_it_must_stop(
    job: Job, log: Batches, leases: Leases, may_go_on: Callable[[], bool]
) -> Stop:
    while (turn := log.turn) is not None and turn.ending is None:
        # Once the lease may have run out, another server may be starting a CLI for this turn.
        seconds = job.lease.trusted_until - time.monotonic()
        is_in_line = log.session.wait_reason == consults.CLI_CAPACITY
        if seconds <= 0 or leases.is_leaving or (leases.is_draining and is_in_line):
            return Stop.TO_PARK
        if turn.calls and not turn.cli.running:
            waited = job.store.now() - max(each.ask_time for each in turn.calls.values())
            left = 0 if leases.is_draining else limits.CLI_IDLE_SECONDS - waited / limits.SECOND
            if left > 0:
                seconds = min(seconds, left)
            elif may_go_on():
                return Stop.TO_PARK
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(min(seconds, _LOOK_SECONDS)):
                await job.live.changed()
    return Stop.TO_END
