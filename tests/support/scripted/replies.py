"""What a test can make the scripted model do."""

import asyncio
import json
from dataclasses import dataclass, field

PATIENCE = 30  # Seconds. A wait that is never satisfied fails its test instead of hanging it.


@dataclass
class Use:
    """A tool call. Text arguments are sent as they are. `id=""` leaves the id out."""

    name: str
    arguments: dict | str = field(default_factory=dict)
    id: str | None = None

    @property
    def text(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


class Gate:
    """Holds a stream at its place among the pieces."""

    def __init__(self):
        self._reached = asyncio.Event()
        self._opened = asyncio.Event()
        self._abandoned = asyncio.Event()

    async def reached(self):
        await asyncio.wait_for(self._reached.wait(), PATIENCE)

    def open(self):
        self._opened.set()

    async def abandoned(self):
        """Waits until the client has closed a connection that was held here."""
        await asyncio.wait_for(self._abandoned.wait(), PATIENCE)

    async def hold(self):
        self._reached.set()
        try:
            await self._opened.wait()
        except asyncio.CancelledError:
            self._abandoned.set()
            raise


@dataclass
class Drop:
    """Ends the stream early: by closing the connection or, if `clean`, by ending the body."""

    clean: bool = False


@dataclass
class Raw:
    """Bytes, sent in a write of their own."""

    data: bytes


@dataclass
class Fail:
    """An HTTP error, in the format's own shape."""

    status: int
    message: str = ""
    retry_after: float | str | None = None
    code: str | None = None


@dataclass
class ErrorFrame:
    """The error that goes with `status`, inside a 200 stream, which it ends."""

    status: int = 500
    message: str = ""
    code: str | None = None


class Say:
    """A streamed reply. Each piece is a text delta, `Gate`, `Drop`, `ErrorFrame` or `Raw`.

    `finish` is `stop`, `tool_calls`, `length` or `refusal`, which each format puts in its own
    words; anything else is sent as it is. `usage` is input, output, cached and reasoning tokens.
    """

    def __init__(self, *pieces, reasoning="", calls=(), finish=None, usage=(10, 5, 0, 0)):
        self.pieces = pieces
        self.reasoning = reasoning
        self.calls = list(calls)
        self.finish = finish or ("tool_calls" if calls else "stop")
        self.usage = usage


class Verbatim:
    """A response of exactly these pieces: bytes, `Gate` or `Drop`."""

    def __init__(self, *pieces, status=200, headers=None):
        self.pieces = [Raw(piece) if isinstance(piece, bytes) else piece for piece in pieces]
        self.status = status
        self.headers = {"Content-Type": "text/event-stream", **(headers or {})}
