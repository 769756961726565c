"""Keeps the index for searches up with the logs, whichever server or release wrote them.

It reads what is new a while after a commit, so that many turns share one write, and at once when
somebody searches. An idle server does nothing.
"""

import asyncio
from collections.abc import Iterable, Iterator, Mapping, Sequence

from google.protobuf.message import DecodeError

from turnkeep_server.base import limits, search_terms
from turnkeep_server.base.slices import in_slices
from turnkeep_server.core.log.records import micros
from turnkeep_server.core.log.said import Said, said_in
from turnkeep_server.engine.background import Background
from turnkeep_server.engine.commits import Committed
from turnkeep_server.store.search import Tail, term_for
from turnkeep_server.store.store import Store
from turnkeep_server.stored.v1.record_pb2 import Record

PATIENCE_SECONDS = 2.0  # How long a search waits for the index, before it says what it has.
GATHERING_SECONDS = 30.0
_NEWEST = 1 << 62
_CHARACTERS_ON_THE_LOOP = 8000
_PIECES_REMEMBERED = 10_000
_LONGEST_PIECE_REMEMBERED = 20


class Indexer:
    def __init__(self, store: Store, background: Background) -> None:
        self._store = store
        self._background = background
        self._reader = _Reader(store)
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
            table, before = self._store.search, _NEWEST
            while tails := await table.tails(before):
                await self._reader.read(tails)
                await table.index.add(tails)
                before = tails[-1].position + (not tails[-1].is_whole)


class _Terms(dict[str, str]):
    """The terms of each piece of text between spaces. Most come again, so they are kept."""

    def __init__(self, *, is_note: bool) -> None:
        self._is_note = is_note

    def __missing__(self, piece: str) -> str:
        terms = ""
        for word in search_terms.words(piece):
            terms += f"{term_for(word, is_note=self._is_note)} "
        if len(piece) <= _LONGEST_PIECE_REMEMBERED:
            if len(self) >= _PIECES_REMEMBERED:
                self.clear()
            self[piece] = terms
        return terms

    def of(self, text: str) -> str:
        pieces = text.split()
        # A set is quicker, but of a long text it is the first words that must be kept.
        distinct = set(pieces) if len(text) <= _CHARACTERS_ON_THE_LOOP else dict.fromkeys(pieces)
        return "".join(map(self.__getitem__, distinct))


class _Reader:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._terms = {is_note: _Terms(is_note=is_note) for is_note in (False, True)}

    async def read(self, tails: Sequence[Tail]) -> None:
        by_position = {tail.position: tail for tail in tails}
        found = await self._store.search.index.records(tails)
        async for tail, sequence, said in in_slices(_sayings(by_position, found)):
            if said is None:
                large = await self._store.records(tail.session_id, sequence - 1, 1, 1)
                said = _take(tail, b"".join(large))
            if said and said.text:
                await self._add(tail, said)

    async def _add(self, tail: Tail, said: Said) -> None:
        text, terms = said.text, self._terms[said.is_note]
        if said.blob_id:
            most = limits.SEARCHED_TEXT_BYTES
            data = await self._store.blob(tail.session_id, said.blob_id, 0, most)
            text = (data or b"").decode(errors="ignore")
        is_long = len(text) > _CHARACTERS_ON_THE_LOOP
        tail.add(await asyncio.to_thread(terms.of, text) if is_long else terms.of(text))


def _sayings(
    tails: Mapping[int, Tail], found: Iterable[tuple[int, int, bytes | None]]
) -> Iterator[tuple[Tail, int, Said | None]]:
    """Most records say nothing, and are passed over. None is for a large one, as yet unread."""
    for position, sequence, data in found:
        tail = tails[position]
        if data is None:
            yield tail, sequence, None
        elif (said := _take(tail, data)) and said.text:
            yield tail, sequence, said


def _take(tail: Tail, data: bytes) -> Said | None:
    try:
        record = Record.FromString(data)
    except DecodeError:  # One damaged record must not hide the others.
        return None
    event = record.event
    if (kind := event.WhichOneof("kind")) in ("session_created", "config_changed"):
        tail.agent_id = getattr(event, kind).config.agent_id.partition("@")[0]
    if kind == "session_created":
        tail.create_time = micros(event.time)
    return said_in(record, kind)
