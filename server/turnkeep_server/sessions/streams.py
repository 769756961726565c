"""Reads that follow a session as it changes: a turn's result, and streams of events."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.base.errors import turn_not_found
from turnkeep_server.core.log import lifecycle, views
from turnkeep_server.core.log.records import set_time
from turnkeep_server.core.log.tree import Folded
from turnkeep_server.core.rules.questions import waits_only_for_answers
from turnkeep_server.engine.engine import Engine
from turnkeep_server.engine.resident.live import LiveTree
from turnkeep_server.engine.resident.trees import Trees
from turnkeep_server.sessions.batches import Batch, SendBatch
from turnkeep_server.sessions.cursors import Cursor, check_cursor, events_after
from turnkeep_server.sessions.intake import Admitted
from turnkeep_server.store.store import Store

HEARTBEAT_SECONDS = 15.0


@dataclass(frozen=True)
class Streams:
    _store: Store
    _trees: Trees
    _engine: Engine
    _on_delta_reader: Callable[[LiveTree], None]

    async def result_of(self, turn: Admitted) -> v1.AgentResult:
        """Waits until the turn ends or needs its caller, or a turn ahead of it does."""
        return await self._wait(turn.live, turn.session_id, turn.turn_id, 0, unless_blocked=True)

    async def wait(
        self, owner: str, session_id: str, turn_id: str, after: int, *, immediate: bool = False
    ) -> v1.AgentResult:
        """Waits until the turn ends, or needs its caller for something newer than `after`."""
        async with self._engine.opened(owner, session_id) as live:
            return await self._wait(live, session_id, turn_id, after, immediate=immediate)

    def stream_turn(
        self, turn: Admitted, send: SendBatch, *, after: int, deltas: bool
    ) -> Awaitable[None]:
        live, session_id, tree = turn.live, turn.session_id, turn.live.tree
        folded = tree.sessions[session_id]
        span = folded.ledger.turns[turn.turn_id]
        cursor = Cursor(
            self._store,
            live,
            session_id,
            max(after, span.first - 1, turn.answered_at - 1),
            live_after=turn.sequence,
            deltas=deltas,
            turn_id=turn.turn_id,
        )

        def is_over() -> bool:
            # A reader must be free to send the answer, which has a stream of its own.
            session = folded.state
            is_active = session.active is not None and session.active.id == turn.turn_id
            return bool(span.last) or (is_active and waits_only_for_answers(session, tree.session))

        def blocked_at() -> int:
            """The last event of the turn ahead, if that one needs its caller."""
            session = folded.state
            ahead = session.active if session.state in lifecycle.NEEDS_CALLER else None
            return ahead.last_sequence if ahead and ahead.id != turn.turn_id else 0

        return self._stream(live, session_id, cursor, send, deltas, is_over, blocked_at)

    async def watch(
        self,
        owner: str,
        session_id: str,
        send: SendBatch,
        *,
        after: int,
        follow: bool,
        deltas: bool,
    ) -> None:
        async with self._engine.opened(owner, session_id) as live:
            folded = live.folded(session_id)
            check_cursor(folded.state, after)

            def is_over() -> bool:
                return not (folded.state.active or folded.state.queued) and (
                    live.tree.root.stopped or not follow
                )

            cursor = Cursor(
                self._store,
                live,
                session_id,
                after,
                live_after=folded.state.sequence,
                deltas=deltas,
            )
            await self._stream(live, session_id, cursor, send, deltas, is_over)

    async def keep_alive(self) -> None:
        """Wakes every stream now and then, so that none needs a timer for its heartbeat."""
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS / 3)
            self._trees.wake_all()

    async def _stream(
        self,
        live: LiveTree,
        session_id: str,
        cursor: Cursor,
        send: SendBatch,
        deltas: bool,
        is_over: Callable[[], bool],
        blocked_at: Callable[[], int] = lambda: 0,
    ) -> None:
        tree, batch, told_of = live.tree, Batch(send), 0
        live.delta_readers += deltas
        try:
            if deltas:
                self._on_delta_reader(live)
            while True:
                await cursor.send_available(batch.add)
                if batch.events:
                    await batch.send()
                    continue
                if is_over():
                    return
                # A blocked turn has no event of its own, on which its reader could look for why.
                is_news = blocked_at() > told_of
                if not is_news and time.monotonic() - batch.last_sent < HEARTBEAT_SECONDS:
                    await self._trees.next_change(live, tree, session_id)
                else:
                    told_of = blocked_at()
                    heartbeat = v1.Event(session_id=session_id, heartbeat=v1.Heartbeat())
                    set_time(heartbeat.time, self._store.now())
                    await batch.add(heartbeat)
        finally:
            live.delta_readers -= deltas

    async def _wait(
        self,
        live: LiveTree,
        session_id: str,
        turn_id: str,
        after: int,
        *,
        unless_blocked: bool = False,
        immediate: bool = False,
    ) -> v1.AgentResult:
        folded = live.tree.sessions[session_id]
        check_cursor(folded.state, after)
        turn_id = turn_id or folded.state.last_admitted_id
        span = folded.ledger.turns.get(turn_id)
        if span is None:
            raise turn_not_found(turn_id)

        def is_ready() -> bool:
            active = folded.state.active
            if span.last or active is None or folded.state.state not in lifecycle.NEEDS_CALLER:
                return bool(span.last)
            return active.last_sequence > after if active.id == turn_id else unless_blocked

        if not immediate:
            await self._trees.until(live, is_ready, session_id)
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
