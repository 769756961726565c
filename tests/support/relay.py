"""A relay on loopback that can cut or stall the connections to the tests' database."""

import asyncio
from contextlib import suppress

SYNC = b"S\0\0\0\4"


class Relay:
    def __init__(self, url, port):
        self._url, self._port = url, port
        self._writers = []
        self.stalled = False
        self.hold_back_sync_after = None  # As if the client froze just before its last message.

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        port = self._server.sockets[0].getsockname()[1]
        self.url = self._url.replace(f":{self._port}/", f":{port}/")
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.cut()

    def cut(self):
        while self._writers:
            self._writers.pop().transport.abort()

    async def _serve(self, reader, writer):
        upstream = await asyncio.open_connection("127.0.0.1", self._port)
        self._writers += [writer, upstream[1]]
        with suppress(asyncio.CancelledError):
            await asyncio.gather(self._pass(reader, upstream[1]), self._pass(upstream[0], writer))

    async def _pass(self, reader, writer):
        with suppress(ConnectionError):
            while data := await reader.read(1 << 20):
                if self.hold_back_sync_after and self.hold_back_sync_after in data:
                    assert data.endswith(SYNC)
                    data = data.removesuffix(SYNC)
                if not self.stalled:
                    writer.write(data)
        writer.close()
