"""Stores a new idle session. A long one goes in pieces, which bounds its memory and each write.

Until its last piece, such a session is stored under a parent that no request can name, so nobody
finds it. If it is never finished, it is released like any other.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.base.errors import Refusal
from turnkeep_server.core.log import views
from turnkeep_server.core.log.head import Head
from turnkeep_server.core.log.state import SessionState
from turnkeep_server.core.rules import progress
from turnkeep_server.core.rules.change import Change
from turnkeep_server.core.rules.configs.agents import Agents
from turnkeep_server.core.rules.summaries import heads
from turnkeep_server.engine.background import Background
from turnkeep_server.engine.resident.live import LiveTree
from turnkeep_server.engine.surroundings import Surroundings
from turnkeep_server.store.rows import Append, Commit, NewSession, Receipt, SessionQuery
from turnkeep_server.store.store import Conflict, Store

PIECE_BYTES = 256 * limits.KIB  # Each of another turn's commits may wait behind one piece.
ABANDONED_SECONDS = 600.0  # With no new piece for this long, its server is taken to have died.
UNFINISHED = "unfinished".ljust(limits.IDENTIFIER_BYTES + 1, ".")


class NewTree:
    """Emit into `change`, and call `store_piece_if_full` often."""

    def __init__(self, store: Store, change: Change) -> None:
        self.change = change
        self._store = store
        self._id = change.root.id
        self._edit = change.edits[self._id]
        self._head = Head(self._id, "")  # As stored so far.
        self._measured = self._record_bytes = 0
        self.unfinished_versions: list[int] = []  # The store may have it at either of these.

    def use(self, agents: Agents) -> None:
        """Gives it the stored agents that its config reaches, since it is not decided again."""
        self.change.agents = agents

    async def store_piece_if_full(self) -> None:
        edit = self._edit
        self._record_bytes += sum(map(len, edit.encoded[self._measured :]))
        self._measured = len(edit.encoded)
        if self._record_bytes + sum(map(len, edit.blobs.values())) >= PIECE_BYTES:
            await self.store_piece()

    async def store_piece(self) -> None:
        edit = self._edit
        before, origin = self._head, edit.state.origin
        head = Head(
            self._id,
            origin.owner,
            version=before.version + 1,
            format=max([before.format, *map(heads.format_for, edit.records)]),
        )
        new = None if before.version else NewSession("", UNFINISHED, {}, origin.user_id)
        append = self._take_piece(v1.Session(session_id=self._id), self._store.now(), new)
        self.unfinished_versions = [head.version, before.version]
        await self._store.commit(Commit(head, [append]))
        self._head = head

    async def finish(self, receipt: Receipt | None) -> None:
        """Stores the rest, and with it the key, the labels and the receipt."""
        state = self.change.root
        progress.advance(self.change, state)
        head, wake_time = heads.after(self.change, self._head, self._store.replica, "")
        new = NewSession.of(state.origin)
        append = self._take_piece(views.summary_of(state), state.state_time, new)
        await self._store.commit(
            Commit(head, [append], wake_time, receipt, tallies=self.change.tallies)
        )

    def _take_piece(self, summary: v1.Session, state_time: int, new: NewSession | None) -> Append:
        edit, state = self._edit, self._edit.state
        append = Append(
            session_id=self._id,
            first_sequence=state.sequence - len(edit.encoded) + 1,
            records=edit.encoded,
            state=state.state,
            state_time=state_time,
            has_pending_approvals=False,
            config_sequence=state.config_sequence,
            summary=summary.SerializeToString(),
            blobs=edit.blobs,
            new=new,
        )
        edit.records, edit.kinds, edit.encoded, edit.blobs = [], [], [], {}
        self._measured = self._record_bytes = 0
        return append


@dataclass(frozen=True)
class Creator:
    _store: Store
    _surroundings: Surroundings
    _background: Background

    async def create(
        self, root_id: str, build: Callable[[NewTree], Awaitable[None]], receipt: Receipt | None
    ) -> SessionState:
        """Nobody else knows the id yet, so `build` may take its time, and needs no lease."""
        live = LiveTree(root_id)
        tree = NewTree(self._store, Change(live.tree, self._surroundings.of(live, None)))
        try:
            await build(tree)
            await tree.finish(receipt)
        except BaseException:
            if tree.unfinished_versions:
                await self._background.shielded(self._discard(root_id, tree.unfinished_versions))
            raise
        return tree.change.root

    async def _discard(self, root_id: str, versions: list[int]) -> None:
        """A last piece that landed after all has raised the version, so that session stays."""
        for version in versions:
            with suppress(Conflict, Refusal):
                await self._store.release(root_id, version, {})
                return

    async def sweep(self) -> None:
        """Releases what crashes have left unfinished, until it is cancelled."""
        patience = round(ABANDONED_SECONDS * limits.SECOND)
        cutoff = self._store.now() - (patience if self._store.cluster else 0)
        while True:
            with suppress(Refusal):  # The store is away, which others report.
                for owner in await self._store.owners():
                    await self._sweep_owner(owner, cutoff)
            await asyncio.sleep(ABANDONED_SECONDS)
            cutoff = self._store.now() - patience

    async def _sweep_owner(self, owner: str, cutoff: int) -> None:
        query = SessionQuery(
            owner, limits.PAGE_SIZE, limits.PAGE_BYTES, state_before=cutoff, parent_id=UNFINISHED
        )
        heads_found = {each: await self._store.head(each) for each in await self._ids(query)}
        # Listed once more, since one of them may have been finished before its head was read.
        for session_id in await self._ids(query) if heads_found else ():
            if head := heads_found.get(session_id):
                await self._discard(session_id, [head.version])

    async def _ids(self, query: SessionQuery) -> list[str]:
        rows, _ = await self._store.sessions(query)
        return [v1.Session.FromString(row.summary).session_id for row in rows]
