"""Opens a session's folder on whichever server runs its turn, and stores it with the log."""

import asyncio
import dataclasses
from collections.abc import AsyncIterator
from weakref import WeakValueDictionary

from turnkeep_server.backends.backend import BackendError, Failure
from turnkeep_server.backends.catalog import Backends
from turnkeep_server.backends.git import TooLarge
from turnkeep_server.backends.workspaces import Place, Saved
from turnkeep_server.base.cancellation import despite_cancellation
from turnkeep_server.base.errors import quoted
from turnkeep_server.core.log.state import SessionState
from turnkeep_server.core.rules import snapshots
from turnkeep_server.core.rules.change import Change
from turnkeep_server.engine.blobs import whole_blob
from turnkeep_server.engine.job import Job
from turnkeep_server.runners.local_folders import LocalFolders
from turnkeep_server.stored.v1.record_pb2 import Snapshot


class SessionFolders:
    """Calls for one session wait for each other. Each may raise `BackendError` or `Refusal`."""

    def __init__(self, backends: Backends, local: LocalFolders) -> None:
        self._backends = backends
        self._workspaces = backends.workspaces
        self._local = local
        self._locks = WeakValueDictionary[str, asyncio.Lock]()

    def holds(self, session: SessionState) -> bool:
        """Whether this server has the folder as it was last worked in."""
        return self._workspaces.holds(session.id, session.snapshot)

    def has_transcript(self, session: SessionState) -> bool:
        transcript = self._backends.transcript(session.config.backend)
        return self._workspaces.has_transcript(session.id, transcript)

    async def open(self, job: Job, session_id: str) -> Place:
        async with self._locks.setdefault(session_id, asyncio.Lock()):
            session = job.live.tree.session(session_id)
            was_held, last = self.holds(session), session.snapshot
            if session.backend_session_id and not (was_held or last.id):
                text = (
                    "no server that has this session's clone and transcript took the turn; "
                    "bring that server back, or start a new session"
                )
                raise BackendError(Failure.SESSION_LOST, text)
            self._local.note(session_id)
            name, ref = session.config.workspace.name, session.config.workspace.ref
            place = await self._workspaces.open(session_id, name, ref, last, _layers(job, session))
            if was_held and last.id:
                return place
            # A new id tells any other server that its own copy is out of date.
            saved = await self._take(session, with_patch=False, is_new_clone=place.is_new_clone)
            if last.id:
                saved.snapshot.backend_session_id = last.backend_session_id
            await _record(job, session_id, saved, saved.snapshot)
            return dataclasses.replace(place, notice=_moved(session) if last.id else "")

    async def save(self, job: Job, session_id: str, *, with_patch: bool = True) -> None:
        """Stores what has changed. It does nothing if the folder was never opened here."""
        async with self._locks.setdefault(session_id, asyncio.Lock()):
            session = job.live.tree.session(session_id)
            if not self.holds(session):
                return
            try:
                saved = await self._take(session, with_patch=with_patch)
            except TooLarge:
                if with_patch:  # Files can be stored though their patch is too large.
                    await self._keep(job, session, await self._take(session, with_patch=False))
                raise
            await self._keep(job, session, saved)

    async def _take(
        self, session: SessionState, *, with_patch: bool, is_new_clone: bool = False
    ) -> Saved:
        transcript = self._backends.transcript(session.config.backend)
        saved = await self._workspaces.save(
            session.id,
            session.snapshot,
            transcript,
            with_patch=with_patch,
            is_new_clone=is_new_clone,
        )
        saved.snapshot.backend_session_id = session.backend_session_id
        return saved

    async def _keep(self, job: Job, session: SessionState, saved: Saved) -> None:
        new, last = saved.snapshot, session.snapshot
        is_same = (new.left_out, new.backend_session_id) == (last.left_out, last.backend_session_id)
        is_news = saved.layers or new.is_whole or session.has_unstored_work or not is_same
        if is_news or saved.changes is not None:
            await _record(job, session.id, saved, new if is_news else None)


async def _record(job: Job, session_id: str, saved: Saved, snapshot: Snapshot | None) -> None:
    def decide(change: Change) -> None:
        session = change.session(session_id)
        snapshots.keep(change, session, snapshot, saved.layers, saved.changes, saved.patch_parts)

    await despite_cancellation(job.record(decide))  # A commit must not be parted from its effects.


async def _layers(job: Job, session: SessionState) -> AsyncIterator[bytes]:
    for blob_id in session.layer_ids:
        yield await whole_blob(job, session.id, blob_id)


def _moved(session: SessionState) -> str:
    snapshot, said = session.snapshot, ["Your working folder has been restored from a stored copy."]
    if snapshot.base_commit:
        said.append("It was cloned and set up again, and has your changes and commits.")
    if session.has_unstored_work:
        said.append(
            "A server was lost, and with it your last changes and your memory of them. "
            "Whatever that work did outside the folder still stands."
        )
    said.append("Nothing that you put outside the folder came along.")
    if snapshot.left_out:
        named = ", ".join(map(quoted, snapshot.left_out))
        said.append(f"Nor did what git ignores or what was too large to store, such as {named}.")
    return f"[{' '.join(said)}]"
