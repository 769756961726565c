"""JSON-RPC 2.0 over HTTP, as MCP and A2A use it: one message in, and a result or a stream out."""

from typing import Literal, TypeVar

import msgspec

from turnkeep import v1
from turnkeep_server.api.http import failures
from turnkeep_server.api.http.decoding import decoded
from turnkeep_server.api.http.exchange import Exchange
from turnkeep_server.api.http.gateway import Gateway
from turnkeep_server.api.http.sse import EventStream
from turnkeep_server.base.errors import Refusal

T = TypeVar("T")
Json = dict[str, object]

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603


class Fault(Exception):
    """An error in JSON-RPC's own terms."""

    def __init__(self, code: int, message: str, status: int = 200, data: object = None) -> None:
        super().__init__(message)
        self.code = code
        self.status = status
        self.data = data
        self.headers: dict[str, str] = {}


def fault_of(refusal: Refusal) -> Fault:
    """Proxies and clients act on the statuses of access, load and faults, so those are kept."""
    info = {
        "@type": "type.googleapis.com/google.rpc.ErrorInfo",
        "reason": v1.ErrorReason.Name(refusal.reason),
        "domain": "turnkeep",
    }
    if is_about_the_request(refusal):
        return Fault(INVALID_PARAMS, str(refusal), data=[info])
    status = failures.status_of(refusal)
    code = INVALID_REQUEST if status in (401, 403) else INTERNAL_ERROR
    fault = Fault(code, str(refusal), status, [info])
    fault.headers = failures.headers_of(refusal)
    return fault


def is_about_the_request(refusal: Refusal) -> bool:
    return failures.status_of(refusal) in (400, 404, 409)


class Message(msgspec.Struct):
    """A request, a notification (no `id`) or a response (no `method`)."""

    jsonrpc: Literal["2.0"]
    id: str | int | None = None
    method: str = ""
    params: msgspec.Raw = msgspec.Raw()
    result: msgspec.Raw = msgspec.Raw()

    async def take(self, shape: type[T]) -> T:
        """Its params, or else its result, once. The message then no longer holds the body."""
        content = bytes(self.params or self.result)
        self.params = self.result = msgspec.Raw()
        text = b"" if content == b"null" else content
        return await decoded(text, msgspec.json.Decoder(shape).decode)


_MESSAGE = msgspec.json.Decoder(Message)


def _message_in(text: str) -> Message:
    try:
        return _MESSAGE.decode(text)
    except msgspec.ValidationError as error:
        problem = f"the body must be one JSON-RPC 2.0 message: {str(error)[:300]}"
        raise Fault(INVALID_REQUEST, problem, 400) from None
    except msgspec.DecodeError as error:
        raise Fault(PARSE_ERROR, str(error), 400) from None


class Responder:
    """Answers as plain JSON, unless something was sent on its `stream` first."""

    def __init__(self, exchange: Exchange) -> None:
        self.exchange = exchange
        self.stream = EventStream(exchange)
        self.id: str | int | None = None

    async def read(self, gateway: Gateway) -> Message:
        message = await decoded(await gateway.body(), _message_in)
        if message.method:
            self.id = message.id
        return message

    async def send(self, **fields: object) -> None:
        await self.stream.send({"jsonrpc": "2.0", **fields})

    async def succeed(self, result: Json) -> None:
        await self._finish(200, {}, result=result)

    async def fail(self, fault: Fault) -> None:
        error: Json = {"code": fault.code, "message": str(fault)}
        if fault.data is not None:
            error["data"] = fault.data
        await self._finish(fault.status, fault.headers, error=error)

    async def _finish(self, status: int, headers: dict[str, str], **outcome: Json) -> None:
        if self.exchange.has_started:
            await self.send(id=self.id, **outcome)
            await self.stream.end()
        else:
            message = {"jsonrpc": "2.0", "id": self.id, **outcome}
            await self.exchange.respond_json(status, message, headers)


def only_post() -> Fault:
    fault = Fault(INVALID_REQUEST, "POST a JSON-RPC message to this path", 405)
    fault.headers = {"allow": "POST"}
    return fault
