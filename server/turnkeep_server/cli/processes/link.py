"""What a supervisor asks of a child, and the private pair of sockets over which they talk."""

import asyncio
import contextlib
import pickle
import socket
from dataclasses import dataclass
from typing import Any

from turnkeep_server.api.listening import Addresses
from turnkeep_server.config.schema import Config

_LENGTH_BYTES = 4


@dataclass(frozen=True)
class Prepare:
    """The first request: do all of starting up but to listen."""

    number: int
    config: Config
    addresses: Addresses
    log_level: str


class Listen:
    """Open the ports, and serve."""


@dataclass(frozen=True)
class Reload:
    """The answer is why it was refused, or None."""

    config: Config


class Scrape:
    """The answer is a list of Prometheus's metric families."""


class Ping:
    """An answer shows that the child's event loop turns."""


Request = Prepare | Listen | Reload | Scrape | Ping


@dataclass(frozen=True)
class Answer:
    to: type[Request]  # Only one request of each kind is open at a time.
    value: Any = None


@dataclass(frozen=True)
class CannotStart:
    why: str


class Link:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    @classmethod
    async def over(cls, end: socket.socket) -> "Link":
        return cls(*await asyncio.open_unix_connection(sock=end))

    def send(self, message: Request | Answer | CannotStart) -> None:
        if not self._writer.is_closing():
            data = pickle.dumps(message)
            self._writer.write(len(data).to_bytes(_LENGTH_BYTES) + data)

    async def receive(self) -> Request | Answer | CannotStart | None:
        """None once either end has closed."""
        try:
            length = int.from_bytes(await self._reader.readexactly(_LENGTH_BYTES))
            data = await self._reader.readexactly(length)
        except (asyncio.IncompleteReadError, ConnectionError):
            return None
        message: Request | Answer | CannotStart = pickle.loads(data)
        return message

    async def flush(self) -> None:
        self._writer.transport.set_write_buffer_limits(0)
        with contextlib.suppress(ConnectionError):
            await self._writer.drain()

    def close(self) -> None:
        self._writer.close()
