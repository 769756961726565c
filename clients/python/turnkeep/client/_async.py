"""The asyncio client. Its rules are in the modules that it shares with `_sync`."""

import inspect
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import aclosing
from datetime import datetime
from typing import Any, Self, TypeVar, Unpack, overload

import grpc
from google.protobuf.message import Message

from turnkeep import v1
from turnkeep.client import _calls, _connection, _requests
from turnkeep.client._async_link import AsyncLink
from turnkeep.client._async_reader import FeedReader, JoinedReader, Reader, TurnReader
from turnkeep.client._async_worker import AsyncWorker
from turnkeep.client._connection import Connection
from turnkeep.client._errors import unless_failed, unless_incomplete
from turnkeep.client._output import OutputType
from turnkeep.client._requests import TurnOptions
from turnkeep.client._text import AnswerText
from turnkeep.client._work import DEFAULT_CONCURRENCY, Assignment, Functions

Request = TypeVar("Request", bound=Message)
Response = TypeVar("Response", bound=Message)
Output = TypeVar("Output")


class AsyncClient:
    """`Client`, for asyncio. Make it within the event loop that will use it."""

    def __init__(
        self,
        address: str = _connection.DEFAULT_ADDRESS,
        *,
        token: _connection.AsyncToken | None = None,
        tls: bool | grpc.ChannelCredentials = False,
        keepalive: float = 30,
        retry_for: float = 60,
        interceptors: Sequence[Any] = (),
        channel: grpc.aio.Channel | None = None,
    ) -> None:
        connection = Connection(token, retry_for)
        self._own_channel = None
        if channel is None:
            options = _connection.channel_options(address, keepalive)
            credentials = _connection.credentials(tls)
            channel = self._own_channel = (
                grpc.aio.secure_channel(address, credentials, options, interceptors=interceptors)
                if credentials
                else grpc.aio.insecure_channel(address, options, interceptors=interceptors)
            )
        elif interceptors:
            raise ValueError("grpc.aio takes interceptors only when a channel is made")
        self._link = AsyncLink(channel, connection)
        self.stub = self._link.stub
        self.agent_stub = self._link.agent_stub
        self.schedule_stub = self._link.schedule_stub
        self.worker_stub = self._link.worker_stub
        self._claims = _calls.Claims()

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

        If it asks the user a `question`, waits for something that was not passed here, or waits
        behind a turn that needs a person, it is returned with `done` false.
        With `output`, the answer is returned as that type instead, or `NoOutput` is raised.
        """
        if output is not None:
            typed = OutputType(output)
            return typed.read(await self.run(task, **typed.added_to(options)))
        request, duties = self._prepare(task, options)
        result = await self._run_past_tools_ahead(request)
        while not result.done and not duties.waits_for_others(result):
            rest = _requests.recast(request, v1.RunStreamRequest, skip_deltas=True)
            async for _ in TurnReader(self._link, rest, duties).serve(until_others_needed=True):
                pass
            wait = v1.WaitRequest(session_id=result.session_id, turn_id=result.turn_id)
            result = (await self.call(self.stub.Wait, wait)).result
        await self._link.fill(result.session_id, result)
        return unless_failed(result)

    async def _run_past_tools_ahead(self, request: v1.RunRequest) -> v1.AgentResult:
        """Repeats `Run` at each new event, while the turn ahead waits only for a tool's result."""
        while (result := (await self.call(self.stub.Run, request)).result).blocked_by_turn_id:
            status = v1.StatusRequest(session_id=result.session_id)
            session = (await self.call(self.stub.Status, status)).session
            if _calls.needs_a_person(session, result.blocked_by_turn_id):
                break
            news = self.watch(result.session_id, after_sequence=result.last_sequence)
            async with aclosing(news):
                await anext(news, None)
        return result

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
        request, duties = self._prepare(
            task, typed.added_to(options) if typed else options, streamed=True
        )
        streamed = _requests.recast(request, v1.RunStreamRequest, abort_on_cancel=abort_on_cancel)
        return AsyncTurn(self._link, request, TurnReader(self._link, streamed, duties), typed)

    async def start(
        self, task: str = "", *, start_time: datetime | None = None, **options: Unpack[TurnOptions]
    ) -> v1.StartResponse:
        """Stores a turn, to run now or at `start_time`, and does not wait for it."""
        return await self.call(self.stub.Start, _requests.as_start(task, start_time, options))

    async def interrupt(self, session_id: str, turn_id: str, reason: str = "") -> bool:
        """Ends that turn, or withdraws it if it has not begun. False if it had already ended."""
        ask = v1.InterruptRequest(session_id=session_id, turn_id=turn_id, reason=reason)
        return (await self.call(self.stub.Interrupt, ask)).interrupted

    async def retry(
        self, session_id: str, /, turn_id: str = "", **options: Unpack[TurnOptions]
    ) -> v1.AgentResult:
        """As `run`, but goes on from a failed or interrupted turn: by default, the last."""
        request, duties = self._prepare("", options | {"session_id": session_id})
        new = await self.call(self.stub.RetryTurn, _requests.as_retry(request, turn_id))
        wait = v1.WaitRequest(session_id=new.session_id, turn_id=new.turn_id)
        result = (await self.call(self.stub.Wait, wait)).result
        while not result.done and not duties.waits_for_others(result):
            async for _ in JoinedReader(self._link, result, duties).serve(until_others_needed=True):
                pass
            result = (await self.call(self.stub.Wait, wait)).result
        await self._link.fill(result.session_id, result)
        return unless_failed(result)

    async def turns(self, **filters: Any) -> AsyncIterator[v1.TurnSummary]:
        """Every turn that passes these fields of `v1.ListTurnsRequest`, newest first."""
        request = v1.ListTurnsRequest(**filters)
        while True:
            page = unless_incomplete(await self.call(self.stub.ListTurns, request))
            for turn in page.turns:
                yield turn
            request.page_token = page.next_page_token
            if not request.page_token:
                return

    def worker(
        self,
        queue: str,
        tools: Functions,
        *,
        concurrency: int = DEFAULT_CONCURRENCY,
        worker_id: str = "",
    ) -> AsyncWorker:
        """A worker for the calls on `queue`. Its `run` serves them."""
        return AsyncWorker(self._link, Assignment(queue, tools, concurrency, worker_id))

    def watch(
        self, session_id: str, *, after_sequence: int = 0, follow: bool = False
    ) -> AsyncGenerator[v1.Event, None]:
        """A session's events, as `Watch` gives them, across any dropped connection."""
        request = v1.WatchRequest(
            session_id=session_id, after_sequence=after_sequence, follow=follow
        )
        return Reader(self._link, self.stub.Watch, request).events()

    def feed(self, cursor: str = "", **fields: Any) -> AsyncGenerator[v1.WatchFeedResponse, None]:
        """The responses of `WatchFeed`, across any dropped connection. Some have only a cursor.

        It takes the other fields of `v1.WatchFeedRequest` too.
        """
        return FeedReader(self._link).responses(v1.WatchFeedRequest(cursor=cursor, **fields))

    async def call(
        self,
        method: "grpc.aio.UnaryUnaryMultiCallable[Request, Response]",
        request: Request,
        *,
        timeout: float | None = None,
    ) -> Response:
        """Calls a method of `stub`, with the token, a `request_id`, retries and typed errors."""
        return await self._link.call(method, request, timeout=timeout)

    async def read_blob(self, session_id: str, blob_id: str) -> bytes:
        """An attachment, or a field that was too large to show."""
        return await self._link.read_blob(session_id, blob_id)

    async def close(self) -> None:
        """Ends its streams and workers, cancels its turns' async tools, and waits for the rest."""
        if self._link.connection.is_inherited:
            return  # The connection is still the parent's.
        try:
            await self._link.close()
        finally:
            if self._own_channel:
                await self._own_channel.close(None)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _prepare(
        self, task: str, options: TurnOptions, *, streamed: bool = False
    ) -> tuple[v1.RunRequest, _calls.Duties]:
        request, tools = _requests.build(task, options)
        decline = options.get("decline_unknown_tools")
        if decline is None:  # `run` returns at such a call, but a stream could only wait.
            decline = streamed and _requests.may_inherit_tools(request)
        approve = options.get("approve")
        return request, _calls.Duties(
            tools, approve, self._claims, request, decline_unknown=decline
        )


