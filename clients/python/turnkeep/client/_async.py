"""The asyncio client. Its rules are in the modules that it shares with `_sync`."""

import asyncio
import contextvars
import inspect
import weakref
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, suppress
from typing import Any, Self, TypeVar, Unpack

import grpc
from google.protobuf.message import Message

from turnkeep import v1
from turnkeep.client import _calls, _connection, _requests
from turnkeep.client._connection import Connection, Retries
from turnkeep.client._errors import CallError, closed, unless_failed
from turnkeep.client._events import AnswerText, Position, large_fields
from turnkeep.client._requests import TurnOptions
from turnkeep.functions import error_result, result_of
from turnkeep.v1.agent_runtime_pb2_grpc import AgentRuntimeServiceStub

Request = TypeVar("Request", bound=Message)
Response = TypeVar("Response", bound=Message)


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
        self._claims = _calls.Claims()
        self._threads = ThreadPoolExecutor(_calls.TOOL_THREADS, "turnkeep-tool")
        self._tasks: set[asyncio.Future[Any]] = set()
        self._readers: weakref.WeakSet[_Reader] = weakref.WeakSet()
        self._closing = asyncio.Event()
        self._closed = False

    async def run(self, task: str = "", **options: Unpack[TurnOptions]) -> v1.AgentResult:
        """Runs a turn to its end, with its tools and approvals. Raises `TurnFailed` if it fails.

        If it waits for something that was not passed here, it is returned with `done` false.
        """
        request, duties = self._prepare(task, options)
        result = (await self.call(self.stub.Run, request)).result
        while not result.done and not duties.waits_for_others(result):
            rest = _requests.recast(request, v1.RunStreamRequest, skip_deltas=True)
            async for _ in _TurnReader(self, rest, duties).serve(until_others_needed=True):
                pass
            wait = v1.WaitRequest(session_id=result.session_id, turn_id=result.turn_id)
            result = (await self.call(self.stub.Wait, wait)).result
        await self._fill(result.session_id, result)
        return unless_failed(result)

    def stream(
        self, task: str = "", *, abort_on_cancel: bool = False, **options: Unpack[TurnOptions]
    ) -> "AsyncTurn":
        """A turn to iterate over. It starts, and its tools run, as it is read."""
        request, duties = self._prepare(task, options)
        streamed = _requests.recast(request, v1.RunStreamRequest, abort_on_cancel=abort_on_cancel)
        return AsyncTurn(self, request, _TurnReader(self, streamed, duties))

    def watch(
        self, session_id: str, *, after_sequence: int = 0, follow: bool = False
    ) -> AsyncGenerator[v1.Event, None]:
        """A session's events, as `Watch` gives them, across any dropped connection."""
        request = v1.WatchRequest(
            session_id=session_id, after_sequence=after_sequence, follow=follow
        )
        return _Reader(self, self.stub.Watch, request).events()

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
                if _is_cancelling() or not self._closed:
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
        """Ends its streams, cancels async tools, and waits for the plain ones that are running."""
        self._closing.set()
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
        return request, _calls.Duties(tools, options.get("approve"), self._claims)

    async def _pause(self, seconds: float) -> None:
        await _wait(self._closing, seconds)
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

    def __init__(self, client: AsyncClient, request: v1.RunRequest, reader: "_TurnReader") -> None:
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


class _Reader:
    """Reads a stream, rejoining it whenever it is cut."""

    def __init__(
        self, client: AsyncClient, method: Any, request: v1.RunStreamRequest | v1.WatchRequest
    ) -> None:
        self.position = Position(request)
        self._client = client
        self._method = method
        self._call: Any = None
        self._stopped = asyncio.Event()
        self._failure: BaseException | None = None
        # Async tools and approvals under way, by their kind of request and the call's id.
        self._work: dict[tuple[str, str], asyncio.Future[None]] = {}
        client._readers.add(self)
        if client._closing.is_set():
            self.stop(closed())

    def stop(self, failure: BaseException | None = None) -> None:
        if self._stopped.is_set():
            return
        self._failure = failure
        self._stopped.set()
        for pending in (self._call, *self._work.values()):
            if pending is not None:
                pending.cancel()

    async def events(self) -> AsyncGenerator[v1.Event, None]:
        client, position = self._client, self.position
        retries = Retries(client._connection)
        while not self._stopped.is_set():
            self._call = self._method(position.request, metadata=client._connection.metadata)
            try:
                while (response := await self._call.read()) is not grpc.aio.EOF:
                    if not response.event.HasField("delta"):
                        retries.progressed()
                        await client._fill(response.event.session_id, response.event)
                    for event in position.advance(response.event):
                        retries.progressed()
                        yield event
                break
            except grpc.RpcError as failure:
                if position.finished or self._stopped.is_set():
                    break
                await _wait(self._stopped, retries.delay_after(failure))
            except asyncio.CancelledError:  # Also how grpc.aio says that `stop` ended the call.
                if _is_cancelling() or not self._stopped.is_set():
                    raise
            finally:
                self._call.cancel()
        if self._failure and not position.finished:
            raise self._failure


