"""Keeps the outbox from growing for ever."""

import asyncio
import time
from collections.abc import Collection

from turnkeep_server.base import limits
from turnkeep_server.delivery.waiting import outlasting_failure
from turnkeep_server.store.store import Store

LONGEST_NAP_SECONDS = 60.0
FORGETTING_SECONDS = 3600.0  # Finding what to forget reads every delivery.
BATCH = 200


async def keep_outbox(store: Store, feed_seconds: float, webhooks: Collection[str]) -> None:
    writes, next_forgetting = store.outbox.writes, time.monotonic()
    while True:
        await asyncio.sleep(min(feed_seconds / 10, LONGEST_NAP_SECONDS))
        async with outlasting_failure("could not trim the feed or the deliveries"):
            await writes.number_entries()  # With no reader, nobody else does.
            await writes.trim_feed(store.now() - round(feed_seconds * limits.SECOND))
            if time.monotonic() >= next_forgetting:
                before = store.now() - limits.FAILED_DELIVERY_MEMORY
                while ids := await store.outbox.deliveries.abandoned(webhooks, before, BATCH):
                    await writes.forget_deliveries(ids, before)
                next_forgetting = time.monotonic() + FORGETTING_SECONDS
