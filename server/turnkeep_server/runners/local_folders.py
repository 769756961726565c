"""Which sessions have a folder on this server, and deleting those once they are released."""

import asyncio
import contextlib
import hashlib
import secrets
from collections.abc import Collection
from pathlib import Path

import structlog

from turnkeep_server.backends.backend import BackendError, Failure
from turnkeep_server.backends.catalog import Backends
from turnkeep_server.base.errors import Refusal, SetupError
from turnkeep_server.config.schema import Config
from turnkeep_server.core.log.tree import root_of
from turnkeep_server.engine.background import Background
from turnkeep_server.store.store import Store

log = structlog.get_logger()

SWEEP_SECONDS = 600.0


class LocalFolders:
    def __init__(
        self, config: Config, backends: Backends, store: Store, background: Background
    ) -> None:
        self._backends = backends
        self._store = store
        self._background = background
        folder = Path(config.server.data_dir).absolute()
        # An empty file for each session, by store: another store's sessions are not released ones.
        place = config.store.url.rpartition("@")[2]
        self._index = folder / "index" / hashlib.sha256(place.encode()).hexdigest()[:16]
        self._by_root: dict[str, set[str]] = {}
        self._deleting = asyncio.Lock()
        self.home = ""  # Names the folder, so it outlives the process, and servers may share it.
        try:
            if any(backend.enabled for backend in config.backends.values()):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                self.home = _home_id(folder / "home")
            elif store.cluster:  # Built-in tools may need it, but a server can do without them.
                with contextlib.suppress(OSError):
                    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                    self.home = _home_id(folder / "home")
            self._remember(self._listed())
        except OSError as error:
            raise SetupError(f"server.data_dir: cannot use {folder}: {error.strerror}") from None

    def note(self, session_id: str) -> None:
        """Call it before the session's files are made."""
        try:
            self._index.mkdir(parents=True, exist_ok=True)
            (self._index / session_id).touch()
        except OSError as error:
            problem = f"cannot write to server.data_dir: {error.strerror}"
            raise BackendError(Failure.WORKSPACE, problem) from None
        self._remember([session_id])

    def _listed(self) -> list[str]:
        return [marker.name for marker in self._index.glob("*")]

    def _remember(self, session_ids: Collection[str]) -> None:
        for session_id in session_ids:
            self._by_root.setdefault(root_of(session_id), set()).add(session_id)

    def trees_changed(self, root_ids: Collection[str]) -> None:
        """Another replica may have released them."""
        if with_files := [root_id for root_id in root_ids if root_id in self._by_root]:
            self._background.spawn(self.delete_if_released(with_files))

    async def delete(self, root_id: str) -> None:
        """Returns once the files are gone, even if another call began to delete them."""
        if root_id not in self._by_root:
            return
        async with self._deleting:
            for session_id in list(self._by_root.get(root_id, ())):
                try:
                    await self._backends.forget(session_id)
                    (self._index / session_id).unlink(missing_ok=True)
                except OSError as error:  # Its marker stays, so the next sweep tries again.
                    why = str(error)
                    log.warning(
                        "could not delete a session's folder", session_id=session_id, why=why
                    )
            self._by_root.pop(root_id, None)

    async def delete_if_released(self, root_ids: Collection[str]) -> None:
        for root_id in root_ids:
            with contextlib.suppress(Refusal):
                if await self._store.head(root_id) is None:
                    await self.delete(root_id)

    async def sweep(self) -> None:
        """Catches up on releases that it did not hear of, and on servers that share the folder."""
        while True:
            with contextlib.suppress(OSError):
                self._remember(await asyncio.to_thread(self._listed))
            await self.delete_if_released(list(self._by_root))
            await asyncio.sleep(SWEEP_SECONDS)


def _home_id(path: Path) -> str:
    # A link is made whole or not at all, so servers that start together agree.
    with contextlib.suppress(FileExistsError):
        path.symlink_to(secrets.token_hex(8))
    return path.readlink().name
