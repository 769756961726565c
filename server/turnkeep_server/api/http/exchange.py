"""One HTTP request, and its response."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl

import msgspec

from turnkeep import v1
from turnkeep_server.api.call import late_request
from turnkeep_server.base.errors import Refusal, too_large
from turnkeep_server.base.limits import KIB, REQUEST_BYTES
from turnkeep_server.base.merging import once_all_are_ready

Scope = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[MutableMapping[str, Any]]]
Send = Callable[[MutableMapping[str, Any]], Awaitable[None]]

JSON = "application/json"
_BUFFERED_BYTES = 64 * KIB


class Exchange:
    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.scope = scope
        self.method: str = scope["method"]
        self.path: str = scope["path"]
        # With their names in lower case. A name may come twice here, and `headers` has its last.
        self.fields = [(k.decode("latin-1"), v.decode("latin-1")) for k, v in scope["headers"]]
        self.headers = dict(self.fields)
        self.media_type = self.headers.get("content-type", "").partition(";")[0].strip().lower()
        self.response_headers = {"x-content-type-options": "nosniff", "cache-control": "no-store"}
        self.has_started = False
        self._receive = receive
        self._send = send
        self._held = b""
        self._is_holding = False

    @cached_property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(self.scope["query_string"].decode("latin-1")))

    @property
    def base_url(self) -> str:
        """As the caller wrote it."""
        scheme = self.headers.get("x-forwarded-proto")
        is_secure = "https" in (scheme, self.scope["scheme"])
        return f"{'https' if is_secure else 'http'}://{self.headers.get('host', '')}"

    async def body(self, seconds: float) -> bytes:
        """Call it only once the caller has been let in. Raises `Refusal`."""
        if self.headers.get("content-encoding", "identity") != "identity":
            text = "the only content-encoding that this server takes is identity"
            raise Refusal(v1.ERROR_REASON_INVALID_FIELD, text)
        if (size := int(self.headers.get("content-length", 0))) > REQUEST_BYTES:
            raise too_large("request", size, REQUEST_BYTES)
        pieces, size = [], 0
        try:
            async with asyncio.timeout(seconds):
                while (piece := await self._receive())["type"] == "http.request":
                    pieces.append(piece["body"])
                    if (size := size + len(piece["body"])) > REQUEST_BYTES:
                        raise too_large("request", size, REQUEST_BYTES)
                    if not piece["more_body"]:
                        return b"".join(pieces)
        except TimeoutError:
            raise late_request() from None
        raise asyncio.CancelledError  # The caller has gone.

    async def respond(
        self, status: int, body: bytes, media_type: str, headers: Mapping[str, str] | None = None
    ) -> None:
        await self.start(status, media_type, {"content-length": str(len(body)), **(headers or {})})
        if len(body) > _BUFFERED_BYTES:  # The end then waits until the caller has read it.
            await self.write(body)
            body = b""
        await self.end(body)

    def respond_json(
        self, status: int, value: object, headers: Mapping[str, str] | None = None
    ) -> Awaitable[None]:
        return self.respond(status, msgspec.json.encode(value), JSON, headers)

    def respond_text(self, status: int, text: str) -> Awaitable[None]:
        return self.respond(status, f"{text}\n".encode(), "text/plain; charset=utf-8")

    def start(
        self, status: int, media_type: str, headers: Mapping[str, str] | None = None
    ) -> Awaitable[None]:
        """Begins a response. With no `content-length`, it is a stream."""
        self.has_started = True
        fields = {"content-type": media_type, **self.response_headers, **(headers or {})}
        if "content-length" not in fields:
            fields["x-accel-buffering"] = "no"  # Or nginx would hold the stream back.
        encoded = [(name.encode(), value.encode("latin-1")) for name, value in fields.items()]
        return self._send({"type": "http.response.start", "status": status, "headers": encoded})

    async def write(self, data: bytes) -> None:
        """Returns when the caller can take more."""
        self._held += data
        if not self._is_holding or len(self._held) > _BUFFERED_BYTES:
            await self.flush()

    @contextmanager
    def holding_writes(self) -> Iterator[None]:
        """Small writes wait for the next `flush`, `end` or later write, to share a system call."""
        self._is_holding = True
        try:
            yield
        finally:
            self._is_holding = False

    async def flush(self) -> None:
        await once_all_are_ready()
        if self._held:
            await self._send_held(more_body=True)

    def end(self, data: bytes = b"") -> Awaitable[None]:
        self._held += data
        return self._send_held(more_body=False)

    def _send_held(self, *, more_body: bool) -> Awaitable[None]:
        body, self._held = self._held, b""
        return self._send({"type": "http.response.body", "body": body, "more_body": more_body})
