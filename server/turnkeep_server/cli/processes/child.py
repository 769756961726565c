"""One child, as its supervisor sees it. `child_main` is the other side."""

import asyncio
import os
import signal
import socket
from typing import Any

import structlog

from turnkeep_server.base.errors import SetupError
from turnkeep_server.base.processes import launcher
from turnkeep_server.cli.processes.link import Answer, CannotStart, Link, Listen, Ping, Request

log = structlog.get_logger()

SILENT_LEASES = 6  # A child that answers nothing for this many leases is killed.
STOP_SECONDS = 10.0  # For one that was told to stop at once.
_LAST_WORDS_SECONDS = 1.0


class Child:
    def __init__(self, number: int, process: launcher.Child, link: Link) -> None:
        self.number, self.pid = number, process.pid
        self.is_serving = False
        self._process, self._link = process, link
        self._asked: dict[type[Request], asyncio.Future[Any]] = {}
        self._failure: str | None = None
        self._exited = asyncio.Event()
        self._watching: asyncio.Task[None] | None = None
        self._life = asyncio.create_task(self._live())

    @classmethod
    async def start(cls, number: int) -> "Child":
        ours, theirs = socket.socketpair()
        with theirs:
            link = await Link.over(ours)
            try:
                process = launcher.start_server(f"{__package__}.child_main", theirs.fileno())
            except OSError:
                link.close()
                raise
        return cls(number, process, link)

    @property
    def has_exited(self) -> bool:
        return self._exited.is_set()

    async def ask(self, request: Request) -> Any:
        """Raises `SetupError` if the child ends first. Giving up leaves the request open."""
        if (answer := self._asked.get(type(request))) is None:
            answer = self._asked[type(request)] = asyncio.get_running_loop().create_future()
            self._link.send(request)
        await asyncio.wait([answer, self._life], return_when=asyncio.FIRST_COMPLETED)
        if not answer.done():
            raise SetupError(self._life.result())
        return answer.result()

    async def listen(self, lease_seconds: float) -> None:
        await self.ask(Listen())
        self.is_serving = not self.has_exited
        self._watching = asyncio.create_task(self._kill_if_silent(lease_seconds))

    async def ended(self) -> str:
        """Waits for that, and says why."""
        return await asyncio.shield(self._life)

    async def drain(self) -> None:
        was_serving = self.is_serving
        self._signal(signal.SIGTERM)
        why = await self.ended()
        if was_serving and self._process.returncode:
            log.error("a process did not finish draining", process=self.number, why=why)

    async def stop_now(self) -> None:
        self._link.close()
        await asyncio.wait([self._life], timeout=STOP_SECONDS)
        self._signal(signal.SIGKILL)
        await self.ended()

    def was_reaped(self, status: int) -> None:
        self._process.returncode = os.waitstatus_to_exitcode(status)
        self.is_serving = False
        self._exited.set()

    def _signal(self, number: int) -> None:
        if not self.has_exited:  # Its id may be another's by now.
            os.kill(self.pid, number)

    async def _live(self) -> str:
        hearing = asyncio.create_task(self._hear())
        await self._exited.wait()
        # The link stays open if a tool's fork has inherited it.
        await asyncio.wait([hearing], timeout=_LAST_WORDS_SECONDS)
        self._link.close()
        code = self._process.returncode
        how = f"was ended by signal {-code}" if code < 0 else f"exited with status {code}"
        return self._failure or f"process {self.number} {how}"

    async def _hear(self) -> None:
        while message := await self._link.receive():
            match message:
                case Answer(kind, value):
                    self._asked.pop(kind).set_result(value)
                case CannotStart(why):
                    self._failure = why

    async def _kill_if_silent(self, lease_seconds: float) -> None:
        """A frozen child would keep its share of new connections, which no probe shows for sure."""
        missed = 0  # Counted and not timed, since we may have been frozen together with it.
        while missed < SILENT_LEASES:
            try:
                await asyncio.wait_for(self.ask(Ping()), lease_seconds)
            except TimeoutError:
                missed += 1
            except SetupError:
                return
            else:
                missed = 0
                await asyncio.wait([self._life], timeout=lease_seconds)
        self._failure = f"process {self.number} was silent for {missed * lease_seconds:g} s"
        self._signal(signal.SIGKILL)
