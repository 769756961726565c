"""Reads a stream for `AsyncClient`, and answers what its turn asks for."""

import asyncio
import inspect
from collections.abc import AsyncGenerator, Coroutine
from contextlib import aclosing
from functools import partial
from typing import Any

import grpc

from turnkeep import v1
from turnkeep.client import _calls
from turnkeep.client._async_link import AsyncLink, is_cancelling, wait_for
from turnkeep.client._connection import Retries
from turnkeep.client._errors import CallError, closed, unless_released
from turnkeep.client._events import DELTAS, Position, events_in, standing_of
from turnkeep.functions import error_result, result_of


class Stream:
    """A call that is opened again whenever it is cut, until it or its client is stopped."""

    def __init__(self, link: AsyncLink) -> None:
        self._link = link
        self._call: Any = None
        self._stopped = asyncio.Event()
        self._failure: BaseException | None = None
        # Async tools and approvals under way, by their kind of request and the call's id.
        self._work: dict[tuple[str, str], asyncio.Future[None]] = {}
        link.attach(self)

    def on_client_close(self) -> None:
        self.stop(closed())

    def stop(self, failure: BaseException | None = None) -> None:
        if self._stopped.is_set():
            return
        self._failure = failure
        self._stopped.set()
        for pending in (self._call, *self._work.values()):
            if pending is not None:
                pending.cancel()


class Reader(Stream):
    """Reads a session's events."""

    def __init__(
        self, link: AsyncLink, method: Any, request: v1.RunStreamRequest | v1.WatchRequest
    ) -> None:
        request.batch_events = True
        self.position = Position(request)
        self._method = method
        super().__init__(link)

    async def events(self) -> AsyncGenerator[v1.Event, None]:
        link, position = self._link, self.position
        retries = Retries(link.connection)
        while not self._stopped.is_set():
            metadata = await link.connection.async_metadata()
            if self._stopped.is_set():
                break
            self._call = self._method(position.request, metadata=metadata)
            try:
                while (response := await self._call.read()) is not grpc.aio.EOF:
                    for received in events_in(response):
                        if self._stopped.is_set():
                            break
                        if received.WhichOneof("kind") not in DELTAS:
                            retries.progressed()
                            await link.fill(received.session_id, received)
                        for event in position.advance(received):
                            retries.progressed()
                            yield event
                break
            except grpc.RpcError as failure:
                if position.finished or self._stopped.is_set():
                    break
                await wait_for(self._stopped, retries.delay_after(failure))
            except asyncio.CancelledError:  # Also how grpc.aio says that `stop` ended the call.
                if is_cancelling() or not self._stopped.is_set():
                    raise
            finally:
                self._call.cancel()
        if self._failure and not position.finished:
            raise self._failure


class FeedReader(Stream):
    async def responses(
        self, request: v1.WatchFeedRequest
    ) -> AsyncGenerator[v1.WatchFeedResponse, None]:
        link, retries = self._link, Retries(self._link.connection)
        while not self._stopped.is_set():
            metadata = await link.connection.async_metadata()
            if self._stopped.is_set():
                break
            self._call = link.stub.WatchFeed(request, metadata=metadata)
            try:
                while (response := await self._call.read()) is not grpc.aio.EOF:
                    retries.progressed()
                    request.cursor = response.cursor
                    with unless_released():
                        await link.fill(response.event.session_id, response.event)
                    yield response
            except grpc.RpcError as failure:
                if not self._stopped.is_set():
                    await wait_for(self._stopped, retries.delay_after(failure))
            except asyncio.CancelledError:  # Also how grpc.aio says that `stop` ended the call.
                if is_cancelling() or not self._stopped.is_set():
                    raise
            finally:
                self._call.cancel()
        raise closed()


class TurnReader(Reader):
    """Also runs the turn's tools and asks for its approvals."""

    def __init__(
        self, link: AsyncLink, request: v1.RunStreamRequest | v1.WatchRequest, duties: _calls.Duties
    ) -> None:
        is_own = isinstance(request, v1.RunStreamRequest)
        super().__init__(link, link.stub.RunStream if is_own else link.stub.Watch, request)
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
        link, duties = self._link, self._duties
        status = v1.StatusRequest(session_id=self.position.session_id)
        session = (await link.call(link.stub.Status, status)).session
        session = duties.look(session, self.position.turn_id)
        if self._stopped.is_set():
            return session
        for call in duties.claim_tool_calls(session):
            task = self._spawn(self._run_tool(call))
            # A plain function runs on regardless, so its result is worth submitting, even late.
            if call.name in duties.tools and duties.tools[call.name].is_async:
                self._track(("tool", call.id), task)
        while gated := duties.claim_approval(session):
            self._track(("approval", gated.id), self._spawn(self._ask(gated)))
        return session

    def _spawn(self, work: Coroutine[Any, Any, None]) -> "asyncio.Future[None]":
        def report(task: "asyncio.Future[None]") -> None:
            error = None if task.cancelled() else task.exception()
            if error and not _calls.was_overtaken(error):
                self.stop(error)

        task = self._link.keep(asyncio.create_task(work))
        task.add_done_callback(report)
        return task

    def _track(self, key: tuple[str, str], task: "asyncio.Future[None]") -> None:
        self._work[key] = task
        task.add_done_callback(lambda _: self._work.pop(key, None))

    async def _ask(self, call: v1.ToolCall) -> None:
        link, session_id, approve = self._link, self.position.session_id, self._duties.approve
        assert approve is not None
        await link.fill(session_id, call)
        answer = await link.settle(approve, call, inspect.iscoroutinefunction(approve))
        self._work.pop(("approval", call.id), None)
        await link.call(link.stub.ConfirmToolCall, _calls.confirmation(session_id, call, answer))

    async def _run_tool(self, call: v1.ToolCall) -> None:
        link, session_id = self._link, self.position.session_id
        await link.fill(session_id, call)
        try:
            tool = self._duties.tool(call.name)
            run = partial(tool.call, call.arguments_json)
            context = self._duties.context(session_id, call)
            result = result_of(await link.settle(run, context, tool.is_async))
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if is_cancelling():
                raise
            result = error_result(error)
        self._work.pop(("tool", call.id), None)  # It has happened: its result must go out.
        submit = link.stub.SubmitToolResult
        try:
            await link.call(submit, _calls.submission(session_id, call, result))
        except CallError as error:
            await link.call(submit, _calls.submission(session_id, call, _calls.stand_in(error)))


class JoinedReader(TurnReader):
    """Serves a turn that no stream of its own started, from where `Wait` found it."""

    def __init__(self, link: AsyncLink, turn: v1.AgentResult, duties: _calls.Duties) -> None:
        rest = v1.WatchRequest(
            session_id=turn.session_id, after_sequence=turn.last_sequence, skip_deltas=True
        )
        super().__init__(link, rest, duties)
        self.position.turn_id = turn.turn_id
        self._turn = turn

    async def events(self) -> AsyncGenerator[v1.Event, None]:
        yield standing_of(self._turn)
        async with aclosing(super().events()) as events:
            async for event in events:
                if event.turn_id == self._turn.turn_id:
                    yield event
                    if event.HasField("turn_finished"):
                        return
