"""Lends a session the login in `config_dir`, and keeps its copy and the original alike.

A CLI refreshes its login by replacing the file, for which it must write in the folder. That cannot
be `config_dir`, whose settings and hooks every other session loads.
"""

import asyncio
import contextlib
import json
import os
import tempfile
import threading
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

import structlog

from turnkeep_server.base.cancellation import despite_cancellation
from turnkeep_server.base.folders import UntrustedFolder
from turnkeep_server.base.limits import MIB

SYNC_SECONDS = 0.25


@contextlib.asynccontextmanager
async def lent(logins: Sequence[Path], state: UntrustedFolder, folder: str) -> AsyncIterator[None]:
    """During the block, `folder` has a copy of each."""
    loans = [_Loan(login, state, f"{folder}/{login.name}") for login in logins]

    async def keep_alike(loan: _Loan) -> None:
        while True:
            await asyncio.sleep(SYNC_SECONDS)
            await asyncio.to_thread(loan.sync)

    async with contextlib.AsyncExitStack() as stack:
        for loan in loans:
            stack.push_async_callback(despite_cancellation, asyncio.to_thread(loan.end))
            await despite_cancellation(asyncio.to_thread(loan.sync))
            stack.callback(asyncio.create_task(keep_alike(loan)).cancel)
        yield


class _Loan:
    def __init__(self, original: Path, state: UntrustedFolder, name: str) -> None:
        self._original = original
        self._state = state
        self._name = name
        self._agreed: bytes | None = None  # What both last held.
        self._lock = threading.RLock()
        self._has_ended = self._has_warned = False

    def sync(self) -> None:
        """If both have changed, the original wins: another session's refresh came first."""
        with self._lock:
            try:
                if not self._has_ended:
                    self._sync()
            except OSError as error:
                if not self._has_warned:
                    log = structlog.get_logger()
                    log.warning("could not share a login", file=self._name, why=error.strerror)
                self._has_warned = True

    def end(self) -> None:
        with self._lock:
            self.sync()
            self._has_ended = True
            self._state.remove(self._name)

    def _sync(self) -> None:
        if (original := self._original.read_bytes()) != self._agreed:
            self._state.write(self._name, original)
            self._agreed = original
        elif (copy := self._state.read(self._name, MIB)) and copy != original and _is_whole(copy):
            real = self._original.resolve()
            with tempfile.NamedTemporaryFile(dir=real.parent, delete=False) as new:
                new.write(copy)
                os.fchown(new.fileno(), real.stat().st_uid, -1)
            os.replace(new.name, real)
            self._agreed = copy


def _is_whole(login: bytes) -> bool:
    try:
        return isinstance(json.loads(login), dict)
    except (ValueError, RecursionError):
        return False
