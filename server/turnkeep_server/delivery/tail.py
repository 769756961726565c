"""Watches the end of the feed for all of a server's readers, and wakes those that have news."""

import asyncio
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.base.errors import Refusal
from turnkeep_server.delivery.waiting import nap, outlasting_failure
from turnkeep_server.store.outbox.feed import PlaceGone
from turnkeep_server.store.outbox.outbox import Outbox
from turnkeep_server.store.outbox.rows import FeedPlace

POLL_SECONDS = 1.0  # Another replica's notice may be lost, and so may a commit's acknowledgement.
GATHER_SECONDS = 0.02  # Between looks, so that a busy server's commits share them.


class Tail:
    def __init__(self, outbox: Outbox, *, is_shared: bool) -> None:
        self._outbox = outbox
        self._is_shared = is_shared  # With other replicas.
        self._readers: dict[str | None, set[asyncio.Event]] = {}  # By owner. None is all of them.
        self._rung = asyncio.Event()
        self._end: FeedPlace | None = None

    def ring(self) -> None:
        """Says that the feed may have grown."""
        if self._readers:
            self._rung.set()

    def wake_all(self) -> None:
        self._wake(self._readers)

    @contextmanager
    def following(self, owner: str | None) -> Iterator[asyncio.Event]:
        """Gives an event that is set when the owner has new entries."""
        if len(self._readers.get(owner, ())) >= limits.FEED_READERS:
            text = f"this feed has {limits.FEED_READERS} readers on this server; share a stream"
            raise Refusal(v1.ERROR_REASON_STREAM_LIMIT, text, retry_after=1.0)
        news = asyncio.Event()
        self._readers.setdefault(owner, set()).add(news)
        self.ring()
        try:
            yield news
        finally:
            self._readers[owner].remove(news)
            if not self._readers[owner]:
                del self._readers[owner]

    async def run(self) -> None:
        while True:
            if self._readers and self._is_shared:
                await nap(self._rung, POLL_SECONDS)
            else:
                await self._rung.wait()
            self._rung.clear()
            async with outlasting_failure("could not follow the feed"):
                await self._look()
            await asyncio.sleep(GATHER_SECONDS)

    async def _look(self) -> None:
        feed = self._outbox.feed
        await self._outbox.writes.number_entries()
        try:
            page = self._end and await feed.page(None, self._end, limits.FEED_PAGE_SIZE)
        except PlaceGone:
            page = None
        if not page or page.has_more:  # It cannot tell whose the news is.
            self._end = await feed.last()
            self.wake_all()
        elif page.entries:
            self._end = page.end
            self._wake({None, *(entry.owner for _, entry in page.entries)})

    def _wake(self, owners: Collection[str | None]) -> None:
        for owner in owners:
            for news in self._readers.get(owner, ()):
                news.set()
