"""A response of server-sent events."""

from collections.abc import Iterable

import msgspec

from turnkeep_server.api.http.exchange import Exchange


class EventStream:
    """It starts with its first event, so a refusal that comes before can still have a status."""

    def __init__(self, exchange: Exchange, headers: dict[str, str] | None = None) -> None:
        self._exchange = exchange
        self._headers = headers

    async def send(self, data: object, name: str = "") -> None:
        await self._write(_frame(data, name))

    async def send_all(self, events: Iterable[tuple[object, str]]) -> None:
        """In one write, which costs more than encoding them does."""
        await self._write(b"".join([_frame(*event) for event in events]))

    async def mark(self, event_id: str, retry_seconds: int) -> None:
        """Gives a client that loses the stream its `Last-Event-ID`, and when to come back."""
        await self._write(
            b"id: %b\nretry: %d\ndata: \n\n" % (event_id.encode(), retry_seconds * 1000)
        )

    async def keep_alive(self) -> None:
        await self._write(b": \n\n")

    async def end(self, *, says_done: bool = False) -> None:
        await self._write(b"")
        await self._exchange.end(b"data: [DONE]\n\n" if says_done else b"")

    async def _write(self, data: bytes) -> None:
        if not self._exchange.has_started:
            await self._exchange.start(200, "text/event-stream", self._headers)
        if data:
            await self._exchange.write(data)


def _frame(data: object, name: str) -> bytes:
    heading = b"event: %b\n" % name.encode() if name else b""
    return b"%bdata: %b\n\n" % (heading, msgspec.json.encode(data))
