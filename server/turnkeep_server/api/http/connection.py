"""Bounds what a connection may hold before it has sent a request, which uvicorn does not."""

import asyncio
from typing import Any

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

from turnkeep_server.base.limits import HEADER_BYTES

IDLE_SECONDS = 75  # Until a request's headers are whole. Load balancers keep theirs for 60.
_TOO_LARGE = b"HTTP/1.1 431 Headers Too Large\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"


class Connections:
    def __init__(self, most: int) -> None:
        self.most = most
        self.is_port_closed = False
        # Those with no request in hand, the longest idle first, each with its time-out.
        self.idle: dict[Connection, asyncio.TimerHandle] = {}


class Connection(HttpToolsProtocol):
    def __init__(self, config: uvicorn.Config, state: ServerState, others: Connections) -> None:
        super().__init__(config, state, {"connection": self})
        self.answering: asyncio.Task[Any] | None = None  # Cancelled if the caller goes away.
        self._others = others
        self._head_bytes: int | None = None  # None unless a request's headers are arriving.

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._rest()
        if self._others.is_port_closed:  # It was still being accepted, or shaking hands.
            self.shutdown()
        elif len(self.connections) > self._others.most:
            # The one idle longest gives way, so those who only hold connections lock nobody out.
            next(iter(self._others.idle))._drop()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._stop_resting()
        self.app_state = {}
        if self.answering is not None:
            self.answering.cancel()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._head_bytes is not None:
            self._head_bytes += len(data)
            if self._head_bytes > HEADER_BYTES:
                self._refuse_headers()

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._head_bytes = 0

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        if (
            len(self.url) + sum(len(name) + len(value) for name, value in self.headers)
            > HEADER_BYTES
        ):
            self._refuse_headers()
        elif self not in self._others.idle or self.flow.write_paused:
            self._drop()  # It has not read its last answer, and pipelining has no bound.
        if self.transport.is_closing():
            raise ConnectionAbortedError  # Stops the parser.
        self._stop_resting()
        super().on_headers_complete()

    def send_400_response(self, msg: str) -> None:
        if not self.transport.is_closing():
            super().send_400_response(msg)

    def on_response_complete(self) -> None:
        self.answering = None
        super().on_response_complete()
        if self in self.connections:
            self._rest()

    def _refuse_headers(self) -> None:
        if not self.transport.is_closing():
            self.transport.write(_TOO_LARGE)
            self.transport.close()

    def _rest(self) -> None:
        self._others.idle[self] = self.loop.call_later(IDLE_SECONDS, self._drop)

    def _stop_resting(self) -> None:
        if timer := self._others.idle.pop(self, None):
            timer.cancel()

    def _drop(self) -> None:
        self._stop_resting()
        self.connections.discard(self)
        self.transport.abort()
