"""Brings a live tree up to date with the store, by folding the records that it lacks."""

from collections.abc import AsyncIterator
from dataclasses import replace

import structlog

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.base.errors import Refusal, session_not_found
from turnkeep_server.base.slices import in_slices
from turnkeep_server.core.log.head import Head
from turnkeep_server.core.log.records import FORMAT, micros, parse_record
from turnkeep_server.core.log.state import SessionState
from turnkeep_server.engine.resident.live import LiveTree
from turnkeep_server.engine.resident.memory import Claim, Pool
from turnkeep_server.engine.resident.trees import Trees
from turnkeep_server.store.store import Store
from turnkeep_server.stored.v1.record_pb2 import Record

log = structlog.get_logger()

# Claimed to fold a long log, whose size is not known until it has been read.
FOLDING_BYTES = 48 * limits.MIB


_Stored = tuple[str, int, bytes]  # A session's id, a sequence, and the record there.


class Unreadable(Refusal):
    """The tree's log is damaged, so that it can only be released."""

    def __init__(self, head: Head, why: str) -> None:
        text = "this session's log is damaged; restore it from a backup, or release it"
        super().__init__(v1.ERROR_REASON_INTERNAL, text, detail=why)
        self.head = head


class Loader:
    def __init__(self, store: Store, trees: Trees, memory: Pool) -> None:
        self._store = store
        self._trees = trees
        self._memory = memory

    async def refresh(self, live: LiveTree, owner: str | None = None) -> None:
        """Folds what the store has and `live` lacks. Hold its lock.

        Given an `owner`, it reads nothing of another's tree, and answers as if there were none.
        """
        live.stale = True
        head = await self._store.head(live.root_id)
        if head is not None and owner not in (None, head.owner):
            raise session_not_found()
        if head is not None and head.format > FORMAT:
            text = "a newer turnkeep wrote this session; retry on an upgraded server"
            raise Refusal(v1.ERROR_REASON_SESSION_TOO_NEW, text)
        if head is None:
            live.gone = True
        elif live.head.version and await self._extends(head, live):
            if head.version == live.head.version:
                live.stale = False
                return
            await self._fold_news(live, head)
        else:
            await self._load(live, head)
        self._trees.weigh(live)
        live.show_events()
        live.stale = False
        live.wake()

    async def _extends(self, head: Head, live: LiveTree) -> bool:
        """Whether the store still has all that `live` has folded."""
        states = [folded.state for folded in live.tree.sessions.values()]
        is_whole = all(head.sequences.get(state.id, 0) >= state.sequence for state in states)
        if is_whole and (live.doubted or head.version < live.head.version):
            is_whole = all([await self._ends_as_stored(state) for state in states])
        live.doubted = not is_whole  # Until it has been loaded again.
        # Another replica may have released it since its head was read.
        if not is_whole and await self._store.head(live.root_id) is not None:
            log.error("the store has lost commits that it had confirmed", session_id=live.root_id)
        return is_whole

    async def _ends_as_stored(self, state: SessionState) -> bool:
        """Records carry the time to the microsecond, so one that matches is the same one."""
        page = await self._store.records(state.id, state.sequence - 1, 1, 0)
        return bool(page) and micros(Record.FromString(page[0]).event.time) == state.update_time

    async def _load(self, live: LiveTree, head: Head) -> None:
        """Folds the whole log aside, a page at a time, so that none but a whole fold is seen."""
        with Claim(self._memory, head.owner) as claim:
            loaded = await self._folded(head, None)
            if loaded is None:
                await claim.take(FOLDING_BYTES)
                loaded = await self._folded(head, claim)
            assert loaded is not None
            await self._adopt(live, loaded, head)
            self._trees.weigh(live)

    async def _folded(self, head: Head, claim: Claim | None) -> LiveTree | None:
        """With no claim, it gives up on a log that turns out to be large."""
        loaded = LiveTree(head.root_id)
        page_bytes = limits.PAGE_BYTES if claim else limits.LARGE_TREE_BYTES // 4
        async for page in self._pages(loaded, head, page_bytes):
            async for stored in in_slices(page):
                _fold(loaded, head, stored)
            if claim is not None:
                claim.resize(max(FOLDING_BYTES, loaded.footprint()))
            elif loaded.size > limits.LARGE_TREE_BYTES:
                return None
        return loaded

    async def _adopt(self, live: LiveTree, loaded: LiveTree, head: Head) -> None:
        if {
            key: each.state.sequence for key, each in loaded.tree.sessions.items()
        } == head.sequences:
            loaded.head, live.doubted = head, False
            live.replace_with(loaded)
        elif await self._store.head(live.root_id) is None:
            live.gone = True  # It was released while it was being read.
        else:
            raise Unreadable(head, "some of its records are missing")

    async def _fold_news(self, live: LiveTree, head: Head) -> None:
        """Reads all before it folds any, since the tree's readers must not see half a commit."""
        news = [
            stored async for page in self._pages(live, head, limits.PAGE_BYTES) for stored in page
        ]
        known = sum(folded.state.sequence for folded in live.tree.sessions.values())
        if known + len(news) < sum(head.sequences.values()):
            await self._load(live, head)
            return
        try:
            for stored in news:
                _fold(live, head, stored)
        except Unreadable:
            live.head = replace(live.head, version=0)  # Half of that record is in the fold.
            raise
        live.head = head

    async def _pages(
        self, live: LiveTree, head: Head, page_bytes: int
    ) -> AsyncIterator[list[_Stored]]:
        for session_id, last in head.sequences.items():
            folded = live.tree.sessions.get(session_id)
            sequence = folded.state.sequence if folded else 0
            while sequence < last:
                limit = min(last - sequence, limits.PAGE_SIZE)
                page = await self._store.records(session_id, sequence, limit, page_bytes)
                if not page:
                    return
                yield [(session_id, n, data) for n, data in enumerate(page, sequence + 1)]
                sequence += len(page)


def _fold(live: LiveTree, head: Head, stored: _Stored) -> None:
    session_id, sequence, data = stored
    try:
        record = parse_record(data, session_id, sequence)
        live.tree.replay(record)
    except Exception as error:
        why = f"record {sequence} of {session_id} raises {type(error).__name__}"
        raise Unreadable(head, why) from None
    if sequence == 1 and not record.HasField("origin"):
        raise Unreadable(head, f"record 1 of {session_id} does not create it")
    live.note(session_id, [record], [data])