class AsyncTurn:
    """A streamed turn. Iterate over it for events, or over `text()`. Closing leaves it running."""

    def __init__(
        self,
        link: AsyncLink,
        request: v1.RunRequest,
        reader: TurnReader,
        output: OutputType | None,
    ) -> None:
        self._output = output
        self._link = link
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
        Without it, `DraftDiscarded` is raised unless the new reply repeats what was yielded.
        """
        async for event in self._events:
            if text := self._answer.take(event, on_discard):
                yield text

    async def result(self) -> v1.AgentResult:
        """Reads the turn to its end, or to a question. Raises `TurnFailed` if it fails."""
        async for _ in self._events:
            pass
        wait = v1.WaitRequest(session_id=self.session_id, turn_id=self.turn_id)
        result = (await self._link.call(self._link.stub.Wait, wait)).result
        await self._link.fill(result.session_id, result)
        return unless_failed(result)

    async def output(self) -> Any:
        """Reads the turn to its end, and returns the answer as the type passed to `stream`."""
        if self._output is None:
            raise ValueError("pass output=SomeType to stream()")
        return self._output.read(await self.result())

    async def interrupt(self, reason: str = "") -> bool:
        """Ends exactly this turn, from any task. False if it had already ended."""
        link = self._link
        # A repeat of the request names its turn, even before the stream's first event has come.
        start = _requests.recast(self._request, v1.StartRequest)
        turn = await link.call(link.stub.Start, start)
        ask = v1.InterruptRequest(session_id=turn.session_id, turn_id=turn.turn_id, reason=reason)
        return (await link.call(link.stub.Interrupt, ask)).interrupted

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