class _TurnReader(_Reader):
    """Also runs the turn's tools and asks for its approvals."""

    def __init__(
        self, client: AsyncClient, request: v1.RunStreamRequest, duties: _calls.Duties
    ) -> None:
        super().__init__(client, client.stub.RunStream, request)
        self._duties = duties

    async def serve(self, *, until_others_needed: bool = False) -> AsyncGenerator[v1.Event, None]:
        try:
            async with aclosing(self.events()) as events:
                async for event in events:
                    self._withdraw(event)
                    yield event
                    if self._duties.should_look(event, for_others_too=until_others_needed):
                        session = await self._answer_pending()
                        if until_others_needed and self._duties.waits_for_others(session):
                            return
        finally:
            self.stop()
            await asyncio.gather(*self._work.values(), return_exceptions=True)

    def _withdraw(self, event: v1.Event) -> None:
        """Cancels work that an interrupt, a deadline or someone else has made pointless."""
        if not self._work:
            return
        settled = event.tool_finished.result.tool_call_id
        decided = event.approval_decided.call.id or settled
        for key in (("tool", settled), ("approval", decided)):
            if key in self._work:
                self._work[key].cancel()

    async def _answer_pending(self) -> v1.Session:
        client, duties = self._client, self._duties
        status = v1.StatusRequest(session_id=self.position.session_id)
        session = (await client.call(client.stub.Status, status)).session
        session = duties.look(session, self.position.turn_id)
        if self._stopped.is_set():
            return session
        for call in duties.claim_tool_calls(session):
            task = self._spawn(self._run_tool(call))
            # A plain function runs on regardless, so its result is worth submitting, even late.
            if duties.tools[call.name].is_async:
                self._track(("tool", call.id), task)
        while gated := duties.claim_approval(session):
            self._track(("approval", gated.id), self._spawn(self._ask(gated)))
        return session

    def _spawn(self, work: Coroutine[Any, Any, None]) -> "asyncio.Future[None]":
        def report(task: "asyncio.Future[None]") -> None:
            error = None if task.cancelled() else task.exception()
            if error and not _calls.was_overtaken(error):
                self.stop(error)

        task = self._client._keep(asyncio.create_task(work))
        task.add_done_callback(report)
        return task

    def _track(self, key: tuple[str, str], task: "asyncio.Future[None]") -> None:
        self._work[key] = task
        task.add_done_callback(lambda _: self._work.pop(key, None))

    async def _ask(self, call: v1.ToolCall) -> None:
        client, session_id, approve = self._client, self.position.session_id, self._duties.approve
        assert approve is not None
        await client._fill(session_id, call)
        answer = await client._settle(approve, call, inspect.iscoroutinefunction(approve))
        self._work.pop(("approval", call.id), None)
        await client.call(
            client.stub.ConfirmToolCall, _calls.confirmation(session_id, call, answer)
        )

    async def _run_tool(self, call: v1.ToolCall) -> None:
        client, session_id = self._client, self.position.session_id
        tool = self._duties.tools[call.name]
        await client._fill(session_id, call)
        try:
            result = result_of(
                await client._settle(tool.invoke, call.arguments_json, tool.is_async)
            )
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if _is_cancelling():
                raise
            result = error_result(error)
        self._work.pop(("tool", call.id), None)  # It has happened: its result must go out.
        submit = client.stub.SubmitToolResult
        try:
            await client.call(submit, _calls.submission(session_id, call, result))
        except CallError as error:
            await client.call(submit, _calls.submission(session_id, call, _calls.stand_in(error)))


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


def _is_cancelling() -> bool:
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0
