"""The blocking client. Its rules are in the modules that it shares with `_async`."""

import threading
import weakref
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self, TypeVar, Unpack, overload

import grpc
from google.protobuf.message import Message

from turnkeep import v1
from turnkeep.client import _calls, _connection, _requests
from turnkeep.client._connection import Connection, Retries
from turnkeep.client._errors import closed, unless_failed
from turnkeep.client._events import AnswerText, large_fields
from turnkeep.client._output import OutputType
from turnkeep.client._requests import TurnOptions
from turnkeep.client._sync_reader import Reader, TurnReader
from turnkeep.client._sync_worker import Worker
from turnkeep.client._work import DEFAULT_CONCURRENCY, Assignment, Functions
from turnkeep.v1.agent_runtime_pb2_grpc import AgentRuntimeServiceStub
from turnkeep.v1.tool_worker_pb2_grpc import ToolWorkerServiceStub

Request = TypeVar("Request", bound=Message)
Response = TypeVar("Response", bound=Message)
Output = TypeVar("Output")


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
        channel = grpc.intercept_channel(channel, *interceptors)
        self.stub = AgentRuntimeServiceStub(channel)
        self.worker_stub = ToolWorkerServiceStub(channel)
        self._workers: weakref.WeakSet[Worker] = weakref.WeakSet()
        self._claims = _calls.Claims()
        self._threads = ThreadPoolExecutor(_calls.TOOL_THREADS, "turnkeep-tool")
        self._readers: weakref.WeakSet[Reader] = weakref.WeakSet()
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._closed = False

    @overload
    def run(self, task: str = "", **options: Unpack[TurnOptions]) -> v1.AgentResult: ...

    @overload
    def run(
        self, task: str = "", *, output: type[Output], **options: Unpack[TurnOptions]
    ) -> Output: ...

    def run(
        self, task: str = "", *, output: type[Any] | None = None, **options: Unpack[TurnOptions]
    ) -> Any:
        """Runs a turn to its end, with its tools and approvals. Raises `TurnFailed` if it fails.

        If it waits for something that was not passed here, it is returned with `done` false.
        With `output`, the answer is returned as that type instead, or `NoOutput` is raised.
        """
        if output is not None:
            typed = OutputType(output)
            return typed.read(self.run(task, **typed.added_to(options)))
        request, duties = self._prepare(task, options)
        result = self.call(self.stub.Run, request).result
        while not result.done and not duties.waits_for_others(result):
            rest = _requests.recast(request, v1.RunStreamRequest, skip_deltas=True)
            for _ in TurnReader(self, rest, duties).serve(until_others_needed=True):
                pass
            wait = v1.WaitRequest(session_id=result.session_id, turn_id=result.turn_id)
            result = self.call(self.stub.Wait, wait).result
        self._fill(result.session_id, result)
        return unless_failed(result)

    def stream(
        self,
        task: str = "",
        *,
        abort_on_cancel: bool = False,
        output: type[Any] | None = None,
        **options: Unpack[TurnOptions],
    ) -> "Turn":
        """A turn to iterate over. It starts, and its tools run, as it is read."""
        typed = None if output is None else OutputType(output)
        request, duties = self._prepare(task, typed.added_to(options) if typed else options)
        streamed = _requests.recast(request, v1.RunStreamRequest, abort_on_cancel=abort_on_cancel)
        return Turn(self, request, TurnReader(self, streamed, duties), typed)

    def worker(
        self,
        queue: str,
        tools: Functions,
        *,
        concurrency: int = DEFAULT_CONCURRENCY,
        worker_id: str = "",
    ) -> Worker:
        """A worker for the calls on `queue`. Its `run` serves them."""
        worker = Worker(self, Assignment(queue, tools, concurrency, worker_id))
        with self._lock:
            self._workers.add(worker)
        return worker

    def watch(
        self, session_id: str, *, after_sequence: int = 0, follow: bool = False
    ) -> Generator[v1.Event, None, None]:
        """A session's events, as `Watch` gives them, across any dropped connection."""
        request = v1.WatchRequest(
            session_id=session_id, after_sequence=after_sequence, follow=follow
        )
        return Reader(self, self.stub.Watch, request).events()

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
        """Ends its streams and workers, and waits for running tools to submit their results."""
        self._closing.set()
        with self._lock:
            readers, workers = list(self._readers), list(self._workers)
        for worker in workers:
            worker.stop()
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
        return request, _calls.Duties(
            tools, options.get("approve"), self._claims, request.context_json
        )

    def _pause(self, seconds: float) -> None:
        if self._closing.wait(seconds):
            raise closed()

    def _fill(self, session_id: str, message: Message) -> None:
        for field in list(large_fields(message)):
            field.fill(self.read_blob(session_id, field.blob_id))


class Turn:
    """A streamed turn. Iterate over it for events, or over `text()`. Closing leaves it running."""

    def __init__(
        self, client: Client, request: v1.RunRequest, reader: TurnReader, output: OutputType | None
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

    def output(self) -> Any:
        """Reads the turn to its end, and returns the answer as the type passed to `stream`."""
        if self._output is None:
            raise ValueError("pass output=SomeType to stream()")
        return self._output.read(self.result())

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
