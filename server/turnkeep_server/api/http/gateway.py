"""How a protocol's translator makes RPCs: as its caller, through the one `invoke`."""

import asyncio
import typing
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from google.protobuf.message import Message

from turnkeep import v1
from turnkeep_server.api.access.guard import Guard
from turnkeep_server.api.access.identity import Identity
from turnkeep_server.api.access.lanes import Lane
from turnkeep_server.api.access.rpc import Rpc
from turnkeep_server.api.access.rules import Rule
from turnkeep_server.api.call import Enough, Metadata
from turnkeep_server.api.http.exchange import Exchange
from turnkeep_server.api.invoke import Invoker
from turnkeep_server.api.methods import Method
from turnkeep_server.base.errors import Refusal
from turnkeep_server.config.schema import Scope

Listener = Callable[[v1.Event], Awaitable[None]]

# A body waits in a lane of its own, since the RPCs that it becomes need room in theirs. Each of
# those checks its own scope.
_TO_BE_TRANSLATED = Rule(typing.get_args(Scope), lane=Lane(places=4, seconds=300))
# One request becomes several RPCs. Once it is let in, they wait for the caller's rate a little.
_WAITS_FOR_RATE = 3


class Gateway:
    """A context manager, for one HTTP request. Each of its methods may raise `Refusal`."""

    def __init__(
        self,
        exchange: Exchange,
        protocol: str,
        methods: Mapping[str, Method],
        invoker: Invoker,
        guard: Guard,
    ) -> None:
        self._exchange = exchange
        self._protocol = protocol
        self._methods = methods
        self._invoker = invoker
        self._guard = guard
        self._reading: Rpc | None = None
        self._waits_for_rate = 0

    def __enter__(self) -> "Gateway":
        return self

    def __exit__(self, *_: object) -> None:
        self._let_body_go()

    async def identity(self) -> Identity:
        return await self._guard.identify(lambda: self._exchange.fields)

    async def body(self) -> bytes:
        """Checks the token, and only then reads. Drop the body before an RPC that stays open."""
        call = _Call(self._exchange, self._protocol, b"", None)
        self._reading = await self._guard.let_in(
            "this path", _TO_BE_TRANSLATED, call, opens_to_users=True
        )
        self._waits_for_rate = _WAITS_FOR_RATE
        with self._guard.while_open(_TO_BE_TRANSLATED, self._reading):
            return await self._reading.share.take(self._exchange.body)

    async def call(
        self, request: Message, each_response: Callable[[Any], Awaitable[None]] | None = None
    ) -> Any:
        """Makes the RPC that takes this type of request. A stream's responses go to the function.

        To leave a stream before its end, raise `Enough` from that function.
        """
        method = self._methods[request.DESCRIPTOR.name.removesuffix("Request")]
        call = _Call(self._exchange, self._protocol, request.SerializeToString(), each_response)
        del request
        await self._exchange.flush()  # No write is held for as long as an RPC may take.
        if method.rule.pool:
            call.on_received = self._let_body_go
        waits, self._waits_for_rate = self._waits_for_rate, _WAITS_FOR_RATE
        while True:
            try:
                return await self._invoker.invoke(method, call)
            except Enough:
                return None
            except Refusal as refusal:
                wait = refusal.retry_after or 0
                is_paced = refusal.reason == v1.ERROR_REASON_RATE_LIMIT and 0 < wait <= 1.1
                if call.is_received or not (is_paced and waits):
                    raise
            waits -= 1
            await asyncio.sleep(wait)

    def read_events(
        self, request: v1.RunStreamRequest | v1.WatchRequest, listener: Listener
    ) -> Awaitable[None]:
        """As `call`. What the listener writes for events that come together goes out together."""

        async def read(response: v1.RunStreamResponse | v1.WatchResponse) -> None:
            with self._exchange.holding_writes():
                for event in response.events:
                    await listener(event)
            await self._exchange.flush()

        request.batch_events = True
        return self.call(request, read)

    def _let_body_go(self) -> None:
        if self._reading is not None:
            self._reading.share.release()


class _Call:
    disconnects: tuple[type[Exception], ...] = (Enough,)

    def __init__(
        self,
        exchange: Exchange,
        protocol: str,
        request: bytes,
        send: Callable[[Any], Awaitable[None]] | None,
    ) -> None:
        self.protocol = protocol
        self.is_received = False
        self.on_received: Callable[[], None] = lambda: None
        self._exchange = exchange
        self._request = request
        self._send = send

    def metadata(self) -> Metadata:
        return self._exchange.fields

    def time_remaining(self) -> float | None:
        return None

    async def receive(self, _seconds: float, /) -> bytes:
        request, self._request = self._request, b""
        self.is_received = True
        self.on_received()
        return request

    def send(self, response: Message, /) -> Awaitable[None]:
        assert self._send is not None
        return self._send(response)
