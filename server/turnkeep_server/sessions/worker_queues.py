"""Hands queued tool calls to the workers that poll for them, and takes their answers."""

import asyncio
import contextlib
import secrets
from dataclasses import dataclass, field

import structlog

from turnkeep import v1
from turnkeep_server.base.errors import Refusal, draining, invalid
from turnkeep_server.core.log import traces
from turnkeep_server.core.log.state import Phase
from turnkeep_server.core.rules import workers
from turnkeep_server.core.rules.change import Change
from turnkeep_server.core.rules.commands import answers
from turnkeep_server.core.rules.workers import ANY_NAMED_WORKER, QueuedCall
from turnkeep_server.engine.background import Background
from turnkeep_server.engine.engine import Command, Engine
from turnkeep_server.engine.resident.trees import Trees
from turnkeep_server.sessions.queue_notices import QueueNotices
from turnkeep_server.store.store import Store

log = structlog.get_logger()

BATCH = 64
RECHECK_SECONDS = 1.0  # After a call could not be taken, or in case a replica's notice is lost.


@dataclass(frozen=True, slots=True)
class Token:
    session_id: str
    call_id: str
    secret: str

    def __str__(self) -> str:
        return f"{self.session_id}/{self.call_id}/{self.secret}"

    @classmethod
    def parse(cls, text: str) -> "Token":
        parts = text.split("/")
        if len(parts) != 3 or not all(parts):
            raise workers.stale_token("was never given out")
        return cls(*parts)


@dataclass(eq=False)
class _Poll:
    worker_id: str
    answer: asyncio.Future[v1.PollToolCallResponse]
    idle: asyncio.Event = field(default_factory=asyncio.Event)  # No call is being taken for it.
    failure: Exception | None = None

    def may_take(self, call: QueuedCall) -> bool:
        named = self.worker_id and ANY_NAMED_WORKER
        return self.idle.is_set() and call.worker_id in ("", self.worker_id, named)


