"""Chooses the mechanism that works on this machine, and confines programs with it."""

import asyncio
import contextlib
import os
import shutil
import socket
import tempfile
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from turnkeep_server.base.cancellation import despite_cancellation
from turnkeep_server.base.folders import UntrustedFolder
from turnkeep_server.base.limits import MIB
from turnkeep_server.base.processes.guarded import run
from turnkeep_server.base.processes.launcher import GRACE_SECONDS, Confinement, Program
from turnkeep_server.config.schema import Config
from turnkeep_server.sandbox import bubblewrap, landlock
from turnkeep_server.sandbox.grants import Grants
from turnkeep_server.sandbox.hosts import ADDRESS
from turnkeep_server.sandbox.view import private_paths, view_of

if TYPE_CHECKING:
    from turnkeep_server.sandbox.proxy import Proxy

Kind = Literal["bubblewrap", "landlock", "none"]

_FIXED_PATHS = "fixed-paths"  # An empty file in `state`.
_UNCONFINED = "It is unconfined: it can read and change all that the server's user can."
_CURE = (
    "install bubblewrap and allow it user namespaces, or use Linux 6.7 or later with Landlock on; "
    'to run agents unconfined, set kind = "none" under [sandbox]'
)


class NoSandbox(Exception):
    """Nothing can confine a program here, and it may not run unconfined. Owners may be told."""


@dataclass(frozen=True, slots=True)
class Status:
    kind: Kind | Literal[""]  # Empty if programs may not run.
    detail: str  # What it leaves open, or else the cure. Owners may be told.
    tried: str = ""  # For the operator: why each better mechanism failed.

    @property
    def confines(self) -> bool:
        return self.kind in ("bubblewrap", "landlock")


@dataclass(frozen=True, slots=True)
class Box:
    """One sandbox. Its paths are those that its programs see."""

    work: Path
    state: Path
    models_url: str  # Where the grants' `models` are served. Empty if it is unconfined.
    _cwd: Path
    _defaults: Mapping[str, str]
    _proxy_variables: Mapping[str, str] = field(default_factory=dict)
    _confinement: Confinement | None = None

    def program(
        self,
        command: Sequence[str],
        environ: Mapping[str, str] | None = None,
        grace_seconds: float = GRACE_SECONDS,
    ) -> Program:
        """It starts in `work`, with PATH, HOME, TMPDIR and LANG unless `environ` has its own."""
        variables = {**self._defaults, **(environ or {}), **self._proxy_variables}
        return Program(command, self._cwd, variables, grace_seconds, self._confinement)


