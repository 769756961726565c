"""Every RPC over Connect and gRPC-Web, which differ only in their framing and their endings."""

import asyncio
import base64
import binascii
import re
import time
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import quote

import msgspec
from google.protobuf import json_format
from google.protobuf.message import Message
from google.rpc import code_pb2, error_details_pb2, status_pb2

from turnkeep import v1
from turnkeep_server.api.call import Metadata
from turnkeep_server.api.http import failures
from turnkeep_server.api.http.decoding import decoded
from turnkeep_server.api.http.exchange import Exchange
from turnkeep_server.api.invoke import Invoker
from turnkeep_server.api.methods import Method
from turnkeep_server.api.statuses import status_for
from turnkeep_server.base.errors import Refusal, forget_frames


class _Dialect(NamedTuple):
    protocol: str
    is_framed: bool
    is_json: bool = False
    is_base64: bool = False


_CONNECT, _GRPC_WEB = "connectrpc", "grpc-web"
_DIALECTS = {
    "application/proto": _Dialect(_CONNECT, is_framed=False),
    "application/json": _Dialect(_CONNECT, is_framed=False, is_json=True),
    "application/connect+proto": _Dialect(_CONNECT, is_framed=True),
    "application/connect+json": _Dialect(_CONNECT, is_framed=True, is_json=True),
    "application/grpc-web": _Dialect(_GRPC_WEB, is_framed=True),
    "application/grpc-web+proto": _Dialect(_GRPC_WEB, is_framed=True),
    "application/grpc-web+json": _Dialect(_GRPC_WEB, is_framed=True, is_json=True),
    "application/grpc-web-text": _Dialect(_GRPC_WEB, is_framed=True, is_base64=True),
    "application/grpc-web-text+proto": _Dialect(_GRPC_WEB, is_framed=True, is_base64=True),
}
_END_OF_CONNECT, _END_OF_GRPC_WEB = 0x02, 0x80
_SECONDS_IN = {"H": 3600, "M": 60, "S": 1, "m": 1e-3, "u": 1e-6, "n": 1e-9}
_DETAILS = (error_details_pb2.ErrorInfo, error_details_pb2.BadRequest, error_details_pb2.RetryInfo)


async def serve(exchange: Exchange, method: Method, invoker: Invoker) -> None:
    if exchange.method != "POST":
        await exchange.respond(405, b"Use POST.\n", "text/plain", {"allow": "POST"})
        return
    dialect = _DIALECTS.get(exchange.media_type)
    if dialect is None or (dialect.protocol == _CONNECT and dialect.is_framed != method.streams):
        kind = "connect+" if method.streams else ""
        text = f"{method.name} takes application/{kind}json, application/{kind}proto or gRPC-Web."
        await exchange.respond_text(415, text)
        return
    call = _Call(exchange, method, dialect)
    try:
        async with asyncio.timeout(call.time_remaining()):
            response = await invoker.invoke(method, call)
    except Refusal as refusal:
        forget_frames(refusal)
        await call.fail(status_for(refusal), failures.headers_of(refusal))
    except TimeoutError:
        late = status_pb2.Status(code=code_pb2.DEADLINE_EXCEEDED, message="the deadline passed")
        await call.fail(late, {})
    else:
        await call.succeed(response)


class _Call:
    disconnects: tuple[type[Exception], ...] = ()  # The task is cancelled instead.

    def __init__(self, exchange: Exchange, method: Method, dialect: _Dialect) -> None:
        self.protocol = dialect.protocol
        self._exchange = exchange
        self._method = method
        self._dialect = dialect
        self._deadline = _deadline(exchange.headers)

    def metadata(self) -> Metadata:
        return self._exchange.fields

    def time_remaining(self) -> float | None:
        if self._deadline is None:
            return None
        return max(0, round(self._deadline - time.monotonic(), 2))  # Timers may be a little early.

    async def receive(self, seconds: float, /) -> bytes:
        data = await self._exchange.body(seconds)
        if self._dialect.is_framed:
            data = _unframed(data, self._dialect)
        return await decoded(data, self._from_json) if self._dialect.is_json else data

    def _from_json(self, text: str) -> bytes:
        try:
            return json_format.Parse(text, self._method.request_type()).SerializeToString()
        except json_format.ParseError as error:
            raise ValueError(error) from None

    async def send(self, response: Message, /) -> None:
        if not self._exchange.has_started:
            await self._exchange.start(200, self._exchange.media_type)
        await self._exchange.write(self._frame(0, self._encoded(response)))

    async def succeed(self, response: Message | None) -> None:
        if response is not None and not self._dialect.is_framed:
            await self._exchange.respond(200, self._encoded(response), self._exchange.media_type)
            return
        if response is not None:
            await self.send(response)
        await self._end(status_pb2.Status())

    async def fail(self, status: status_pb2.Status, headers: Mapping[str, str]) -> None:
        if self._dialect.is_framed:
            await self._end(status)
        else:
            http_status = failures.status_of_code(status.code)
            await self._exchange.respond_json(http_status, _error(status), headers)

    async def _end(self, status: status_pb2.Status) -> None:
        if self.protocol == _CONNECT:
            ending = {"error": _error(status)} if status.code else {}
            last = self._frame(_END_OF_CONNECT, msgspec.json.encode(ending))
        else:
            trailers = f"grpc-status: {status.code}\r\n"
            if status.code:
                trailers += f"grpc-message: {quote(status.message)}\r\n"
                trailers += f"grpc-status-details-bin: {_base64(status.SerializeToString())}\r\n"
            last = self._frame(_END_OF_GRPC_WEB, trailers.encode())
        if not self._exchange.has_started:
            await self._exchange.start(200, self._exchange.media_type)
        await self._exchange.end(last)

    def _encoded(self, response: Message) -> bytes:
        if self._dialect.is_json:
            return msgspec.json.encode(json_format.MessageToDict(response))
        return response.SerializeToString()

    def _frame(self, flags: int, data: bytes) -> bytes:
        frame = flags.to_bytes(1) + len(data).to_bytes(4) + data
        return base64.b64encode(frame) if self._dialect.is_base64 else frame


def _deadline(headers: Mapping[str, str]) -> float | None:
    given = headers.get("grpc-timeout") or headers.get("connect-timeout-ms", "") + "m"
    found = re.fullmatch(r"([0-9]{1,10})([HMSmun])", given)
    return time.monotonic() + int(found[1]) * _SECONDS_IN[found[2]] if found else None


def _unframed(data: bytes, dialect: _Dialect) -> bytes:
    try:
        data = base64.b64decode(data) if dialect.is_base64 else data
    except binascii.Error:
        data = b""
    if len(data) < 5 or data[0] or int.from_bytes(data[1:5]) != len(data) - 5:
        text = "the body must be one uncompressed frame: a zero byte, a 4-byte length, the request"
        raise Refusal(v1.ERROR_REASON_INVALID_FIELD, text)
    return data[5:]


def _error(status: status_pb2.Status) -> dict[str, Any]:
    details = []
    for packed in status.details:
        detail = next(kind() for kind in _DETAILS if packed.Is(kind.DESCRIPTOR))
        packed.Unpack(detail)
        debug = json_format.MessageToDict(detail)
        details.append({"type": packed.TypeName(), "value": _base64(packed.value), "debug": debug})
    code = code_pb2.Code.Name(status.code).lower()
    return {"code": code, "message": status.message, "details": details}


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode().rstrip("=")
