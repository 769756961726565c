"""The blocking client. Its rules are in the modules that it shares with `_async`."""

import asyncio
import contextvars
import inspect
import threading
import weakref
from collections.abc import Awaitable, Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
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


class Client:
    """A connection to a turnkeep server, which threads may share.

    `channel` replaces `address`, `tls` and `keepalive`, and stays the caller's to close.
    `retry_for` is how many seconds a call waits for a server that has gone away.
    """

    def __init__(
        self,
        address: str = _connection.DEFAULT_ADDRESS,
        *,
        token: str | None = None,
        tls: bool | grpc.ChannelCredentials = False,
        keepalive: float = 30,
        retry_for: float = 60,
        interceptors: Sequence[Any] = (),
        channel: grpc.Channel | None = None,
    ) -> None:
        self._connection = Connection(token, retry_for)
        self._own_channel = None
        if channel is None:
            options = _connection.channel_options(keepalive)
            credentials = _connection.credentials(tls)
            channel = self._own_channel = (
                grpc.secure_channel(address, credentials, options)
                if credentials
                else grpc.insecure_channel(address, options)
            )
        self.stub = AgentRuntimeServiceStub(grpc.intercept_channel(channel, *interceptors))
        self._claims = _calls.Claims()
        self._threads = ThreadPoolExecutor(_calls.TOOL_THREADS, "turnkeep-tool")
        self._readers: weakref.WeakSet[_Reader] = weakref.WeakSet()
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._closed = False

    def run(self, task: str = "", **options: Unpack[TurnOptions]) -> v1.AgentResult:
        """Runs a turn to its end, with its tools and approvals. Raises `TurnFailed` if it fails.

        If it waits for something that was not passed here, it is returned with `done` false.
        """
        request, duties = self._prepare(task, options)
        result = self.call(self.stub.Run, request).result
        while not result.done and not duties.waits_for_others(result):
            rest = _requests.recast(request, v1.RunStreamRequest, skip_deltas=True)
            for _ in _TurnReader(self, rest, duties).serve(until_others_needed=True):
                pass
            wait = v1.WaitRequest(session_id=result.session_id, turn_id=result.turn_id)
            result = self.call(self.stub.Wait, wait).result
        self._fill(result.session_id, result)
        return unless_failed(result)

    def stream(
        self, task: str = "", *, abort_on_cancel: bool = False, **options: Unpack[TurnOptions]
    ) -> "Turn":
        """A turn to iterate over. It starts, and its tools run, as it is read."""
        request, duties = self._prepare(task, options)
        streamed = _requests.recast(request, v1.RunStreamRequest, abort_on_cancel=abort_on_cancel)
        return Turn(self, request, _TurnReader(self, streamed, duties))

    def watch(
        self, session_id: str, *, after_sequence: int = 0, follow: bool = False
    ) -> Generator[v1.Event, None, None]:
        """A session's events, as `Watch` gives them, across any dropped connection."""
        request = v1.WatchRequest(
            session_id=session_id, after_sequence=after_sequence, follow=follow
        )
        return _Reader(self, self.stub.Watch, request).events()

    def call(
        self,
        method: "grpc.UnaryUnaryMultiCallable[Request, Response]",
        request: Request,
        *,
        timeout: float | None = None,
    ) -> Response:
        """Calls a method of `stub`, with the token, a `request_id`, retries and typed errors."""
        request = _requests.with_request_id(request)
        retries = Retries(self._connection, timeout)
        while not self._closed:
            try:
                response = method(request, retries.time_left(), self._connection.metadata)
            except grpc.RpcError as failure:
                self._pause(retries.delay_after(failure))
            else:
                retries.progressed()
                return response
        raise closed()

    def read_blob(self, session_id: str, blob_id: str) -> bytes:
        """An attachment, or a field that was too large to show."""
        request = v1.ReadBlobRequest(session_id=session_id, blob_id=blob_id)
        retries = Retries(self._connection)
        while not self._closed:
            try:
                pieces = self.stub.ReadBlob(request, metadata=self._connection.metadata)
                return b"".join(piece.data for piece in pieces)
            except grpc.RpcError as failure:
                self._pause(retries.delay_after(failure))
        raise closed()

    def close(self) -> None:
        """Ends its streams, and waits for the tools that are running to submit their results."""
        self._closing.set()
        with self._lock:
            readers = list(self._readers)
        for reader in readers:
            reader.stop(closed())
        self._threads.shutdown()
        self._closed = True
        if self._own_channel:
            self._own_channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _prepare(self, task: str, options: TurnOptions) -> tuple[v1.RunRequest, _calls.Duties]:
        request, tools = _requests.build(task, options)
        return request, _calls.Duties(tools, options.get("approve"), self._claims)

    def _pause(self, seconds: float) -> None:
        if self._closing.wait(seconds):
            raise closed()

    def _fill(self, session_id: str, message: Message) -> None:
        for field in list(large_fields(message)):
            field.fill(self.read_blob(session_id, field.blob_id))


