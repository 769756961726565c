"""Renews this replica's leases, which also shows whether the database answers."""

import asyncio
import math
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass

import structlog

from turnkeep_server.base.errors import Refusal
from turnkeep_server.engine.leases import Leases
from turnkeep_server.engine.readiness import Readiness
from turnkeep_server.store.store import Cluster

log = structlog.get_logger()

RENEW_SECONDS = 1.0


@dataclass(frozen=True)
class Renewals:
    _cluster: Cluster
    _leases: Leases
    _readiness: Readiness
    _on_lost: Callable[[Collection[str]], None]

    async def run(self) -> None:
        while True:
            await asyncio.sleep(min(RENEW_SECONDS, self._cluster.lease_seconds / 5))
            try:
                await self._renew()
            except Refusal as refusal:
                self._readiness.store_failed(refusal.whole_problem)
            except Exception:
                log.exception("could not renew leases")
                self._readiness.store_failed("it does not renew leases")

    async def _renew(self) -> None:
        held = [(live, live.lease) for live in self._leases.held.values() if live.lease]
        asked_at = time.monotonic()
        renewed = await self._cluster.renew([live.root_id for live, _ in held])
        self._readiness.store_answered()
        for live, lease in held:
            if renewed.get(live.root_id) == lease.generation:
                had_lapsed = time.monotonic() > lease.trusted_until
                lease.trusted_until = self._leases.trust_from(asked_at)
                if had_lapsed:
                    live.wake()
            elif live.lease is lease:
                lease.trusted_until = -math.inf  # Reading the log may take a while.
                self._on_lost([live.root_id])
