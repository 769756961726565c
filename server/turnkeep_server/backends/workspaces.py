"""The folder in which a session's agent works: making it, storing it, and making it again.

A session's folder holds `work` and `state` (the agent's home), which the agent can write to. The
rest is the server's: the indexes of its snapshots and, for a clone, the record.
"""

import asyncio
import contextlib
import fcntl
import hashlib
import os
import re
import shutil
from collections.abc import AsyncIterable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from turnkeep import v1
from turnkeep_server.backends.backend import BackendError, Failure
from turnkeep_server.backends.clones import RECORD, Source, base_commit
from turnkeep_server.backends.git import Git
from turnkeep_server.backends.layers import Index
from turnkeep_server.backends.logins import secrets_of
from turnkeep_server.backends.patches import Comparison, Differences
from turnkeep_server.backends.snapshots import Snapshots
from turnkeep_server.base.cancellation import despite_cancellation
from turnkeep_server.base.errors import SetupError, invalid, quoted
from turnkeep_server.base.folders import UntrustedFolder
from turnkeep_server.base.processes.guarded import run
from turnkeep_server.config.sandbox import GrantsConfig
from turnkeep_server.config.schema import Config, WorkspaceConfig
from turnkeep_server.config.secrets import redactor_for, secrets_in
from turnkeep_server.core.log import blob_parts
from turnkeep_server.sandbox.grants import Grants
from turnkeep_server.sandbox.sandbox import NoSandbox, Sandbox
from turnkeep_server.sandbox.view import install_of
from turnkeep_server.stored.v1.record_pb2 import Snapshot

SETUP_SECONDS = 1800.0
PATCH_SECONDS = 300.0  # Git would wait for ever on a .gitignore that is a pipe.
_GIT_COMMANDS = 8  # Admissions that ask a remote at once.
_UNFINISHED = "unfinished"  # An empty file, in a folder that is being made or deleted.
_TOKEN = re.compile(r"[!-.0-~][!-~]{15,}")  # Too long to be a word, and no path.
_NO_SNAPSHOT = Snapshot()


@dataclass(frozen=True, slots=True)
class Place:
    cwd: Path
    state: Path
    granted: GrantsConfig  # The workspace's own `sandbox` key.
    notice: str = ""  # For the agent, if the folder has just been made again from a snapshot.
    is_new_clone: bool = False  # Nothing but git has written in it.

    @property
    def grants(self) -> Grants:
        return Grants(self.cwd, self.state).plus(self.granted)


@dataclass(frozen=True, slots=True)
class Saved:
    snapshot: Snapshot
    layers: list[bytes]
    changes: v1.Changes | None  # None unless a clone's patch was asked for.
    patch_parts: list[bytes]


