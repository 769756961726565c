"""One HTTP request from a confined program, and the answer to it."""

import asyncio
import json
from collections.abc import AsyncIterator, Iterable

import h11

from turnkeep_server.base.limits import KIB

READ_BYTES = 64 * KIB  # Also the longest head.


class Refused(Exception):
    """The program is shown the message."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Exchange:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader = reader
        self.writer = writer
        self._http = h11.Connection(h11.SERVER, max_incomplete_event_size=READ_BYTES)

    async def request(self) -> h11.Request:
        if not isinstance(event := await self._next(), h11.Request):
            raise ConnectionResetError
        return event

    async def body(self) -> AsyncIterator[bytes]:
        if self._http.they_are_waiting_for_100_continue:
            await self._send(h11.InformationalResponse(status_code=100, headers=[]))
        while isinstance(event := await self._next(), h11.Data):
            yield bytes(event.data)

    def unread(self) -> bytes:
        return self._http.trailing_data[0]

    async def begin(self, status: int, headers: Iterable[tuple[bytes, bytes]]) -> None:
        closing = [*headers, (b"connection", b"close")]
        await self._send(h11.Response(status_code=status, headers=closing))

    async def write(self, data: bytes) -> None:
        await self._send(h11.Data(data))

    async def end(self) -> None:
        await self._send(h11.EndOfMessage())

    async def refuse(self, refused: Refused) -> None:
        # Closing with a body unread would reset the connection, and lose the answer.
        if self._http.their_state is h11.SEND_BODY:
            async for _ in self.body():
                pass
        await self.begin(refused.status, [(b"content-type", b"application/json")])
        await self.write(json.dumps({"error": {"message": f"turnkeep: {refused}"}}).encode())
        await self.end()

    async def _next(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(await self.reader.read(READ_BYTES))
        return event

    async def _send(self, event: h11.Event) -> None:
        if self.writer.is_closing():
            raise ConnectionResetError
        self.writer.write(self._http.send(event) or b"")
        await self.writer.drain()
