"""Carries drafts from the replica that writes them to readers on other replicas."""

import asyncio
import time
from collections.abc import Collection

import structlog

from turnkeep_server.base.errors import Refusal
from turnkeep_server.engine.background import Background
from turnkeep_server.engine.leases import Leases
from turnkeep_server.engine.resident.live import LiveTree
from turnkeep_server.engine.resident.trees import Trees
from turnkeep_server.store.rows import DraftPiece
from turnkeep_server.store.store import Cluster

log = structlog.get_logger()

COPY_SECONDS = 0.1
INTEREST_SECONDS = 3.0  # Readers say again once a second that they are still there.


class DraftMirror:
    def __init__(
        self, cluster: Cluster, trees: Trees, leases: Leases, background: Background
    ) -> None:
        self._trees = trees
        self._leases = leases
        self._background = background
        self._cluster = cluster
        self._wanted_until: dict[str, float] = {}
        self._interest = asyncio.Event()
        self._copied: dict[str, tuple[str, dict[int, int]]] = {}  # Root and offsets, by message.
        self._fetching: dict[str, bool] = {}  # True if there is more since the fetch began.

    def follow(self, live: LiveTree) -> None:
        """Asks for a tree's drafts, if it has readers here and runs elsewhere."""
        if self._is_followed(live):
            self._cluster.want_drafts([live.root_id])
            self.changed([live.root_id])

    def wanted(self, root_ids: Collection[str]) -> None:
        for root_id in root_ids:
            if root_id in self._trees.in_use:  # Its lease may be a moment away.
                self._wanted_until[root_id] = time.monotonic() + INTEREST_SECONDS
                self._interest.set()

    def changed(self, root_ids: Collection[str]) -> None:
        for root_id in root_ids:
            live = self._trees.in_use.get(root_id)
            if live is not None and self._is_followed(live):
                is_fetching = root_id in self._fetching
                self._fetching[root_id] = True
                if not is_fetching:
                    self._background.spawn(self._fetch(live))

    @staticmethod
    def _is_followed(live: LiveTree) -> bool:
        return live.delta_readers > 0 and live.lease is None and bool(live.head.holder)

    async def _fetch(self, live: LiveTree) -> None:
        try:
            while self._fetching[live.root_id] and live.drafts:
                self._fetching[live.root_id] = False
                drafts = {draft.message_id: draft.channels for draft in live.drafts.values()}
                known = {
                    (message_id, channel): len(text)
                    for message_id, channels in drafts.items()
                    for channel, text in channels.items()
                }
                for piece in await self._cluster.drafts(live.root_id, known):
                    text = drafts[piece.message_id].setdefault(piece.channel, bytearray())
                    # The table is lost if the database crashes, and a hole must not be shown.
                    if piece.offset <= len(text):
                        text += piece.data[len(text) - piece.offset :]
                for session_id in live.drafts:
                    live.tell_readers(session_id)
        finally:
            del self._fetching[live.root_id]

    async def publish(self) -> None:
        while True:
            await self._interest.wait()
            try:
                await self._copy_new_text()
                await self._drop_finished()
            except Refusal:
                pass  # The next round copies the same text again.
            except Exception:
                log.exception("could not copy drafts")
            now = time.monotonic()
            self._wanted_until = {k: end for k, end in self._wanted_until.items() if end > now}
            if not self._wanted_until and not self._copied:
                self._interest.clear()
            await asyncio.sleep(COPY_SECONDS)

    async def _copy_new_text(self) -> None:
        pieces: dict[str, list[DraftPiece]] = {}
        for root_id in self._wanted_until:
            live = self._leases.held.get(root_id)
            if live is None or live.lease is None or live.lease.recovering:
                continue
            for draft in live.drafts.values():
                _, offsets = self._copied.setdefault(draft.message_id, (root_id, {}))
                for channel, text in draft.channels.items():
                    offset = offsets.get(channel, 0)
                    if len(text) > offset and not draft.frozen:
                        piece = DraftPiece(draft.message_id, channel, offset, bytes(text[offset:]))
                        pieces.setdefault(root_id, []).append(piece)
        if pieces:
            await self._cluster.add_drafts(pieces)
        for added in pieces.values():
            for piece in added:
                self._copied[piece.message_id][1][piece.channel] = piece.offset + len(piece.data)

    async def _drop_finished(self) -> None:
        def is_live(message_id: str, root_id: str) -> bool:
            live = self._leases.held.get(root_id)
            drafts = live.drafts.values() if live else ()
            return any(draft.message_id == message_id for draft in drafts)

        finished = [key for key, (root, _) in self._copied.items() if not is_live(key, root)]
        if finished:
            await self._cluster.drop_drafts(finished)
            for message_id in finished:
                del self._copied[message_id]
