"""Streams the feed. A reader is only a place in it, so a slow one slows nobody."""

import re
import time
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass
from typing import TypeVar

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.base.errors import Refusal, draining, invalid
from turnkeep_server.base.places import Places
from turnkeep_server.core.log.records import parse_record, set_time
from turnkeep_server.delivery.outgoing import label_digests
from turnkeep_server.delivery.tail import Tail
from turnkeep_server.delivery.waiting import nap
from turnkeep_server.sessions.streams import HEARTBEAT_SECONDS
from turnkeep_server.store.outbox.feed import Content, Page, PlaceGone
from turnkeep_server.store.outbox.outbox import Outbox
from turnkeep_server.store.outbox.rows import Entry, FeedPlace

T = TypeVar("T")
Send = Callable[[v1.WatchFeedResponse], Awaitable[None]]

READS_AT_ONCE = 2  # However many readers wake together, turns still find a connection free.


@dataclass(frozen=True, slots=True)
class Filter:
    owner: str | None  # None is every owner.
    kinds: Collection[str]
    labels: Mapping[str, str]

    def passes(self, entry: Entry) -> bool:
        return entry.kind in self.kinds and all(
            each in entry.label_digests for each in label_digests(entry.session_id, self.labels)
        )


class Feed:
    def __init__(self, outbox: Outbox, tail: Tail, retention_seconds: float) -> None:
        self._outbox = outbox
        self._tail = tail
        # A reader that is connected moves on before its place can be trimmed.
        self._quiet_seconds = min(HEARTBEAT_SECONDS, retention_seconds / 4)
        self._reads = Places(READS_AT_ONCE)
        self._is_closed = False

    def close(self) -> None:
        self._is_closed = True
        self._tail.wake_all()

    async def watch(self, wanted: Filter, cursor: str, send: Send, *, from_oldest: bool) -> None:
        """It ends only by raising."""
        with self._tail.following(wanted.owner) as news:
            place = _place_of(cursor) if cursor else await self._start(wanted, from_oldest)
            await self._page(wanted, place, 1)  # A cursor is refused before anything is sent.
            await send(v1.WatchFeedResponse(cursor=_cursor_for(place)))
            last_sent = time.monotonic()
            while not self._is_closed:
                news.clear()
                page = await self._page(wanted, place, limits.FEED_PAGE_SIZE)
                place = page.end
                if found := [each for each in page.entries if wanted.passes(each[1])]:
                    await self._send_entries(wanted, found, send)
                    last_sent = time.monotonic()
                elif time.monotonic() >= last_sent + self._quiet_seconds:
                    await send(v1.WatchFeedResponse(cursor=_cursor_for(place)))
                    last_sent = time.monotonic()
                if not page.has_more:
                    await nap(news, last_sent + self._quiet_seconds - time.monotonic())
        raise draining()

    async def _start(self, wanted: Filter, from_oldest: bool) -> FeedPlace:
        if from_oldest:
            return await self._in_turn(wanted, self._outbox.feed.first)
        await self._in_turn(wanted, self._outbox.writes.number_entries)
        return await self._in_turn(wanted, self._outbox.feed.last)

    async def _page(self, wanted: Filter, after: FeedPlace, limit: int) -> Page:
        try:
            return await self._in_turn(wanted, self._outbox.feed.page, wanted.owner, after, limit)
        except PlaceGone as gone:
            raise _refusal_for(gone) from None

    async def _send_entries(
        self, wanted: Filter, entries: list[tuple[FeedPlace, Entry]], send: Send
    ) -> None:
        while entries and not self._is_closed:
            places = [place for place, _ in entries]
            contents = await self._in_turn(
                wanted, self._outbox.feed.contents, places, limits.FEED_READ_BYTES
            )
            for (place, entry), content in zip(entries, contents, strict=False):
                await send(_response(place, entry, content))
            entries = entries[len(contents) :]

    async def _in_turn(
        self, wanted: Filter, read: Callable[..., Awaitable[T]], *arguments: object
    ) -> T:
        with self._reads.in_line(wanted.owner or "") as turn:
            await turn
            return await read(*arguments)


def _response(place: FeedPlace, entry: Entry, content: Content) -> v1.WatchFeedResponse:
    response = v1.WatchFeedResponse(cursor=_cursor_for(place), owner=entry.owner)
    event = response.event
    if content.record is None or content.summary is None:
        response.released = True
        event.session_id, event.turn_id = entry.session_id, entry.turn_id
        event.sequence = entry.sequence
        set_time(event.time, entry.time)
        getattr(event, entry.kind).SetInParent()
    else:
        session = v1.Session.FromString(content.summary)
        event.CopyFrom(parse_record(content.record, entry.session_id, entry.sequence).event)
        response.session_key, response.user_id = session.session_key, session.user_id
        response.labels.update(session.labels)
    return response


def _cursor_for(place: FeedPlace) -> str:
    return f"{place.position:x}-{place.stamp:x}"


def _place_of(cursor: str) -> FeedPlace:
    if not (found := re.fullmatch(r"([0-9a-f]{1,15})-([0-9a-f]{1,15})", cursor)):
        raise invalid("cursor", "is not one that WatchFeed gave; to start from now, leave it empty")
    return FeedPlace(int(found[1], 16), int(found[2], 16))


def _refusal_for(gone: PlaceGone) -> Refusal:
    if gone.was_trimmed:
        cause = "is older than the feed, so events after it are gone"
    else:
        cause = "is from another store, or this one lost its events in a failover or a restore"
    text = f"{cause}; start again with from_oldest, and skip the events that you have handled"
    return Refusal(v1.ERROR_REASON_CURSOR_OUT_OF_RANGE, text, field="cursor")
