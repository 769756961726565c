"""Keeps the index for searches up with the logs, whichever server or release wrote them.

It reads what is new a while after a commit, so that many turns share one write, and at once when
somebody searches. An idle server does nothing.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from google.protobuf.message import DecodeError

from turnkeep_server.base import limits, search_terms
from turnkeep_server.base.slices import in_slices
from turnkeep_server.core.log.records import micros
from turnkeep_server.core.log.said import said_in
from turnkeep_server.engine.background import Background
from turnkeep_server.engine.commits import Committed
from turnkeep_server.store.search import Tail, term_for
from turnkeep_server.store.store import Store
from turnkeep_server.stored.v1.record_pb2 import Record

PATIENCE_SECONDS = 2.0  # How long a search waits for the index, before it says what it has.
GATHERING_SECONDS = 30.0
_NEWEST = 1 << 62
_CHARACTERS_ON_THE_LOOP = 8000
_PIECES_REMEMBERED = 20_000


class Indexer:
    def __init__(self, store: Store, background: Background) -> None:
        self._store = store
        self._background = background
        self._is_due = asyncio.Event()
        self._one_at_a_time = asyncio.Lock()
        self._next_pass: asyncio.Task[None] | None = None

    def committed(self, committed: Committed) -> None:
        self._is_due.set()

    async def run(self) -> None:
        while True:
            self._is_due.clear()
            await asyncio.wait([self.start_pass()])
            await self._is_due.wait()
            await asyncio.sleep(GATHERING_SECONDS)

    async def catch_up(self) -> bool:
        """Whether the index now takes in all that was stored before this call."""
        done, _ = await asyncio.wait([self.start_pass()], timeout=PATIENCE_SECONDS)
        return any(not (task.cancelled() or task.exception()) for task in done)

    def start_pass(self) -> asyncio.Task[None]:
        """One that has not begun yet, since one under way may be past a log that has grown."""
        self._next_pass = self._next_pass or self._background.spawn(self._index_all())
        return self._next_pass

    async def _index_all(self) -> None:
        async with self._one_at_a_time:
            self._next_pass = None
            table, before, reader = self._store.search, _NEWEST, _Reader(self._store)
            while tails := await table.tails(before):
                await reader.read(tails)
                await table.index.add(tails)
                before = tails[-1].position + (not tails[-1].is_whole)


class _Terms(dict[str, str]):
    """The terms of each piece of text between spaces. Most pieces come again and again."""

    def __init__(self, *, is_note: bool) -> None:
        self._is_note = is_note

    def __missing__(self, piece: str) -> str:
        terms = [f"{term_for(word, is_note=self._is_note)} " for word in search_terms.words(piece)]
        return self.setdefault(piece, "".join(terms))

    def of(self, text: str) -> str:
        if len(self) > _PIECES_REMEMBERED:
            self.clear()
        return "".join(map(self.__getitem__, dict.fromkeys(text.split())))


class _Reader:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._terms = {is_note: _Terms(is_note=is_note) for is_note in (False, True)}

    async def read(self, tails: Sequence[Tail]) -> None:
        by_position = {tail.position: tail for tail in tails}
        found = await self._store.search.index.records(tails)
        async for position, sequence, data in in_slices(found):
            tail = by_position[position]
            if data is None:
                data = b"".join(await self._store.records(tail.session_id, sequence - 1, 1, 1))
            with suppress(DecodeError):  # One damaged record must not hide the others.
                await self._take(tail, Record.FromString(data))

    async def _take(self, tail: Tail, record: Record) -> None:
        event = record.event
        if (kind := event.WhichOneof("kind")) in ("session_created", "config_changed"):
            tail.agent_id = getattr(event, kind).config.agent_id.partition("@")[0]
        if kind == "session_created":
            tail.create_time = micros(event.time)
        if (said := said_in(record)) and said.text:
            text, terms = said.text, self._terms[said.is_note]
            if said.blob_id:
                most = limits.SEARCHED_TEXT_BYTES
                data = await self._store.blob(tail.session_id, said.blob_id, 0, most)
                text = (data or b"").decode(errors="ignore")
            is_long = len(text) > _CHARACTERS_ON_THE_LOOP
            tail.add(await asyncio.to_thread(terms.of, text) if is_long else terms.of(text))
