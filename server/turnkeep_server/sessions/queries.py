"""Everything that only reads: status, results, streams, pages and blobs."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from google.protobuf.message import DecodeError

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.base.errors import Refusal, draining, quoted, session_not_found
from turnkeep_server.core.log import lifecycle, views
from turnkeep_server.core.log.records import set_time
from turnkeep_server.core.log.state import SessionState
from turnkeep_server.core.log.tree import Folded, Tree, root_of
from turnkeep_server.engine.blobs import read_blob
from turnkeep_server.engine.engine import Engine
from turnkeep_server.engine.live import LiveTree
from turnkeep_server.engine.retention import Retention
from turnkeep_server.sessions.cursors import Cursor, Send, events_after, stored_events
from turnkeep_server.store.failures import store_unavailable
from turnkeep_server.store.rows import ListedSession, SessionQuery
from turnkeep_server.stored.v1.record_pb2 import Record

HEARTBEAT_SECONDS = 15.0


class Reading:
    def __init__(self, engine: Engine, retention: Retention | None) -> None:
        self._retention = retention
        self._engine = engine
        self._store = engine.store
        self.on_delta_reader: Callable[[LiveTree], None] = lambda _: None

    @asynccontextmanager
    async def opened(
        self, owner: str, session_id: str, *, current: bool = True
    ) -> AsyncIterator[LiveTree]:
        """Pins a session's tree. A command need not be `current`: its commit finds that out."""
        with self._engine.trees.pinned(root_of(session_id)) as live:
            if live.head.version and live.head.owner != owner:
                raise session_not_found()
            # A commit can be found in the store a moment before its tree has adopted it.
            may_be_behind = self._store.cluster is not None or live.lock.locked()
            if live.stale or session_id not in live.tree.sessions or (current and may_be_behind):
                await self._engine.catch_up(live, owner)
            if live.head.owner != owner:
                raise session_not_found()
            live.folded(session_id)
            yield live

    def view(self, live: LiveTree, session_id: str) -> v1.Session:
        return self.view_of(live.tree.session(session_id), live.head.holder)

    def view_of(self, state: SessionState, replica: str = "") -> v1.Session:
        return self._completed(views.summary_of(state), state.config, replica)

    def _completed(self, summary: v1.Session, config: v1.AgentConfig, replica: str) -> v1.Session:
        summary.config.CopyFrom(config)
        summary.replica = replica
        if self._retention is not None:
            self._retention.show_expiry(summary)
        return summary

    async def session_named(self, owner: str, session_id: str, session_key: str) -> str:
        found = session_id or await self._store.session_for_key(owner, session_key)
        if not found:
            raise session_not_found()
        return found

    async def until(self, live: LiveTree, holds: Callable[[], object]) -> None:
        tree = live.tree
        while not holds():
            await self._changed(live, tree)

    def _changed(self, live: LiveTree, tree: Tree) -> Awaitable[None]:
        """`tree` is the fold that the caller has been reading."""
        if live.gone:
            raise session_not_found()
        if live.tree is not tree:
            raise store_unavailable("it lost this session's latest events in a failover")
        if self._engine.closed:
            raise draining()
        return live.changed()

    async def wait(
        self,
        live: LiveTree,
        session_id: str,
        turn_id: str,
        after: int,
        *,
        unless_blocked: bool = False,
    ) -> v1.AgentResult:
        folded = live.tree.sessions[session_id]
        check_cursor(folded.state, after)
        turn_id = turn_id or folded.state.last_admitted_id
        span = folded.ledger.turns.get(turn_id)
        if span is None:
            text = f"this session has no turn {quoted(turn_id) if turn_id else 'yet'}"
            raise Refusal(v1.ERROR_REASON_TURN_NOT_FOUND, text)

        def is_ready() -> bool:
            active = folded.state.active
            if span.last or active is None or folded.state.state not in lifecycle.NEEDS_CALLER:
                return bool(span.last)
            return active.last_sequence > after if active.id == turn_id else unless_blocked

        await self.until(live, is_ready)
        return await self._result(live, folded, turn_id)

    async def _result(self, live: LiveTree, folded: Folded, turn_id: str) -> v1.AgentResult:
        session, span = folded.state, folded.ledger.turns[turn_id]
        if turn := session.open_turn(turn_id):
            result, end = views.result_so_far(session, turn), turn.last_sequence
        else:
            result, end = v1.AgentResult(), span.last
            (finished,) = await events_after(self._store, live, session.id, end - 1, 1)
            result.CopyFrom(finished.turn_finished.result)
        lists, sequence = views.TurnLists(result), span.first - 1
        while sequence < end:
            limit = min(end - sequence, limits.PAGE_SIZE)
            for event in await events_after(
                self._store, live, session.id, sequence, limit, limits.PAGE_BYTES
            ):
                lists.add(event)
                sequence = event.sequence
        return lists.result()

    def stream_turn(
        self,
        live: LiveTree,
        session_id: str,
        turn_id: str,
        send: Send,
        *,
        after: int,
        live_after: int,
        deltas: bool,
    ) -> Awaitable[None]:
        span = live.tree.sessions[session_id].ledger.turns[turn_id]
        cursor = Cursor(
            self._store,
            live,
            session_id,
            max(after, span.first - 1),
            live_after=live_after,
            deltas=deltas,
            turn_id=turn_id,
        )
        return self._stream(live, session_id, cursor, send, deltas, lambda: bool(span.last))

    async def stream_session(
        self, live: LiveTree, session_id: str, send: Send, *, after: int, follow: bool, deltas: bool
    ) -> None:
        folded = live.folded(session_id)
        check_cursor(folded.state, after)

        def is_over() -> bool:
            session = folded.state
            return not (session.active or session.queued) and (live.tree.root.stopped or not follow)

        cursor = Cursor(
            self._store, live, session_id, after, live_after=folded.state.sequence, deltas=deltas
        )
        await self._stream(live, session_id, cursor, send, deltas, is_over)

    async def _stream(
        self,
        live: LiveTree,
        session_id: str,
        cursor: Cursor,
        send: Send,
        deltas: bool,
        is_over: Callable[[], bool],
    ) -> None:
        tree, last_sent = live.tree, time.monotonic()

        def send_and_note(event: v1.Event) -> Awaitable[None]:
            nonlocal last_sent
            last_sent = time.monotonic()
            return send(event)

        live.delta_readers += deltas
        try:
            if deltas:
                self.on_delta_reader(live)
            while True:
                await cursor.send_available(send_and_note)
                if is_over():
                    return
                if time.monotonic() - last_sent < HEARTBEAT_SECONDS:
                    await self._changed(live, tree)
                else:
                    heartbeat = v1.Event(session_id=session_id, heartbeat=v1.Heartbeat())
                    set_time(heartbeat.time, self._store.now())
                    await send_and_note(heartbeat)
        finally:
            live.delta_readers -= deltas

    async def pulse(self) -> None:
        """Wakes every stream now and then, so that none needs a timer for its heartbeat."""
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS / 3)
            for live in self._engine.trees.in_use.values():
                live.wake()

    async def events(
        self, live: LiveTree, session_id: str, after: int, limit: int
    ) -> tuple[list[v1.Event], bool]:
        session = live.folded(session_id).state
        check_cursor(session, after)
        if after == session.sequence:
            return [], False
        limit = min(limit, session.sequence - after)
        page = await stored_events(self._store, session_id, after, limit, limits.PAGE_BYTES)
        return page, page[-1].sequence < session.sequence

    async def owned_blob(
        self, owner: str, session_id: str, session_key: str, blob_id: str
    ) -> bytes:
        if not session_id and session_key:
            session_id = await self._store.session_for_key(owner, session_key) or ""
        if not session_id:
            text = "a blob_id must be one of the session's own, and a new session has none"
            raise Refusal(v1.ERROR_REASON_BLOB_NOT_FOUND, text)
        async with self.opened(owner, session_id) as live:
            return await read_blob(self._store, live, session_id, blob_id)

    async def blob_pieces(
        self, live: LiveTree, session_id: str, blob_id: str
    ) -> AsyncIterator[bytes]:
        offset, size = 0, limits.BLOB_CHUNK_BYTES
        while data := await read_blob(self._store, live, session_id, blob_id, offset, size):
            yield data
            offset += len(data)

    async def sessions(self, query: SessionQuery) -> tuple[list[v1.Session], int | None]:
        """A page, and the position that the next one starts before."""
        rows, has_more = await self._store.sessions(query)
        page = [
            self._completed(v1.Session.FromString(row.summary), _config_in(row), row.holder)
            for row in rows
        ]
        return page, rows[-1].position if has_more else None


def _config_in(row: ListedSession) -> v1.AgentConfig:
    try:
        event = Record.FromString(row.config_record).event
    except DecodeError:  # One damaged session must not hide the others, nor itself.
        return v1.AgentConfig()
    is_changed = event.HasField("config_changed")
    return event.config_changed.config if is_changed else event.session_created.config


def check_cursor(session: SessionState, after: int) -> None:
    if after > session.sequence:
        text = f"is {after}, but the session's log ends at {session.sequence}"
        raise Refusal(v1.ERROR_REASON_CURSOR_OUT_OF_RANGE, text, field="after_sequence")
