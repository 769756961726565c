"""Keeps trees in memory while they are in use, and the latest few for a while after."""

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from turnkeep import v1
from turnkeep_server.core import limits
from turnkeep_server.core.errors import Refusal
from turnkeep_server.core.records import FORMAT, parse_record
from turnkeep_server.sessions.live import LiveTree
from turnkeep_server.store.store import Store

IDLE_TREES = 512
IDLE_BYTES = 48 * limits.MIB


class Trees:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.in_use: dict[str, LiveTree] = {}
        self._idle: OrderedDict[str, LiveTree] = OrderedDict()
        self._idle_bytes = 0

    def pin(self, root_id: str) -> LiveTree:
        live = self.in_use.get(root_id)
        if live is None:
            live = self.in_use[root_id] = self.forget(root_id) or LiveTree(root_id)
        live.pins += 1
        return live

    def unpin(self, live: LiveTree) -> None:
        live.pins -= 1
        if live.pins:
            return
        del self.in_use[live.root_id]
        if live.gone or not live.head.version:
            return
        live.recent.clear()
        self._idle[live.root_id] = live
        self._idle_bytes += live.size
        while len(self._idle) > (1 if self._idle_bytes > IDLE_BYTES else IDLE_TREES):
            self.forget(next(iter(self._idle)))

    @contextmanager
    def pinned(self, root_id: str) -> Iterator[LiveTree]:
        live = self.pin(root_id)
        try:
            yield live
        finally:
            self.unpin(live)

    def forget(self, root_id: str) -> LiveTree | None:
        live = self._idle.pop(root_id, None)
        if live is not None:
            self._idle_bytes -= live.size
        return live

    async def refresh(self, live: LiveTree) -> None:
        """Folds what the store has and `live` lacks. Hold its lock."""
        live.stale = True
        head = await self._store.head(live.root_id)
        if head is not None and head.format > FORMAT:
            text = "a newer turnkeep wrote this session; retry on an upgraded server"
            raise Refusal(v1.ERROR_REASON_SESSION_TOO_NEW, text)
        if head is not None and head.version == live.head.version:
            live.stale = False
            return
        if head is not None and await self._fold_up_to(live, head.sequences):
            live.head = head
            live.align_drafts()
        else:
            live.gone = True
        live.stale = False
        live.wake()

    async def _fold_up_to(self, live: LiveTree, sequences: Mapping[str, int]) -> bool:
        """False if the tree was released meanwhile."""
        # Those who are already reading it must not see half a commit. With none, a long log is
        # folded a page at a time, and never held whole.
        is_read = live.head.version and (live.pins > 1 or live.lease is not None)
        unread: list[tuple[str, int, bytes]] = []
        for session_id, last in sequences.items():
            folded = live.tree.sessions.get(session_id)
            sequence = folded.state.sequence if folded else 0
            while sequence < last:
                limit = min(last - sequence, limits.PAGE_SIZE)
                page = await self._store.records(session_id, sequence, limit, limits.PAGE_BYTES)
                if not page:
                    return False
                unread += [(session_id, n, data) for n, data in enumerate(page, sequence + 1)]
                sequence += len(page)
                if not is_read:
                    _fold(live, unread)
        _fold(live, unread)
        return True


def _fold(live: LiveTree, unread: list[tuple[str, int, bytes]]) -> None:
    for session_id, sequence, data in unread:
        record = parse_record(data, session_id, sequence)
        live.tree.replay(record)
        live.note(record.event, len(data))
    unread.clear()
