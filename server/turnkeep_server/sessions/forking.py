"""Reads a fork's source a page at a time, so that a long one holds up nobody else."""

from collections import defaultdict
from collections.abc import Collection

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.base.errors import too_large
from turnkeep_server.core.rules import admission, consults, guarding, replays
from turnkeep_server.core.rules.copies import forks
from turnkeep_server.core.rules.copies.recordings import Recorder
from turnkeep_server.engine.blobs import blob_size, parts_of, read_row
from turnkeep_server.engine.creating import NewTree
from turnkeep_server.engine.resident.live import LiveTree
from turnkeep_server.engine.resident.pages import stored_records
from turnkeep_server.store.store import Store
from turnkeep_server.stored.v1.record_pb2 import Origin, Record, Snapshot


class Survey:
    """Follows a source's log, and refuses one that is too large before any of it is copied."""

    def __init__(self) -> None:
        self.requested = forks.RequestedConfig()
        self.folder = forks.StoredFolder()
        self.blob_ids: defaultdict[str, set[str]] = defaultdict(set)  # By turn.
        self.largest = self._bytes = 0

    def read(self, record: Record, size: int) -> None:
        self.add_size(size)
        self.requested.read(record)
        self.folder.read(record)
        self.blob_ids[record.event.turn_id].update(forks.blob_ids(record.event))

    def add_size(self, size: int) -> None:
        self._bytes += size
        self.largest = max(self.largest, size)
        if self._bytes > limits.FORK_BYTES:
            raise too_large("session_id", self._bytes, limits.FORK_BYTES, "bytes or more to copy")


class ForkSource:
    """The turns of a session that had ended by the sequence `last`."""

    def __init__(self, store: Store, live: LiveTree, session_id: str, last: int) -> None:
        self._store, self._live, self._id, self._last = store, live, session_id, last
        self._folded = live.folded(session_id)
        self._snapshot: Snapshot | None = None

    async def survey(self) -> tuple[v1.AgentConfig, int]:
        """The config as last requested in the turns to copy, and their largest record or blob."""
        survey = Survey()
        async for record, size in stored_records(self._store, self._id, self._last):
            survey.read(record, size)
        return survey.requested.config, await self.measure(survey)

    async def measure(self, survey: Survey, more_blob_ids: Collection[str] = ()) -> int:
        """The largest record or blob to copy. `survey` must have read the log through `last`."""
        blob_ids = set(more_blob_ids)
        for turn_id in forks.finished_turns(self._folded.ledger, self._last):
            blob_ids |= survey.blob_ids[turn_id]
        self._snapshot = survey.folder.whole()
        sizes: dict[str, int] = {}
        for blob_id in blob_ids | self._layer_ids:
            place = (self._store, self._live, self._id, blob_id)
            sizes.update(await parts_of(*place) or [(blob_id, await blob_size(*place))])
        for each in sizes.values():
            survey.add_size(each)
        return survey.largest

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

        async for record, _ in stored_records(self._store, self._id, self._last):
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