class Turn:
    """A streamed turn. Iterate over it for events, or over `text()`. Closing leaves it running."""

    def __init__(self, client: Client, request: v1.RunRequest, reader: "_TurnReader") -> None:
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

    def __iter__(self) -> Iterator[v1.Event]:
        return self._events

    def text(self, on_discard: Callable[[int], object] | None = None) -> Iterator[str]:
        """The answer, piece by piece. Raises `TurnFailed` if the turn fails.

        When a reply is begun again, `on_discard` gets the number of characters to take back.
        """
        for event in self._events:
            if text := self._answer.take(event, on_discard):
                yield text

    def result(self) -> v1.AgentResult:
        """Reads the turn to its end. Raises `TurnFailed` if it fails."""
        for _ in self._events:
            pass
        wait = v1.WaitRequest(session_id=self.session_id, turn_id=self.turn_id)
        result = self._client.call(self._client.stub.Wait, wait).result
        self._client._fill(result.session_id, result)
        return unless_failed(result)

    def interrupt(self, reason: str = "") -> bool:
        """Ends exactly this turn, from any thread. False if it had already ended."""
        client = self._client
        # A repeat of the request names its turn, even before the stream's first event has come.
        turn = client.call(client.stub.Start, _requests.recast(self._request, v1.StartRequest))
        ask = v1.InterruptRequest(session_id=turn.session_id, turn_id=turn.turn_id, reason=reason)
        return client.call(client.stub.Interrupt, ask).interrupted

    def close(self) -> None:
        """Stops reading, from any thread."""
        self._reader.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Reader:
    """Reads a stream, rejoining it whenever it is cut."""

    def __init__(
        self, client: Client, method: Any, request: v1.RunStreamRequest | v1.WatchRequest
    ) -> None:
        self.position = Position(request)
        self._client = client
        self._method = method
        self._call: Any = None
        self._stopped = threading.Event()
        self._failure: BaseException | None = None
        with client._lock:
            client._readers.add(self)
        if client._closing.is_set():
            self.stop(closed())

    def stop(self, failure: BaseException | None = None) -> None:
        if not self._stopped.is_set():
            self._failure = failure
            self._stopped.set()
        if self._call is not None:
            self._call.cancel()

    def events(self) -> Generator[v1.Event, None, None]:
        client, position = self._client, self.position
        retries = Retries(client._connection)
        while not self._stopped.is_set():
            self._call = self._method(position.request, metadata=client._connection.metadata)
            try:
                for response in () if self._stopped.is_set() else self._call:
                    if not response.event.HasField("delta"):
                        retries.progressed()
                        client._fill(response.event.session_id, response.event)
                    for event in position.advance(response.event):
                        retries.progressed()
                        yield event
                break
            except grpc.RpcError as failure:
                if position.finished or self._stopped.is_set():
                    break
                self._stopped.wait(retries.delay_after(failure))
            finally:
                self._call.cancel()
        if self._failure and not position.finished:
            raise self._failure


class _TurnReader(_Reader):
    """Also runs the turn's tools and asks for its approvals."""

    def __init__(self, client: Client, request: v1.RunStreamRequest, duties: _calls.Duties) -> None:
        super().__init__(client, client.stub.RunStream, request)
        self._duties = duties

    def serve(self, *, until_others_needed: bool = False) -> Iterator[v1.Event]:
        with closing(self.events()) as events:
            for event in events:
                yield event
                if self._duties.should_look(event, for_others_too=until_others_needed):
                    session = self._answer_pending()
                    if until_others_needed and self._duties.waits_for_others(session):
                        return

    def _answer_pending(self) -> v1.Session:
        client, duties = self._client, self._duties
        status = v1.StatusRequest(session_id=self.position.session_id)
        while not self._stopped.is_set():
            session = client.call(client.stub.Status, status).session
            session = duties.look(session, self.position.turn_id)
            for call in duties.claim_tool_calls(session):
                client._threads.submit(contextvars.copy_context().run, self._run_tool, call)
            if (gated := duties.claim_approval(session)) is None:
                return session
            self._ask(gated)
        return v1.Session()

    def _ask(self, call: v1.ToolCall) -> None:
        client, session_id = self._client, self.position.session_id
        assert self._duties.approve is not None
        client._fill(session_id, call)
        request = _calls.confirmation(session_id, call, _settled(self._duties.approve(call)))
        try:
            client.call(client.stub.ConfirmToolCall, request)
        except CallError as error:
            if not _calls.was_overtaken(error):
                raise

    def _run_tool(self, call: v1.ToolCall) -> None:
        client, session_id = self._client, self.position.session_id
        try:
            client._fill(session_id, call)
            try:
                tool = self._duties.tools[call.name]
                result = result_of(_settled(tool.invoke(call.arguments_json)))
            except BaseException as error:  # On this thread, even `SystemExit` is the tool's own.
                result = error_result(error)
            submit = client.stub.SubmitToolResult
            try:
                client.call(submit, _calls.submission(session_id, call, result))
            except CallError as error:
                client.call(submit, _calls.submission(session_id, call, _calls.stand_in(error)))
        except Exception as error:
            if not _calls.was_overtaken(error):
                self.stop(error)


def _settled(value: object) -> object:
    async def awaited(awaitable: Awaitable[object]) -> object:
        return await awaitable

    return asyncio.run(awaited(value)) if inspect.isawaitable(value) else value
