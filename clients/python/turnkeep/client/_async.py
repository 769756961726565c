"""The asyncio client. Its rules are in the modules that it shares with `_sync`."""

import asyncio
import contextvars
import inspect
import weakref
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self, TypeVar, Unpack, overload

import grpc
from google.protobuf.message import Message

from turnkeep import v1
from turnkeep.client import _calls, _connection, _requests
from turnkeep.client._async_reader import Reader, TurnReader, is_cancelling, wait_for
from turnkeep.client._async_worker import AsyncWorker
from turnkeep.client._connection import Connection, Retries
from turnkeep.client._errors import closed, unless_failed
from turnkeep.client._events import AnswerText, large_fields
from turnkeep.client._output import OutputType
from turnkeep.client._requests import TurnOptions
from turnkeep.client._work import DEFAULT_CONCURRENCY, Assignment, Functions
from turnkeep.v1.agent_runtime_pb2_grpc import AgentRuntimeServiceStub
from turnkeep.v1.tool_worker_pb2_grpc import ToolWorkerServiceStub

Request = TypeVar("Request", bound=Message)
Response = TypeVar("Response", bound=Message)
Output = TypeVar("Output")


class AsyncClient:
    """`Client`, for asyncio. Make it within the event loop that will use it."""

    def __init__(
        self,
        address: str = _connection.DEFAULT_ADDRESS,
        *,
        token: str | None = None,
        tls: bool | grpc.ChannelCredentials = False,
        keepalive: float = 30,
        retry_for: float = 60,
        interceptors: Sequence[Any] = (),
        channel: grpc.aio.Channel | None = None,
    ) -> None:
        self._connection = Connection(token, retry_for)
        self._own_channel = None
        if channel is None:
            options = _connection.channel_options(keepalive)
            credentials = _connection.credentials(tls)
            channel = self._own_channel = (
                grpc.aio.secure_channel(address, credentials, options, interceptors=interceptors)
                if credentials
                else grpc.aio.insecure_channel(address, options, interceptors=interceptors)
            )
        elif interceptors:
            raise ValueError("grpc.aio takes interceptors only when a channel is made")
        self.stub = AgentRuntimeServiceStub(channel)
        self.worker_stub = ToolWorkerServiceStub(channel)
        self._workers: weakref.WeakSet[AsyncWorker] = weakref.WeakSet()
        self._claims = _calls.Claims()
        self._threads = ThreadPoolExecutor(_calls.TOOL_THREADS, "turnkeep-tool")
        self._tasks: set[asyncio.Future[Any]] = set()
        self._readers: weakref.WeakSet[Reader] = weakref.WeakSet()
        self._closing = asyncio.Event()
        self._closed = False

    @overload
    async def run(self, task: str = "", **options: Unpack[TurnOptions]) -> v1.AgentResult: ...

    @overload
    async def run(
        self, task: str = "", *, output: type[Output], **options: Unpack[TurnOptions]
    ) -> Output: ...

    async def run(
        self, task: str = "", *, output: type[Any] | None = None, **options: Unpack[TurnOptions]
    ) -> Any:
        """Runs a turn to its end, with its tools and approvals. Raises `TurnFailed` if it fails.

        If it waits for something that was not passed here, it is returned with `done` false.
        With `output`, the answer is returned as that type instead, or `NoOutput` is raised.
        """
        if output is not None:
            typed = OutputType(output)
            return typed.read(await self.run(task, **typed.added_to(options)))
        request, duties = self._prepare(task, options)
        result = (await self.call(self.stub.Run, request)).result
        while not result.done and not duties.waits_for_others(result):
            rest = _requests.recast(request, v1.RunStreamRequest, skip_deltas=True)
            async for _ in TurnReader(self, rest, duties).serve(until_others_needed=True):
                pass
            wait = v1.WaitRequest(session_id=result.session_id, turn_id=result.turn_id)
            result = (await self.call(self.stub.Wait, wait)).result
        await self._fill(result.session_id, result)
        return unless_failed(result)

    def stream(
        self,
        task: str = "",
        *,
        abort_on_cancel: bool = False,
        output: type[Any] | None = None,
        **options: Unpack[TurnOptions],
    ) -> "AsyncTurn":
        """A turn to iterate over. It starts, and its tools run, as it is read."""
        typed = None if output is None else OutputType(output)
        request, duties = self._prepare(task, typed.added_to(options) if typed else options)
        streamed = _requests.recast(request, v1.RunStreamRequest, abort_on_cancel=abort_on_cancel)
        return AsyncTurn(self, request, TurnReader(self, streamed, duties), typed)

    def worker(
        self,
        queue: str,
        tools: Functions,
        *,
        concurrency: int = DEFAULT_CONCURRENCY,
        worker_id: str = "",
    ) -> AsyncWorker:
        """A worker for the calls on `queue`. Its `run` serves them."""
        worker = AsyncWorker(self, Assignment(queue, tools, concurrency, worker_id))
        self._workers.add(worker)
        return worker

    def watch(
        self, session_id: str, *, after_sequence: int = 0, follow: bool = False
    ) -> AsyncGenerator[v1.Event, None]:
        """A session's events, as `Watch` gives them, across any dropped connection."""
        request = v1.WatchRequest(
            session_id=session_id, after_sequence=after_sequence, follow=follow
        )
        return Reader(self, self.stub.Watch, request).events()

    async def call(
        self,
        method: "grpc.aio.UnaryUnaryMultiCallable[Request, Response]",
        request: Request,
        *,
        timeout: float | None = None,
    ) -> Response:
        """Calls a method of `stub`, with the token, a `request_id`, retries and typed errors."""
        request = _requests.with_request_id(request)
        retries = Retries(self._connection, timeout)
        metadata = self._connection.metadata
        while not self._closed:
            try:
                response = await method(request, timeout=retries.time_left(), metadata=metadata)
            except grpc.RpcError as failure:
                await self._pause(retries.delay_after(failure))
            except asyncio.CancelledError:  # Also how grpc.aio says that its channel was closed.
                if is_cancelling() or not self._closed:
                    raise
            else:
                retries.progressed()
                return response
        raise closed()

    async def read_blob(self, session_id: str, blob_id: str) -> bytes:
        """An attachment, or a field that was too large to show."""
        request = v1.ReadBlobRequest(session_id=session_id, blob_id=blob_id)
        retries = Retries(self._connection)
        while not self._closed:
            try:
                pieces = self.stub.ReadBlob(request, metadata=self._connection.metadata)
                return b"".join([piece.data async for piece in pieces])
            except grpc.RpcError as failure:
                await self._pause(retries.delay_after(failure))
        raise closed()

    async def close(self) -> None:
        """Ends its streams and workers, cancels its turns' async tools, and waits for the rest."""
        self._closing.set()
        for worker in list(self._workers):
            worker.stop()
        for reader in list(self._readers):
            reader.stop(closed())
        try:
            await asyncio.gather(*self._tasks, return_exceptions=True)
            self._threads.shutdown()
        finally:
            self._closed = True
            if self._own_channel:
                await self._own_channel.close(None)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _prepare(self, task: str, options: TurnOptions) -> tuple[v1.RunRequest, _calls.Duties]:
        request, tools = _requests.build(task, options)
        return request, _calls.Duties(
            tools, options.get("approve"), self._claims, request.context_json
        )

    async def _pause(self, seconds: float) -> None:
        await wait_for(self._closing, seconds)
        if self._closing.is_set():
            raise closed()

    async def _fill(self, session_id: str, message: Message) -> None:
        for field in list(large_fields(message)):
            field.fill(await self.read_blob(session_id, field.blob_id))

    def _keep(self, task: "asyncio.Future[Any]") -> "asyncio.Future[Any]":
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _settle(
        self, function: Callable[[Any], object], given: object, is_async: bool
    ) -> Any:
        """Calls the caller's function, on a thread unless it is async."""
        if is_async:
            value = function(given)
        else:
            running = self._threads.submit(contextvars.copy_context().run, function, given)
            # A thread cannot be cancelled, so `close` is left something to wait for.
            value = await asyncio.shield(self._keep(asyncio.wrap_future(running)))
        return await value if inspect.isawaitable(value) else value


