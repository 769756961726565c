"""Reads a fork's source a page at a time, so that a long one holds up nobody else."""

from collections.abc import AsyncIterator, Collection

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.base.errors import too_large
from turnkeep_server.core.rules import admission, consults, forks, guarding, replays
from turnkeep_server.core.rules.recordings import Recorder
from turnkeep_server.engine.blobs import blob_size, parts_of, read_row
from turnkeep_server.engine.creating import NewTree
from turnkeep_server.engine.live import LiveTree
from turnkeep_server.engine.pages import stored_records
from turnkeep_server.store.store import Store
from turnkeep_server.stored.v1.record_pb2 import Origin, Record, Snapshot


class ForkSource:
    """The turns of a session that had ended by the sequence `last`."""

    def __init__(self, store: Store, live: LiveTree, session_id: str, last: int) -> None:
        self._store, self._live, self._id, self._last = store, live, session_id, last
        self._folded = live.folded(session_id)
        self._snapshot: Snapshot | None = None

    async def survey(self, more_blob_ids: Collection[str] = ()) -> tuple[v1.AgentConfig, int]:
        """The config as last requested in the turns to copy, and their largest record or blob.

        It refuses a source that is too large, before any of it is copied.
        """
        size, blob_ids, requested = _Size(), set(more_blob_ids), forks.RequestedConfig()
        finished = forks.finished_turns(self._folded.ledger, self._last)
        folder = forks.StoredFolder()
        async for record in self._records(size):
            requested.read(record)
            folder.read(record)
            if record.event.turn_id in finished:
                blob_ids.update(forks.blob_ids(record.event))
        self._snapshot = folder.whole()
        sizes: dict[str, int] = {}
        for blob_id in blob_ids | self._layer_ids:
            place = (self._store, self._live, self._id, blob_id)
            sizes.update(await parts_of(*place) or [(blob_id, await blob_size(*place))])
        for each in sizes.values():
            size.add(each)
        return requested.config, size.largest

    async def copy_into(
        self, tree: NewTree, config: v1.AgentConfig, recorder: Recorder | None = None
    ) -> None:
        """With a `recorder`, the copy is a replay, which needs no folder."""
        change, source = tree.change, self._folded.state.origin
        agent_ids = guarding.agents_of(change.agents, self._folded.state, self._live.tree.session)
        if change.agents.guards:
            guarding.check_takeover(change.agents, agent_ids, change.agents.resolve(config))
        origin = Origin(
            owner=source.owner,
            user_id=source.user_id,
            title=source.title,
            labels=source.labels,
            config=config,
            forked_from_session_id=self._id,
            earlier_agent_ids=sorted(agent_ids),
        )
        if recorder is not None:
            origin.replay.CopyFrom(recorder.replay)
            origin.labels[replays.LABEL] = "true"
            self._snapshot = None
        admission.create_session(change, change.root, origin)
        if source.user_id:
            await tree.store_piece()  # An erasure now finds it, or has taken its source already.
        copier = forks.Copier(change, forks.finished_turns(self._folded.ledger, self._last))
        copied: set[str] = set()

        async def copy_blobs(blob_ids: set[str]) -> None:
            for blob_id in blob_ids - copied:
                copied.add(blob_id)
                place = (self._store, self._live, self._id, blob_id)
                copier.add_blob(blob_id, await read_row(*place))
                await tree.store_piece_if_full()
                await copy_blobs({part_id for part_id, _ in await parts_of(*place)})

        async for record in self._records(_Size()):
            await copy_blobs(copier.copy(record))
            await tree.store_piece_if_full()
        await copy_blobs(recorder.copied_blob_ids if recorder else self._layer_ids)
        copier.finish(self._snapshot)

    def check_config(self, config: v1.AgentConfig) -> None:
        """A fork goes on in a copy of its source's folder, and from its CLI's transcript."""
        has_folder = self._snapshot is not None
        consults.check_fixed(self._folded.state.config, config, has_folder=has_folder)

    @property
    def _layer_ids(self) -> set[str]:
        return set(self._snapshot.layer_ids if self._snapshot else ())

    async def _records(self, size: "_Size") -> AsyncIterator[Record]:
        async for record, record_bytes in stored_records(self._store, self._id, self._last):
            size.add(record_bytes)
            yield record


class _Size:
    def __init__(self) -> None:
        self.bytes = self.largest = 0

    def add(self, size: int) -> None:
        self.bytes += size
        self.largest = max(self.largest, size)
        if self.bytes > limits.FORK_BYTES:
            raise too_large("session_id", self.bytes, limits.FORK_BYTES, "bytes or more to copy")
