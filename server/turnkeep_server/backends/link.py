"""JSON lines to and from one running CLI, and the life of one exchange with it."""

import asyncio
import codecs
import contextlib
import json
import math
from collections.abc import Callable, Coroutine
from typing import Any, Protocol, TypeVar

from turnkeep_server.backends.backend import Answer, BackendError, Failure
from turnkeep_server.backends.home import Home
from turnkeep_server.backends.relay import Relay
from turnkeep_server.base.cancellation import despite_cancellation
from turnkeep_server.base.limits import CALLS_PER_REPLY, KIB, MIB
from turnkeep_server.base.processes.guarded import (
    Process,
    TooMuchOutput,
    lines,
)
from turnkeep_server.base.redaction import Redactor

Json = dict[str, Any]
T = TypeVar("T")

LINE_BYTES = 64 * MIB  # Above a request's 32 MiB in base64, which some CLIs echo.
INTERRUPT_SECONDS = 1.0  # For a CLI to stop its turn.
EXIT_SECONDS = 3.0  # For it then to write its transcript and exit.
_STDERR_END = 1000
_SIGNALLED = 128  # bubblewrap, like a shell, adds this to the signal that ended its program.
_MALFORMED = (LookupError, TypeError, AttributeError, ValueError, RecursionError)


class Dialogue(Protocol):
    """One question, in one CLI's protocol."""

    async def run(self) -> Answer: ...

    async def interrupt(self) -> bool:
        """Asks the CLI to stop, so that `run` ends. False if it is to be killed unasked."""


class Link:
    def __init__(self, process: Process, relay: Relay, redactor: Redactor, home: Home) -> None:
        self.relay = relay
        self.home = home
        self._process = process
        self._redactor = redactor
        self._lines = lines(process.stdout, LINE_BYTES)
        self._stderr_end = ""
        self._prompts: dict[object, asyncio.Task[None]] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        self._failure: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()
        self._interrupted = False
        self._stderr = self._start(self._relay_stderr())

    def send(self, message: Json) -> None:
        self._process.write(json.dumps(message).encode() + b"\n")

    async def receive(self) -> Json:
        """The next JSON object. Other lines go to the log, and the CLI's exit is an error."""
        async for data in self._lines:
            line = data.decode(errors="replace")
            try:
                message = json.loads(line, parse_constant=_finite, parse_float=_finite)
            except (ValueError, RecursionError):
                message = None
            if isinstance(message, dict):
                return message
            if line.strip():
                await self.relay.event("log", text=line)
        status = await self._process.wait()
        await asyncio.wait([self._stderr])
        if status > _SIGNALLED:
            status = _SIGNALLED - status
        how = f"exited with status {status}" if status >= 0 else f"was killed by signal {-status}"
        problem = f"the CLI {how} before it had answered"
        raise BackendError(Failure.CRASHED, problem, said=self._stderr_end.strip())

    def prompt(self, key: object, answer: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Answers a permission prompt while the output goes on being read."""
        if len(self._tasks) > CALLS_PER_REPLY:
            message = f"the CLI has over {CALLS_PER_REPLY} permission prompts open at once"
            raise BackendError(Failure.FAILED, message)
        if not self._interrupted:
            self._prompts[key] = self._start(answer())
            self._prompts[key].add_done_callback(lambda _: self._prompts.pop(key, None))

    def withdraw(self, key: object) -> None:
        if task := self._prompts.get(key):
            task.cancel()

    def fail(self, error: BaseException) -> None:
        if not self._failure.done():
            self._failure.set_result(error)

    async def conduct(self, dialogue: Dialogue) -> Answer:
        talk = self._start(dialogue.run())
        try:
            await self._until_done(talk)
            if self._failure.done():
                raise _as_backend_error(self._failure.result())
            return talk.result()
        finally:
            await despite_cancellation(self._shut_down(dialogue, talk))

    async def _shut_down(self, dialogue: Dialogue, talk: asyncio.Task[Answer]) -> None:
        self._interrupted = True
        for task in self._prompts.values():
            task.cancel()
        asked = talk.done()
        try:
            if not asked and not self._failure.done():
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(INTERRUPT_SECONDS):
                        if asked := await dialogue.interrupt():
                            await self._until_done(talk)
            talk.cancel()
            await asyncio.wait([talk])
            if asked and not talk.cancelled():
                # Any other error leaves the CLI in mid-turn, where it would only go on working.
                is_orderly = isinstance(talk.exception(), BackendError | None)
                await self._let_exit(EXIT_SECONDS if is_orderly else 0)
        finally:
            await self._process.kill()
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _let_exit(self, seconds: float) -> None:
        self._process.stdin.close()
        rest = self._start(self._relay_the_rest())
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._process.wait(), seconds)
        await self._process.kill()
        await asyncio.wait([rest, self._stderr], timeout=EXIT_SECONDS)

    async def _relay_the_rest(self) -> None:
        await self.relay.flush()
        with contextlib.suppress(BackendError):
            while True:
                await self.relay.event("log", await self.receive())

    async def _until_done(self, talk: asyncio.Task[Answer]) -> None:
        either: list[asyncio.Future[Any]] = [talk, self._failure]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if talk.done() and (error := talk.exception()):
            self.fail(error)

    async def _relay_stderr(self) -> None:
        """Logs stderr in pieces as they come, since a progress bar never ends its line."""
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        held = ""
        while data := await self._process.stderr.read(64 * KIB):
            ready, held = self._redactor.split(held + decoder.decode(data))
            await self._log(ready)
        await self._log(held)

    async def _log(self, text: str) -> None:
        self._stderr_end = (self._stderr_end + text)[-_STDERR_END:]
        if text:
            await self.relay.event("log", text=text)

    def _start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._ended)
        return task

    def _ended(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self.fail(error)


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number


def _as_backend_error(error: BaseException) -> BaseException:
    if isinstance(error, TooMuchOutput):
        return BackendError(Failure.CRASHED, f"the CLI printed a line of over {LINE_BYTES:,} bytes")
    if isinstance(error, _MALFORMED):
        problem = "the CLI broke its protocol, so check its version"
        return BackendError(Failure.CRASHED, problem, said=f"{type(error).__name__}: {error}")
    return error
