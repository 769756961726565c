"""Lends sessions the login in `config_dir`, so that no agent can change it for the others.

A session's copy is never read back. A refresh token that works only once stays out of it too, since
spending that would log everyone out. The CLI renews the login in a run that has no agent.
"""

import asyncio
import contextlib
import fcntl
import json
import os
import re
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import structlog

from turnkeep_server.backends.backend import BackendError, Question
from turnkeep_server.base.cancellation import despite_cancellation
from turnkeep_server.base.folders import UntrustedFolder
from turnkeep_server.base.limits import MIB
from turnkeep_server.base.processes.guarded import TooMuchOutput, lines, running
from turnkeep_server.base.processes.launcher import Program
from turnkeep_server.sandbox.sandbox import scratch

# In `config_dir`. The first of each is the login itself.
LOGIN_FILES = {
    "claude-code": (".credentials.json",),
    "codex": ("auth.json",),
    "gemini": ("oauth_creds.json", "google_accounts.json"),
}
SYNC_SECONDS = 0.25
RENEW_SECONDS = 30.0
RETRY_SECONDS = 60.0
_EARLY_SECONDS = 600.0  # A CLI would itself try five minutes before the login expires.
_SECRET_KEY = re.compile(r"(?i)(token|key|secret)$")
_REFRESH_KEY = re.compile(r"(?i)refresh_?token")

Json = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Renewal:
    """When a login expires, and how to run the CLI so that it writes the next one."""

    expiry: float
    arguments: Sequence[str] = ()  # With none, it is started as for a dialogue.
    environ: Mapping[str, str] = field(default_factory=dict, repr=False)
    requests: Sequence[Json] = ()  # With these, it is given the file, and runs until it answers.


@dataclass
class SharedLogin:
    _files: Sequence[Path]
    _folder: str  # Where a session's `state` has them.
    _renewal: Callable[[Json], Renewal | None]  # None if a copy can renew itself, or none can.
    _start: Callable[[Question, Sequence[str]], AbstractAsyncContextManager[Program]]
    _was_refused: bool = False
    _next_try: float = 0.0

    def doubt(self) -> None:
        """The provider has refused it, so the next turn renews it first."""
        self._was_refused = True

    @contextlib.asynccontextmanager
    async def lent(self, state: UntrustedFolder, *, renews: bool) -> AsyncIterator[None]:
        """During the block, `state` has a copy that follows the original."""
        given: dict[Path, bytes] = {}

        async def update() -> None:
            if renews:
                await self._renew_if_due()
            await despite_cancellation(asyncio.to_thread(self._copy, state, given))

        async def follow() -> None:
            while True:
                await asyncio.sleep(SYNC_SECONDS)
                with contextlib.suppress(OSError):  # The agent may have spoilt its own folder.
                    await update()

        async def take_back() -> None:
            following.cancel()
            await asyncio.wait([following])
            for file in given:
                await asyncio.to_thread(state.remove, f"{self._folder}/{file.name}")

        await update()
        following = asyncio.create_task(follow())
        try:
            yield
        finally:
            await despite_cancellation(take_back())

    def _copy(self, state: UntrustedFolder, given: dict[Path, bytes]) -> None:
        for file in filter(Path.exists, self._files):
            if (data := file.read_bytes()) != given.get(file):
                login = _parsed(data)
                copy = json.dumps(_spent(login)).encode() if self._plan(login) else data
                # What cannot be parsed may be half written, and still hold a refresh token.
                state.write(f"{self._folder}/{file.name}", copy if login else b"{}")
                given[file] = data

    def _plan(self, login: Json) -> Renewal | None:
        with contextlib.suppress(LookupError, TypeError, ValueError, AttributeError):
            return self._renewal(login)
        return None

    async def _due(self) -> tuple[Json, Renewal] | None:
        login = await asyncio.to_thread(_read, self._files[0])
        if (renewal := self._plan(login)) is None or time.monotonic() < self._next_try:
            return None
        is_due = self._was_refused or renewal.expiry - time.time() < _EARLY_SECONDS
        return (login, renewal) if is_due else None

    async def _renew_if_due(self) -> None:
        if not await self._due():
            return
        try:
            async with _locked(self._files[0].parent):
                if due := await self._due():  # Another may have renewed it meanwhile.
                    # Once the old token is spent, the new one must be kept.
                    await despite_cancellation(self._renew(*due))
        except (BackendError, OSError, TooMuchOutput) as error:
            why = str(error) or type(error).__name__
            structlog.get_logger().warning("could not renew a login", why=why)
            self._next_try = time.monotonic() + RETRY_SECONDS

    async def _renew(self, login: Json, renewal: Renewal) -> None:
        original = self._files[0].resolve()
        name = f"{self._folder}/{self._files[0].name}"
        try:
            # Made first, since a login that cannot be stored must not be spent.
            with _replacement(original) as replace:
                async with scratch() as folders:
                    state = UntrustedFolder(folders.state)
                    if renewal.requests:
                        await asyncio.to_thread(state.write, name, json.dumps(login).encode())
                    question = Question("", folders.work, folders.state, environ=renewal.environ)
                    with contextlib.suppress(TimeoutError):
                        async with (
                            asyncio.timeout(RENEW_SECONDS),
                            self._start(question, renewal.arguments) as program,
                        ):
                            await _run(program, renewal.requests)
                    renewed = login | _parsed(await asyncio.to_thread(state.read, name, MIB))
                if renewed == login:
                    raise OSError("the CLI got no new one; log in again")
                await asyncio.to_thread(replace, json.dumps(renewed).encode())
        finally:
            self._was_refused, self._next_try = False, time.monotonic() + RETRY_SECONDS