class Sandbox:
    def __init__(self, config: Config, environ: Mapping[str, str]) -> None:
        self._config = config
        self._environ = environ
        self._path = environ.get("PATH", os.defpath)
        self._status: Status | None = None
        self._probing = asyncio.Lock()
        self._also_hidden: set[str] = set()

    def hide(self, paths: Iterable[str]) -> None:
        """From the programs that start from now on."""
        self._also_hidden.update(paths)

    async def status(self) -> Status:
        """The first call tries the mechanisms."""
        async with self._probing:
            self._status = self._status or await self._probe()
        return self._status

    @contextlib.asynccontextmanager
    async def confined(self, grants: Grants) -> AsyncIterator[Box]:
        """The box's programs must end within the block. Raises `NoSandbox` or `OSError`.

        If the status is `none`, they run unconfined.
        """
        status = await self.status()
        if not status.kind:
            raise NoSandbox(status.detail)
        async with self._box(status.kind, grants) as box:
            yield box

    @contextlib.asynccontextmanager
    async def _box(self, kind: Kind, grants: Grants) -> AsyncIterator[Box]:
        box = await despite_cancellation(asyncio.to_thread(self._plan, kind, grants))
        if box._confinement is None or grants.is_minimal:
            yield box
            return
        from turnkeep_server.sandbox.proxy import Proxy  # Most servers never need it.

        proxy = Proxy(grants, grants.onward or self._environ)
        try:
            with _door(proxy) if kind == "bubblewrap" else _port(proxy) as (port, door):
                yield replace(
                    box,
                    models_url=f"http://{ADDRESS}:{port}",
                    _proxy_variables=proxy.variables(port),
                    _confinement=replace(box._confinement, port=port, door=door),
                )
        finally:
            await despite_cancellation(proxy.close())

    def _plan(self, kind: Kind, grants: Grants) -> Box:
        """The box, but for its network."""
        files = UntrustedFolder(grants.state)
        # A CLI's transcript names its folders, so a session keeps the paths that it first saw.
        if kind == "bubblewrap" and "tmp" not in files.names("."):
            files.write(_FIXED_PATHS, b"")
        for name in ("home", "tmp"):
            files.make_folder(name)
        work, state, confinement = grants.work, grants.state, None
        if kind != "none":
            limits = self._config.sandbox
            confinement = Confinement(
                limits.max_memory_mib * MIB, limits.max_processes, limits.max_file_mib * MIB
            )
            view = view_of(grants, [*private_paths(self._config), *self._also_hidden])
            if kind == "landlock":
                rules = landlock.rules(view, landlock.version())
                confinement = replace(confinement, landlock=rules)
            else:
                moved = {}
                if _FIXED_PATHS in files.names("."):
                    if work.parent == state.parent:  # A shared folder keeps the path that all know.
                        work = moved[grants.work.resolve()] = bubblewrap.WORK
                    state = moved[grants.state.resolve()] = bubblewrap.STATE
                command = [self._bwrap() or "bwrap", *bubblewrap.arguments(view, moved, work)]
                confinement = replace(confinement, bubblewrap=command)
        defaults = {
            "PATH": self._path,
            "HOME": str(state / "home"),
            "TMPDIR": str(state / "tmp"),
            "LANG": "C.UTF-8",
            # An empty folder must not pass for part of a repository that holds the data folder.
            "GIT_CEILING_DIRECTORIES": str(state.parent),
        }
        if confinement:  # Git gives up on a file of settings that it may not read.
            defaults["GIT_CONFIG_NOSYSTEM"] = "1"
        return Box(work, state, "", grants.work, defaults, _confinement=confinement)

    def _bwrap(self) -> str | None:
        return shutil.which("bwrap", path=self._path)

    async def _probe(self) -> Status:
        wanted, failures = self._config.sandbox.kind, list[str]()
        if wanted == "none":
            return Status("none", _UNCONFINED)
        kinds: tuple[Kind, ...] = ("bubblewrap", "landlock") if wanted == "auto" else (wanted,)
        for kind in kinds:
            if not (problem := await self._try(kind)):
                left_open = landlock.left_open(landlock.version()) if kind == "landlock" else ""
                return Status(kind, left_open, "; ".join(failures))
            failures.append(f"{kind}: {problem}")
        if wanted == "auto" and self._config.auth is None:  # There is only one owner.
            return Status("none", _UNCONFINED, "; ".join(failures))
        lacking = "no sandbox works" if wanted == "auto" else f"{wanted} does not work"
        return Status("", f"{lacking} on this server: {_CURE}", "; ".join(failures))

    async def _try(self, kind: Kind) -> str:
        """Why the mechanism does not work, if it does not."""
        if kind == "bubblewrap" and not self._bwrap():
            return "bwrap is not installed"
        if kind == "landlock" and landlock.version() < landlock.OLDEST_VERSION:
            return "this kernel has none, or one too old to restrict connections"
        try:
            async with scratch() as grants, self._box(kind, grants) as box:
                output = await run(box.program(["/bin/sh", "-c", ":"]))
        except OSError as error:
            return str(error)
        return (output.stderr[-300:] or f"status {output.status}") if output.status else ""


@contextlib.asynccontextmanager
async def scratch() -> AsyncIterator[Grants]:
    """Empty folders that last for the block, for a program that belongs to no session."""
    folder = tempfile.TemporaryDirectory(prefix="turnkeep-", ignore_cleanup_errors=True)
    try:
        grants = Grants(Path(folder.name, "work"), Path(folder.name, "state"))
        grants.work.mkdir()
        grants.state.mkdir()
        yield grants
    finally:
        await despite_cancellation(asyncio.to_thread(folder.cleanup))


@contextlib.contextmanager
def _port(proxy: "Proxy") -> Iterator[tuple[int, None]]:
    """Under Landlock the proxy listens on the server's loopback, at the one port that is open."""
    listener = socket.create_server((ADDRESS, 0))
    proxy.serve(listener)
    yield listener.getsockname()[1], None


@contextlib.contextmanager
def _door(proxy: "Proxy") -> Iterator[tuple[int, int]]:
    """Under bubblewrap each program has its own network, and its guardian sends a socket in it."""
    ours, theirs = socket.socketpair(type=socket.SOCK_DGRAM)
    loop = asyncio.get_running_loop()

    def take() -> None:
        for descriptor in socket.recv_fds(ours, 1, 1)[1]:
            os.set_inheritable(descriptor, False)
            proxy.serve(socket.socket(fileno=descriptor))

    with ours, theirs:
        ours.setblocking(False)
        loop.add_reader(ours.fileno(), take)
        try:
            yield bubblewrap.PROXY_PORT, theirs.fileno()
        finally:
            loop.remove_reader(ours.fileno())
