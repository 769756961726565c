"""Reads sessions, their turns and their logs from a server."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import grpc
from google.protobuf.message import Message

from turnkeep import v1
from turnkeep.client import CallError, Client
from turnkeep.client._events import large_fields
from turnkeep_server.base.errors import SetupError, quoted

Request = TypeVar("Request", bound=Message)
Response = TypeVar("Response", bound=Message)
Entry = TypeVar("Entry")

CALL_SECONDS = 60
_LARGEST_PAGE = 1000


class Sessions:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.stub = client.stub
        self.may_lack_turns = self.may_lack_sessions = False

    def call(
        self, method: "grpc.UnaryUnaryMultiCallable[Request, Response]", request: Request
    ) -> Response:
        return self.client.call(method, request, timeout=CALL_SECONDS)

    def find(self, name: str) -> v1.Session:
        """By id or, failing that, by key."""
        found = self._status(session_id=name) or self._status(session_key=name)
        if found is None:
            raise SetupError(f"no session has the id or key {quoted(name)}")
        return found

    def with_key(self, key: str) -> v1.Session | None:
        return self._status(session_key=key)

    def agents(self) -> Sequence[v1.AgentInfo]:
        return self.call(self.stub.ListAgents, v1.ListAgentsRequest()).agents

    def subagent(self, parent_id: str, session_id: str) -> v1.Session | None:
        """None for one that a fork's log names, but that belongs to the fork's source."""
        found = self._status(session_id=session_id)
        return found if found and found.parent_session_id == parent_id else None

    def matching(self, request: v1.ListSessionsRequest, limit: int | None) -> Iterator[v1.Session]:
        """Afterwards, the request's `page_token` leads to the rest, if there are more."""

        def read() -> tuple[Sequence[v1.Session], str]:
            page = self.call(self.stub.ListSessions, request)
            self.may_lack_sessions |= page.incomplete
            return page.sessions, page.next_page_token

        return _paged(request, limit, read)

    def turns(self, request: v1.ListTurnsRequest, limit: int | None) -> Iterator[v1.TurnSummary]:
        """As `matching`. It sets `may_lack_turns` if the server says so."""

        def read() -> tuple[Sequence[v1.TurnSummary], str]:
            page = self.call(self.stub.ListTurns, request)
            self.may_lack_turns |= page.incomplete
            return page.turns, page.next_page_token

        return _paged(request, limit, read)

    def fill(self, session_id: str, message: Message) -> None:
        """Puts the whole text in place of each preview."""
        for field in list(large_fields(message)):
            field.fill(self.client.read_blob(session_id, field.blob_id))

    def _status(self, session_id: str = "", session_key: str = "") -> v1.Session | None:
        request = v1.StatusRequest(session_id=session_id, session_key=session_key)
        try:
            return self.call(self.stub.Status, request).session
        except CallError as error:
            if error.code in (grpc.StatusCode.NOT_FOUND, grpc.StatusCode.INVALID_ARGUMENT):
                return None
            raise


def _paged(
    request: v1.ListSessionsRequest | v1.ListTurnsRequest,
    limit: int | None,
    read: Callable[[], tuple[Sequence[Entry], str]],
) -> Iterator[Entry]:
    while limit is None or limit > 0:
        request.page_size = min(limit or _LARGEST_PAGE, _LARGEST_PAGE)
        entries, request.page_token = read()
        yield from entries
        if not request.page_token:
            return
        if limit is not None:
            limit -= len(entries)


class Log:
    """One session's stored events, each given once, with a page of them in memory."""

    def __init__(self, sessions: Sessions, session_id: str, *, with_configs: bool = False) -> None:
        self.position = 0
        self._with_configs = with_configs
        self._sessions = sessions
        self._session_id = session_id
        self._page: deque[v1.Event] = deque()

    def through(self, sequence: int) -> Iterator[v1.Event]:
        while self.position < sequence:
            if not self._page:
                ask = v1.ListEventsRequest(
                    session_id=self._session_id,
                    after_sequence=self.position,
                    with_requested_configs=self._with_configs,
                )
                self._page += self._sessions.call(self._sessions.stub.ListEvents, ask).events
            if not self._page:
                return
            event = self._page.popleft()
            self.position = event.sequence
            yield event