class AsyncTurn:
    """A streamed turn. Iterate over it for events, or over `text()`. Closing leaves it running."""

    def __init__(
        self,
        client: AsyncClient,
        request: v1.RunRequest,
        reader: TurnReader,
        output: OutputType | None,
    ) -> None:
        self._output = output
        self._client = client
        self._request = request
        self._reader = reader
        self._events = reader.serve()
        self._answer = AnswerText()

    @property
    def session_id(self) -> str:
        """Empty until the first event."""
        return self._reader.position.session_id

    @property
    def turn_id(self) -> str:
        """Empty until the first event."""
        return self._reader.position.turn_id

    def __aiter__(self) -> AsyncIterator[v1.Event]:
        return self._events

    async def text(self, on_discard: Callable[[int], object] | None = None) -> AsyncIterator[str]:
        """The answer, piece by piece. Raises `TurnFailed` if the turn fails.

        When a reply is begun again, `on_discard` gets the number of characters to take back.
        """
        async for event in self._events:
            if text := self._answer.take(event, on_discard):
                yield text

    async def result(self) -> v1.AgentResult:
        """Reads the turn to its end. Raises `TurnFailed` if it fails."""
        async for _ in self._events:
            pass
        wait = v1.WaitRequest(session_id=self.session_id, turn_id=self.turn_id)
        result = (await self._client.call(self._client.stub.Wait, wait)).result
        await self._client._fill(result.session_id, result)
        return unless_failed(result)

    async def output(self) -> Any:
        """Reads the turn to its end, and returns the answer as the type passed to `stream`."""
        if self._output is None:
            raise ValueError("pass output=SomeType to stream()")
        return self._output.read(await self.result())

    async def interrupt(self, reason: str = "") -> bool:
        """Ends exactly this turn, from any task. False if it had already ended."""
        client = self._client
        # A repeat of the request names its turn, even before the stream's first event has come.
        start = _requests.recast(self._request, v1.StartRequest)
        turn = await client.call(client.stub.Start, start)
        ask = v1.InterruptRequest(session_id=turn.session_id, turn_id=turn.turn_id, reason=reason)
        return (await client.call(client.stub.Interrupt, ask)).interrupted

    async def close(self) -> None:
        """Stops reading, and cancels the turn's async tools and approvals."""
        self._reader.stop()
        # If another task is reading, the stop ends its loop.
        if inspect.isasyncgen(self._events) and not self._events.ag_running:
            await self._events.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