def secrets_of(config_dirs: Iterable[str | Path]) -> list[str]:
    """The tokens and keys of the logins there. It blocks."""
    files = (Path(folder, names[0]) for folder in config_dirs for names in LOGIN_FILES.values())
    return [secret for file in files for secret in _secrets_in(_read(file))]


async def _run(program: Program, requests: Sequence[Json]) -> None:
    async with running(program) as process:
        process.write(b"".join(json.dumps(each).encode() + b"\n" for each in requests))
        async for line in lines(process.stdout, MIB):
            if requests and _parsed(line).get("id") == requests[-1]["id"]:
                return
        await process.wait()


@contextlib.asynccontextmanager
async def _locked(folder: Path) -> AsyncIterator[None]:
    """Other backends, and other servers on this machine, may use the same folder."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        while True:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            await asyncio.sleep(SYNC_SECONDS)
        yield
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _replacement(file: Path) -> Iterator[Callable[[bytes], None]]:
    descriptor, draft = tempfile.mkstemp(dir=file.parent)

    def replace(data: bytes) -> None:
        os.write(descriptor, data)
        os.fsync(descriptor)
        os.replace(draft, file)

    try:
        os.fchown(descriptor, file.stat().st_uid, -1)
        yield replace
    finally:
        os.close(descriptor)
        Path(draft).unlink(missing_ok=True)


def _read(file: Path) -> Json:
    with contextlib.suppress(OSError):
        return _parsed(file.read_bytes())
    return {}


def _parsed(data: bytes | None) -> Json:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(found := json.loads(data or b""), dict):
            return found
    return {}


def _spent(login: Json) -> Json:
    """The same, with each refresh token blank."""
    return {
        key: "" if _REFRESH_KEY.fullmatch(key) else _spent(it) if isinstance(it, dict) else it
        for key, it in login.items()
    }


def _secrets_in(login: Json) -> Iterator[str]:
    for key, value in login.items():
        if isinstance(value, dict):
            yield from _secrets_in(value)
        elif isinstance(value, str) and _SECRET_KEY.search(key):
            yield value