@dataclass
class _Queue:
    """One task looks in the store for all the polls of a queue, however many there are."""

    polls: dict[_Poll, None] = field(default_factory=dict)
    notice: asyncio.Event = field(default_factory=asyncio.Event)
    # The worker ids for which the latest look found nothing. A new call sets `notice`.
    nothing_for: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class WorkerQueues:
    _store: Store
    _trees: Trees
    _engine: Engine
    _background: Background
    _notices: QueueNotices
    _queues: dict[tuple[str, str], _Queue] = field(default_factory=dict)

    async def poll(
        self, owner: str, name: str, worker_id: str, seconds: float
    ) -> v1.PollToolCallResponse:
        if worker_id == ANY_NAMED_WORKER:
            raise invalid("worker_id", f"must not be {ANY_NAMED_WORKER}")
        queue = self._queues.get((owner, name))
        if queue is None:
            queue = self._queues[owner, name] = _Queue()
            self._background.spawn(self._serve(owner, name, queue))
        poll = _Poll(worker_id, asyncio.get_running_loop().create_future())
        poll.idle.set()
        queue.polls[poll] = None
        if worker_id not in queue.nothing_for:
            queue.notice.set()
        try:
            await asyncio.wait([poll.answer], timeout=seconds)
            queue.polls.pop(poll, None)
            await poll.idle.wait()
            if poll.failure is not None:
                raise poll.failure
            return poll.answer.result() if poll.answer.done() else v1.PollToolCallResponse()
        finally:
            queue.polls.pop(poll, None)
            if not queue.polls:
                queue.notice.set()

    async def heartbeat(self, owner: str, token: Token) -> bool:
        """Returns whether the call is still this worker's."""
        try:
            async with self._engine.opened(owner, token.session_id) as live:
                folded = live.folded(token.session_id)
                is_latest = workers.is_latest_token(folded.ledger, token.call_id, token.secret)
                turn = folded.state.holder_of(token.call_id)
                open_call = turn.calls.get(token.call_id) if turn else None
        except Refusal as refusal:
            if refusal.reason != v1.ERROR_REASON_SESSION_NOT_FOUND:
                raise
            return False
        if not is_latest or open_call is None or open_call.phase is not Phase.WITH_WORKER:
            return False
        await self._store.note_heartbeat(token.call_id)
        return True

    async def respond(self, owner: str, token: Token, result: v1.ToolResult) -> None:
        def decide(change: Change) -> None:
            answers.respond(change, change.session(token.session_id), token.secret, result)

        async with self._engine.opened(owner, token.session_id, current=False) as live:
            await self._engine.run(live, Command(decide))

    async def _serve(self, owner: str, name: str, queue: _Queue) -> None:
        try:
            with self._notices.listening(owner, name, queue.notice):
                await self._hand_out_while_polled(owner, name, queue)
        except Exception as error:  # Each poll fails with it, and a new one starts afresh.
            for poll in queue.polls:
                poll.failure = error
                poll.answer.set_result(v1.PollToolCallResponse())
            queue.polls.clear()
        finally:
            del self._queues[owner, name]

    async def _hand_out_while_polled(self, owner: str, name: str, queue: _Queue) -> None:
        missed: set[QueuedCall] = set()
        while queue.polls:
            queue.notice.clear()
            if self._trees.is_closed:
                raise draining()
            if await self._hand_out(owner, name, queue, missed):
                continue
            recheck = RECHECK_SECONDS if missed or self._store.cluster else None
            missed.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(recheck):
                    await queue.notice.wait()

    async def _hand_out(
        self, owner: str, name: str, queue: _Queue, missed: set[QueuedCall]
    ) -> bool:
        """Returns whether to look again at once. Calls that it fails to take join `missed`."""
        ids = {poll.worker_id for poll in queue.polls if poll.worker_id}
        queue.nothing_for = {"", *ids}
        calls = await self._store.waiting_calls(
            owner, name, [*ids, ANY_NAMED_WORKER] if ids else [], BATCH
        )
        if calls:
            queue.nothing_for = set()
        taking = {}
        for call in calls:
            poll = next((poll for poll in queue.polls if poll.may_take(call)), None)
            if poll is not None and call not in missed:
                poll.idle.clear()
                taking[call] = self._take(owner, queue, poll, call)
        answered = await asyncio.gather(*taking.values())
        missed.update(call for call, done in zip(taking, answered, strict=True) if not done)
        return bool(taking)

    async def _take(self, owner: str, queue: _Queue, poll: _Poll, queued: QueuedCall) -> bool:
        """Returns false if the poll still waits."""
        token = Token(queued.session_id, queued.call_id, secrets.token_hex(16))

        def take(change: Change) -> v1.PollToolCallResponse | None:
            session = change.session(queued.session_id)
            turn = session.holder_of(queued.call_id)
            if poll not in queue.polls or turn is None:
                return None
            call = workers.take(change, session, queued.call_id, poll.worker_id, token.secret)
            if call is None:
                return None
            response = v1.PollToolCallResponse(
                call=call,
                session_id=session.id,
                token=str(token),
                user_id=session.origin.user_id,
                context_json=turn.context_json,
                trace_context=traces.headers(traces.of_call(turn, call.id)),
            )
            response.heartbeat_interval.FromMicroseconds(change.agents.heartbeat_interval)
            return response

        response = None
        # One session's trouble must not fail the polls that others' calls could answer.
        try:
            async with self._engine.opened(owner, queued.session_id, current=False) as live:
                response = await self._engine.run(live, Command(take))
        except Refusal:
            pass
        except Exception:
            log.exception("could not hand a call to a worker", session_id=queued.session_id)
        finally:
            poll.idle.set()
        if response is None:
            return poll not in queue.polls
        queue.polls.pop(poll, None)
        poll.answer.set_result(response)
        return True
