"""Reads that answer at once: a session's status, a page of events, sessions or turns, a blob."""

from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, replace

from turnkeep import v1
from turnkeep.context import ToolContext
from turnkeep_server.base import limits
from turnkeep_server.base.errors import Refusal, session_not_found
from turnkeep_server.core.log.records import parse_record
from turnkeep_server.core.log.state import Phase, working_turns
from turnkeep_server.engine.blobs import read_blob
from turnkeep_server.engine.engine import Engine
from turnkeep_server.engine.resident.pages import stored_bytes
from turnkeep_server.sessions.cursors import check_cursor, stored_events
from turnkeep_server.sessions.request_ids import Caller
from turnkeep_server.sessions.search import Indexer
from turnkeep_server.sessions.turn_listing import TurnListing
from turnkeep_server.sessions.views import Views
from turnkeep_server.store.rows import SessionQuery
from turnkeep_server.store.store import Store
from turnkeep_server.tools.contexts import context_of

_FEWEST_READ = 50


@dataclass(frozen=True)
class Queries:
    _store: Store
    _engine: Engine
    _views: Views
    turns: TurnListing
    _indexer: Indexer

    async def status(self, owner: str, session_id: str, session_key: str) -> v1.Session:
        found = session_id or await self._store.session_for_key(owner, session_key)
        if not found:
            raise session_not_found()
        async with self._engine.opened(owner, found) as live:
            return self._views.of(live, found)

    async def id_for_key(self, owner: str, session_key: str) -> str | None:
        return await self._store.session_for_key(owner, session_key)

    async def turn_for_request(self, caller: Caller) -> tuple[str, str] | None:
        """The session and the turn that the caller's request id has a receipt for."""
        receipt = await self._store.receipt(caller.owner, caller.request_id)
        if receipt is None or receipt.released or not receipt.turn_id:
            return None
        return receipt.session_id, receipt.turn_id.partition("@")[0]

    async def config_if_users(
        self, owner: str, user_id: str, session_id: str
    ) -> v1.AgentConfig | None:
        """None unless it is one of the user's root sessions. No other's log is ever loaded."""
        if not await self._store.users.has_session(owner, user_id, session_id):
            return None
        async with self._engine.opened(owner, session_id) as live:
            return live.tree.root.config

    async def events_with_blobs(self, session_id: str) -> AsyncIterator[v1.Event]:
        """Of a session whose owner has been checked. A few may have none."""
        async for sequence, data in stored_bytes(self._store, session_id):
            if b"blob_" in data:
                yield parse_record(data, session_id, sequence).event

    async def owner_of(self, session_id: str) -> str | None:
        head = await self._store.head(session_id)
        return head.owner if head else None

    async def sessions(
        self, query: SessionQuery, may_see: Callable[[v1.AgentConfig], bool] | None = None
    ) -> tuple[list[v1.Session], int | None, bool]:
        """A page, the position that the next one starts before, and whether any may be missing."""
        waits = query.needs_index and query.before_position is None
        is_behind = waits and not await self._indexer.catch_up()
        if may_see and query.needs_index:
            return *await self._page_among(query, may_see), is_behind
        rows, has_more = await self._store.sessions(query)
        position = rows[-1].position if has_more else None
        return list(map(self._views.of_row, rows)), position, is_behind

    async def _page_among(
        self, query: SessionQuery, may_see: Callable[[v1.AgentConfig], bool]
    ) -> tuple[list[v1.Session], int | None]:
        """A short page with another after it would tell that a hidden session has those words."""
        page: list[v1.Session] = []
        size, last, has_more = 0, None, True
        reading = replace(query, limit=max(query.limit + 1, _FEWEST_READ))
        while has_more:
            rows, has_more = await self._store.sessions(reading)
            for row in rows:
                if may_see((session := self._views.of_row(row)).config):
                    size += session.ByteSize()
                    if len(page) == query.limit or (page and size > query.max_bytes):
                        return page, last
                    page.append(session)
                    last = row.position
            reading = replace(reading, before_position=rows[-1].position if rows else None)
        return page, None

    async def events(
        self, owner: str, session_id: str, after: int, limit: int, *, with_configs: bool = False
    ) -> tuple[list[v1.Event], bool]:
        """A page, and whether there are more."""
        async with self._engine.opened(owner, session_id) as live:
            session = live.folded(session_id).state
        check_cursor(session, after)
        if after == session.sequence:
            return [], False
        limit = min(limit, session.sequence - after)
        page = await stored_events(
            self._store, session_id, after, limit, limits.PAGE_BYTES, with_configs=with_configs
        )
        return page, page[-1].sequence < session.sequence

    async def events_before(
        self,
        owner: str,
        session_id: str,
        after: int,
        before: int,
        limit: int,
        *,
        with_configs: bool = False,
    ) -> tuple[list[v1.Event], bool]:
        """The last page between those two, and whether there are more."""
        async with self._engine.opened(owner, session_id) as live:
            session = live.folded(session_id).state
        check_cursor(session, after)
        last = min(before - 1, session.sequence)
        limit = min(limit, last - after)
        while limit > 0:
            page = await stored_events(
                self._store,
                session_id,
                last - limit,
                limit,
                limits.PAGE_BYTES,
                with_configs=with_configs,
            )
            if len(page) == limit:
                return page, last - limit > after
            limit //= 2  # They were too large, and it is the first that must be left out.
        return [], False

    def now(self) -> int:
        return self._store.now()

    async def open_call(
        self, owner: str, session_id: str, call_id: str
    ) -> tuple[v1.AgentConfig, str, ToolContext] | None:
        """The config of the session or subagent that made the call, its tool and its context."""
        async with self._engine.opened(owner, session_id) as live:
            for session, turn in working_turns(live.folded(session_id).state, live.tree.session):
                if open_call := turn.calls.get(call_id):
                    return turn.agent, open_call.call.name, context_of(session, turn)
        return None

    async def calls_with_workers(self, owner: str, session_id: str) -> list[v1.ToolCall]:
        async with self._engine.opened(owner, session_id) as live:
            session = live.folded(session_id).state
            turns = (*session.open_turns, *session.background)
            return [call for turn in turns for call in turn.calls_in(Phase.WITH_WORKER)]

    async def blob(self, owner: str, session_id: str, session_key: str, blob_id: str) -> bytes:
        if not session_id and session_key:
            session_id = await self._store.session_for_key(owner, session_key) or ""
        if not session_id:
            text = "a blob_id must be one of the session's own, and a new session has none"
            raise Refusal(v1.ERROR_REASON_BLOB_NOT_FOUND, text)
        async with self._engine.opened(owner, session_id) as live:
            return await read_blob(self._store, live, session_id, blob_id)

    async def send_blob(
        self, owner: str, session_id: str, blob_id: str, send: Callable[[bytes], Awaitable[None]]
    ) -> None:
        offset, size = 0, limits.BLOB_CHUNK_BYTES
        async with self._engine.opened(owner, session_id) as live:
            while data := await read_blob(self._store, live, session_id, blob_id, offset, size):
                await send(data)
                offset += len(data)
