"""Keeps what an agent CLI changed, which would otherwise go when its clone does."""

import asyncio
import os
import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from turnkeep import v1
from turnkeep.client import AsyncClient
from turnkeep_server.base.errors import SetupError
from turnkeep_server.cli.output import files
from turnkeep_server.config.schema import Config


class Edits:
    """`path` is where the user asked for the patch, if anywhere. `note` tells them where it is."""

    def __init__(self, path: Path | None, note: Callable[[str], None]) -> None:
        self._path = path
        self._note = note
        self._last_patch = b""

    async def keep_patch(self, client: AsyncClient, result: v1.AgentResult) -> None:
        if not result.HasField("changes"):
            if self._path:
                self._note(f"[{self._path} was not written: this turn gave no patch]")
            return
        blob_id, base = result.changes.patch_blob_id, result.changes.base_commit
        patch = await client.read_blob(result.session_id, blob_id) if blob_id else b""
        if self._path is None:
            await self._save_aside(patch, base, result.turn_id)
            return
        try:
            await asyncio.to_thread(files.save, self._path, [patch])
        except SetupError:
            await self._save_aside(patch, base, result.turn_id)
            raise
        self._saved(patch, base, self._path)

    async def rescue(self, config: Config) -> None:
        """Before a private server's files are deleted, keeps the work that no saved patch holds.

        That is work with no git workspace, or of a turn whose result was never read.
        """
        from turnkeep_server.backends.backend import BackendError
        from turnkeep_server.backends.workspaces import Workspaces
        from turnkeep_server.sandbox.sandbox import Sandbox

        for work in await asyncio.to_thread(_used_folders, Path(config.server.data_dir)):
            name = work.parent.name
            workspaces = Workspaces(config, os.environ, Sandbox(config, os.environ))
            try:
                changes = await workspaces.differences(name) if workspaces.holds(name) else None
            except BackendError:
                changes = None
            if changes:
                await self._save_aside(changes.patch, changes.base_commit, name)
            else:
                kept = await asyncio.to_thread(shutil.move, work, _free_path(name, ""))
                self._note(f"[saved the agent's files to {kept}]")

    async def _save_aside(self, patch: bytes, base: str, name: str) -> None:
        if patch and patch != self._last_patch:
            path = _free_path(name, ".patch")
            await asyncio.to_thread(files.save, path, [patch])
            self._saved(patch, base, path)

    def _saved(self, patch: bytes, base: str, path: Path) -> None:
        self._last_patch = patch
        saved = f"saved the patch against {base[:12]} to" if patch else "nothing changed: emptied"
        self._note(f"[{saved} {path}]")


def _used_folders(data_dir: Path) -> list[Path]:
    return [work for work in data_dir.glob("sessions/*/work") if any(work.iterdir())]


def _free_path(name: str, suffix: str) -> Path:
    """In the working directory or, if it cannot go there, in a new temporary one."""
    path = Path(f"turnkeep-{re.sub(r'[^A-Za-z0-9_-]', '_', name)[:64]}{suffix}")
    if os.access(".", os.W_OK) and not os.path.lexists(path):
        return path.absolute()
    return tempfile.mkdtemp(prefix="turnkeep-edits-") / path
