"""A proxy on loopback between one server and PostgreSQL, which fails as networks do."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from urllib.parse import urlsplit

from tests.support.postgres import with_ports

COMMIT = b'"appends"'  # Only the arguments of a commit hold this.
LISTEN = b"LISTEN "
READY_FOR_QUERY = b"Z\0\0\0\5"


@dataclass(eq=False)
class _Link:
    client: asyncio.StreamWriter
    database: asyncio.StreamWriter
    listens: bool = False
    loses_reply: bool = False

    def cut(self):
        self.client.transport.abort()
        self.database.transport.abort()


class DatabaseProxy:
    """Use it in an `async with`, and give its `url` to the server. `heal` ends every fault."""

    def __init__(self, url):
        self._target = url
        self._links = set()
        self._handlers = set()
        self._flowing = asyncio.Event()
        self._reply_lost = asyncio.Event()
        self.heal()

    async def __aenter__(self):
        ports = [int(host.rpartition(":")[2]) for host in urlsplit(self._target).netloc.split(",")]
        self._servers = [
            await asyncio.start_server(partial(self._serve, port), "127.0.0.1", 0) for port in ports
        ]
        self.ports = [server.sockets[0].getsockname()[1] for server in self._servers]
        self.url = with_ports(self._target, *self.ports)
        return self

    async def __aexit__(self, *_):
        for server in self._servers:
            server.close()
        self.heal()
        self.cut()
        await asyncio.gather(*self._handlers)

    def heal(self):
        self._refusing = self._deaf = self._losing = False
        self._flowing.set()

    def cut(self):
        """Resets every connection, and each new one."""
        self._refusing = True
        for link in self._links:
            link.cut()

    def stall(self):
        """Holds all bytes. They arrive on `heal`, even if their sender has given up by then."""
        self._flowing.clear()

    def cut_listen(self):
        """Resets each connection that listens for notices, and leaves the others alone."""
        self._deaf = True
        for link in self._links:
            if link.listens:
                link.cut()

    def lose_commit_reply(self):
        """The next commit lands, and its connection is reset. Gives an event that is set then."""
        self._losing = True
        self._reply_lost = asyncio.Event()
        return self._reply_lost

    async def _serve(self, port, reader, writer):
        self._handlers.add(handler := asyncio.current_task())
        handler.add_done_callback(self._handlers.discard)
        try:
            replies, database = await asyncio.open_connection("127.0.0.1", port)
        except OSError:
            writer.transport.abort()
            return
        self._links.add(link := _Link(writer, database))
        if self._refusing:
            link.cut()
        await asyncio.gather(self._pass_queries(reader, link), self._pass_replies(replies, link))
        self._links.remove(link)

    async def _pass_queries(self, reader, link):
        async for data in self._chunks(reader):
            link.listens |= LISTEN in data
            if link.listens and self._deaf:
                link.cut()
            if self._losing and COMMIT in data:
                self._losing, link.loses_reply = False, True
            if not link.database.is_closing():
                link.database.write(data)
        link.database.close()

    async def _pass_replies(self, reader, link):
        async for data in self._chunks(reader):
            if link.loses_reply:
                if READY_FOR_QUERY in data:
                    link.cut()
                    self._reply_lost.set()
            elif not link.client.is_closing():
                link.client.write(data)
        link.client.close()

    async def _chunks(self, reader):
        with suppress(OSError):
            while data := await reader.read(1 << 20):
                await self._flowing.wait()
                yield data
