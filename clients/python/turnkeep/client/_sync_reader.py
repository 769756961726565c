"""Reads a stream for `Client`, and answers what its turn asks for."""

import threading
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial
from itertools import chain
from typing import Any

import grpc

from turnkeep import v1
from turnkeep.client import _calls
from turnkeep.client._connection import Retries
from turnkeep.client._errors import CallError, closed, unless_released
from turnkeep.client._events import DELTAS, Position, events_in, standing_of
from turnkeep.client._sync_link import Link
from turnkeep.functions import error_result, result_of


class Stream:
    """A call that is opened again whenever it is cut, until it or its client is stopped."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._call: Any = None
        self._stopped = threading.Event()
        self._failure: BaseException | None = None
        link.attach(self)

    def on_client_close(self) -> None:
        self.stop(closed())

    def stop(self, failure: BaseException | None = None) -> None:
        if not self._stopped.is_set():
            self._failure = failure
            self._stopped.set()
        if self._call is not None:
            self._call.cancel()


class Reader(Stream):
    """Reads a session's events."""

    def __init__(
        self, link: Link, method: Any, request: v1.RunStreamRequest | v1.WatchRequest
    ) -> None:
        request.batch_events = True
        self.position = Position(request)
        self._method = method
        super().__init__(link)

    def events(self) -> Generator[v1.Event, None, None]:
        link, position = self._link, self.position
        retries = Retries(link.connection)
        while not self._stopped.is_set():
            self._call = self._method(position.request, metadata=link.connection.metadata)
            try:
                responses = () if self._stopped.is_set() else self._call
                for received in chain.from_iterable(map(events_in, responses)):
                    if self._stopped.is_set():
                        break
                    if received.WhichOneof("kind") not in DELTAS:
                        retries.progressed()
                        link.fill(received.session_id, received)
                    for event in position.advance(received):
                        retries.progressed()
                        yield event
                        link.connection.check_process()
                break
            except grpc.RpcError as failure:
                if position.finished or self._stopped.is_set():
                    break
                self._stopped.wait(retries.delay_after(failure))
            finally:
                self._call.cancel()
        if self._failure and not position.finished:
            raise self._failure


class FeedReader(Stream):
    def responses(
        self, request: v1.WatchFeedRequest
    ) -> Generator[v1.WatchFeedResponse, None, None]:
        link, retries = self._link, Retries(self._link.connection)
        while not self._stopped.is_set():
            self._call = link.stub.WatchFeed(request, metadata=link.connection.metadata)
            try:
                for response in () if self._stopped.is_set() else self._call:
                    retries.progressed()
                    request.cursor = response.cursor
                    with unless_released():
                        link.fill(response.event.session_id, response.event)
                    yield response
                    link.connection.check_process()
            except grpc.RpcError as failure:
                if not self._stopped.is_set():
                    self._stopped.wait(retries.delay_after(failure))
            finally:
                self._call.cancel()
        raise closed()


class TurnReader(Reader):
    """Also runs the turn's tools and asks for its approvals."""

    def __init__(
        self, link: Link, request: v1.RunStreamRequest | v1.WatchRequest, duties: _calls.Duties
    ) -> None:
        is_own = isinstance(request, v1.RunStreamRequest)
        super().__init__(link, link.stub.RunStream if is_own else link.stub.Watch, request)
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
        link, duties = self._link, self._duties
        status = v1.StatusRequest(session_id=self.position.session_id)
        while not self._stopped.is_set():
            session = link.call(link.stub.Status, status).session
            session = duties.look(session, self.position.turn_id)
            for call in duties.claim_tool_calls(session):
                link.spawn(partial(self._run_tool, call))
            if (gated := duties.claim_approval(session)) is None:
                return session
            self._ask(gated)
        return v1.Session()

    def _ask(self, call: v1.ToolCall) -> None:
        link, session_id = self._link, self.position.session_id
        assert self._duties.approve is not None
        link.fill(session_id, call)
        request = _calls.confirmation(session_id, call, link.settled(self._duties.approve(call)))
        try:
            link.call(link.stub.ConfirmToolCall, request)
        except CallError as error:
            if not _calls.was_overtaken(error):
                raise

    def _run_tool(self, call: v1.ToolCall) -> None:
        link, session_id = self._link, self.position.session_id
        try:
            link.fill(session_id, call)
            try:
                tool = self._duties.tool(call.name)
                context = self._duties.context(session_id, call)
                result = result_of(link.settled(tool.call(call.arguments_json, context)))
            except BaseException as error:  # On this thread, even `SystemExit` is the tool's own.
                result = error_result(error)
            submit = link.stub.SubmitToolResult
            try:
                link.call(submit, _calls.submission(session_id, call, result))
            except CallError as error:
                link.call(submit, _calls.submission(session_id, call, _calls.stand_in(error)))
        except Exception as error:
            if not _calls.was_overtaken(error):
                self.stop(error)


class JoinedReader(TurnReader):
    """Serves a turn that no stream of its own started, from where `Wait` found it."""

    def __init__(self, link: Link, turn: v1.AgentResult, duties: _calls.Duties) -> None:
        rest = v1.WatchRequest(
            session_id=turn.session_id, after_sequence=turn.last_sequence, skip_deltas=True
        )
        super().__init__(link, rest, duties)
        self.position.turn_id = turn.turn_id
        self._turn = turn

    def events(self) -> Generator[v1.Event, None, None]:
        yield standing_of(self._turn)
        with closing(super().events()) as events:
            for event in events:
                if event.turn_id == self._turn.turn_id:
                    yield event
                    if event.HasField("turn_finished"):
                        return