class Workspaces:
    def __init__(self, config: Config, environ: Mapping[str, str], sandbox: Sandbox) -> None:
        self._sections = config.workspaces
        self._sessions = Path(config.server.data_dir).absolute() / "sessions"
        self._sandbox = sandbox
        self._git = Git(environ)
        self._search_path = environ.get("PATH", os.defpath)
        self._secrets = redactor_for(config, environ)
        self._config_dirs = [
            each.config_dir for each in config.backends.values() if each.config_dir
        ]
        self._tokens = [each for each in secrets_in(environ) if _TOKEN.fullmatch(each)]
        asking = asyncio.Semaphore(_GIT_COMMANDS)
        self._sources = {
            name: Source(name, url, environ, asking)
            for name, section in self._sections.items()
            if (url := _url_of(name, section, environ))
        }

    def hide(self, secrets: Iterable[str]) -> None:
        self._secrets.learn(secrets)

    def holds(self, session_id: str, snapshot: Snapshot = _NO_SNAPSHOT) -> bool:
        """Whether this server has the session's files, and they are no older than the snapshot."""
        folder = self._folder(session_id)
        is_whole = (folder / "state").is_dir() and not (folder / _UNFINISHED).exists()
        return is_whole and Snapshots(folder).follows(snapshot.id)

    def has_transcript(self, session_id: str, transcript: str) -> bool:
        with contextlib.suppress(OSError):
            return Snapshots(self._folder(session_id)).has_any(transcript)
        return False

    async def check(self, name: str, ref: str = "") -> None:
        """`Refusal` for an unknown workspace or ref; `BackendError` if it cannot be reached.

        A commit id that no branch or tag points at is only found, or not, by `open`.
        """
        if name and name not in self._sections:
            raise invalid("config.workspace.name", f"there is no workspace {quoted(name)}")
        if name in self._sources:
            await self._sources[name].resolve(ref)
        elif ref:
            raise invalid("config.workspace.ref", "only a git workspace takes a ref")
        elif name and not await asyncio.to_thread(os.path.isdir, self._sections[name].path or ""):
            raise BackendError(Failure.WORKSPACE, f"workspace {name}: its path is not a folder")

    async def open(
        self,
        session_id: str,
        name: str = "",
        ref: str = "",
        snapshot: Snapshot = _NO_SNAPSHOT,
        layers: AsyncIterable[bytes] | None = None,
    ) -> Place:
        """Makes the folder, unless this server holds it. Raises what `check` raises."""
        if name not in self._sources:
            await self.check(name, ref)
        folder, section = self._folder(session_id), self._sections.get(name, WorkspaceConfig())
        work = Path(section.path) if section.path else folder / "work"
        place = Place(work, folder / "state", section.sandbox)
        if self.holds(session_id, snapshot):
            return place
        with _as_workspace_failure("cannot write to server.data_dir"):
            await self.delete(session_id)
            self._sessions.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder.mkdir()
            (folder / _UNFINISHED).touch()
            (folder / "state").mkdir()
            if name in self._sources:
                await self._sources[name].clone(folder, ref, snapshot.base_commit)
                await self._set_up(name, place.grants)
            (folder / "work").mkdir(exist_ok=True)
            if snapshot.id and layers is not None:
                await _restore(folder, snapshot, layers)
            (folder / _UNFINISHED).unlink()
        is_new_clone = name in self._sources and not (section.setup or snapshot.id)
        return replace(place, is_new_clone=is_new_clone)

    async def save(
        self,
        session_id: str,
        last: Snapshot = _NO_SNAPSHOT,
        transcript: str = "",
        *,
        with_patch: bool = True,
        is_new_clone: bool = False,
    ) -> Saved:
        """`transcript` is a glob for what to store of `state`."""
        folder = self._folder(session_id)
        clone = (
            Differences(base_commit(folder))
            if is_new_clone
            else await self.differences(session_id, with_patch=with_patch)
        )

        def read() -> Saved:
            snapshot, layers = Snapshots(folder).take(last, transcript, clone, self._tokens)
            if clone is None or not with_patch:
                return Saved(snapshot, layers, None, [])
            secrets = self._secrets.plus(secrets_of(self._config_dirs))
            changes = clone.described(UntrustedFolder(folder / "work"), secrets)
            return Saved(snapshot, layers, changes, blob_parts.split(clone.patch))

        with _as_workspace_failure("cannot store the session's files"):
            return await despite_cancellation(asyncio.to_thread(read))

    async def differences(self, session_id: str, *, with_patch: bool = True) -> Differences | None:
        """None if there is no clone."""
        folder = self._folder(session_id)
        if not (folder / RECORD).is_dir():
            return None
        install = install_of(["git"], self._search_path)
        grants = Grants(
            folder / "work", folder / RECORD, read=install, writes_work=False, is_minimal=True
        )
        with _as_workspace_failure("cannot make the patch"):
            try:
                async with (
                    asyncio.timeout(PATCH_SECONDS),
                    self._sandbox.confined(grants) as box,
                    self._git.confined(box, grants.state) as git,
                ):
                    return await Comparison(git, box, folder).differences(with_patch=with_patch)
            except TimeoutError:
                problem = f"cannot make the patch: git took over {PATCH_SECONDS:g} s"
                raise BackendError(Failure.WORKSPACE, problem) from None

    async def delete(self, session_id: str) -> None:
        await despite_cancellation(asyncio.to_thread(_remove_in_turn, self._folder(session_id)))

    def _folder(self, session_id: str) -> Path:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,100}", session_id):
            session_id = hashlib.sha256(session_id.encode()).hexdigest()
        return self._sessions / session_id

    async def _set_up(self, name: str, grants: Grants) -> None:
        """It runs before a snapshot is restored, so that the agent cannot make it fail."""
        if not (setup := self._sections[name].setup):
            return
        command = ("/bin/sh", "-c", setup) if isinstance(setup, str) else setup
        # Standard error may be of any length, since only its end is kept.
        to_stderr = ("/bin/sh", "-c", 'exec "$@" >&2', "setup", *command)
        try:
            async with asyncio.timeout(SETUP_SECONDS), self._sandbox.confined(grants) as box:
                output = await run(box.program(to_stderr))
        except TimeoutError:
            problem = f"workspace {name}: its setup took over {SETUP_SECONDS:g} s"
            raise BackendError(Failure.WORKSPACE, problem) from None
        if output.status:
            problem = f"workspace {name}: its setup failed with status {output.status}"
            raise BackendError(
                Failure.WORKSPACE, problem, said=self._secrets(output.stderr)[-1000:]
            )


def _url_of(name: str, section: WorkspaceConfig, environ: Mapping[str, str]) -> str | None:
    if sum(map(bool, (section.git, section.git_env, section.path))) != 1:
        raise SetupError(f"workspaces.{name}: set exactly one of git, git_env and path")
    if section.path and section.setup:
        raise SetupError(f"workspaces.{name}.setup: it runs after a clone, and a path has none")
    if section.git_env and not environ.get(section.git_env, "").strip():
        raise SetupError(f"workspaces.{name}.git_env: the variable {section.git_env} is not set")
    return environ[section.git_env].strip() if section.git_env else section.git


async def _restore(folder: Path, snapshot: Snapshot, layers: AsyncIterable[bytes]) -> None:
    snapshots, index = Snapshots(folder), Index()
    for name in snapshots.files.names("work/.git"):
        if name != "objects":  # The layers have all the rest, and it must not be mixed with this.
            snapshots.files.remove(f"work/.git/{name}")
    async for layer in layers:
        await despite_cancellation(asyncio.to_thread(index.unpack, snapshots.files, layer))
    snapshots.remember(snapshot.id, index)


@contextlib.contextmanager
def _as_workspace_failure(problem: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BackendError(Failure.WORKSPACE, f"{problem}: {error.strerror}") from None
    except NoSandbox as error:
        raise BackendError(Failure.WORKSPACE, str(error)) from None


def _remove_in_turn(folder: Path) -> None:
    """Servers that share `data_dir` hear of a release together, and would trip each other up."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except (FileNotFoundError, NotADirectoryError):
        return
    try:
        with contextlib.suppress(OSError):  # NFS cannot lock a folder.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        if folder.exists():
            _remove(folder)
    finally:
        os.close(descriptor)


def _remove(folder: Path) -> None:
    with contextlib.suppress(OSError):  # A full disk must not stop a deletion.
        (folder / _UNFINISHED).touch()
    # Go's module cache, for one, is made of read-only folders.
    for parent, names, _ in os.walk(folder):
        for name in names:
            if not os.path.islink(path := os.path.join(parent, name)):
                with contextlib.suppress(OSError):
                    os.chmod(path, 0o700)
    UntrustedFolder(folder).remove("state")
    shutil.rmtree(folder)
