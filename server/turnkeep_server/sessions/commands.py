"""Commands for a session that exists. Each returns once its effect is stored."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from turnkeep import v1
from turnkeep_server.base.errors import Refusal
from turnkeep_server.core.log.state import SessionState
from turnkeep_server.core.log.tree import root_of
from turnkeep_server.core.rules.change import Change
from turnkeep_server.core.rules.commands import control, updates
from turnkeep_server.engine.background import Background
from turnkeep_server.engine.endings import PendingEndings
from turnkeep_server.engine.engine import Command, Engine
from turnkeep_server.engine.job import outlasting_trouble
from turnkeep_server.engine.releases import Releases
from turnkeep_server.engine.resident.loading import Unreadable
from turnkeep_server.engine.user_quotas import UserQuotas
from turnkeep_server.sessions.intake import Admitted
from turnkeep_server.sessions.request_ids import Caller, fingerprint, once, require_same
from turnkeep_server.sessions.views import Views
from turnkeep_server.store.rows import Receipt
from turnkeep_server.store.store import Store

T = TypeVar("T")
Rule = Callable[[Change, SessionState], T]


@dataclass(frozen=True)
class Commands:
    _store: Store
    _engine: Engine
    _endings: PendingEndings
    _releases: Releases
    _background: Background
    _views: Views
    _users: UserQuotas

    async def apply(
        self,
        caller: Caller,
        session_id: str,
        rule: Rule[T],
        receipt: Callable[[T], Receipt] | None = None,
    ) -> tuple[T, v1.Session]:
        """Applies one of the core's rules. Gives its outcome, and the session afterwards."""
        command = Command(lambda change: rule(change, change.commanded(session_id)), receipt)
        async with self._engine.opened(caller.owner, session_id, current=False) as live:
            outcome = await self._users.run(
                self._engine, live, command, caller.owner, caller.user_id
            )
            await self._endings.wait(live)
            return outcome, self._views.of(live, session_id)

    async def resume(self, caller: Caller, session_id: str) -> v1.Session:
        def rule(change: Change, session: SessionState) -> str:
            control.resume(change, session)
            return ""

        digest = fingerprint("resume", session_id)
        return (await self._apply_once(caller, session_id, digest, rule))[1]

    async def update(self, caller: Caller, session_id: str, given: updates.Update) -> v1.Session:
        def rule(change: Change, session: SessionState) -> str:
            updates.update(change, session, given)
            return ""

        parts = (
            sorted(given.labels.items()),
            sorted(given.remove_labels),
            given.user_id,
            given.title,
        )
        digest = fingerprint("update", session_id, json.dumps(parts))
        return (await self._apply_once(caller, session_id, digest, rule))[1]

    async def interrupt(self, caller: Caller, session_id: str, turn_id: str, reason: str) -> bool:
        ended, _ = await self._apply_once(
            caller,
            session_id,
            fingerprint("interrupt", session_id, turn_id),
            lambda change, session: control.interrupt(change, session, turn_id, reason),
        )
        return bool(ended)

    async def release(self, caller: Caller, session_id: str) -> bool:
        async def stop_and_delete() -> bool:
            try:
                await self.apply(Caller(caller.owner), session_id, control.stop)
            except Refusal as refusal:
                # Neither a full disk nor a damaged log may stand in the way of a release.
                is_damaged = isinstance(refusal, Unreadable)
                may_go_on = is_damaged or refusal.reason == v1.ERROR_REASON_STORE_FULL
                if not may_go_on or session_id != root_of(session_id):
                    raise
            return await self._releases.release(session_id, caller.owner)

        try:
            return await self._background.shielded(stop_and_delete())
        except Refusal as refusal:
            if refusal.reason != v1.ERROR_REASON_SESSION_NOT_FOUND:
                raise
            return False

    @asynccontextmanager
    async def interrupting_on_cancel(
        self, caller: Caller, admission: Coroutine[None, None, Admitted], unless: Callable[[], bool]
    ) -> AsyncIterator[Admitted]:
        """Gives the admitted turn, and interrupts it if the block is left by a cancellation."""
        # A cancel may come while the admission is being stored, and must still find the turn.
        admitting = self._background.spawn(admission)
        is_cancelled = True
        try:
            await asyncio.wait([admitting])
            yield admitting.result()
            is_cancelled = False
        except Refusal:
            is_cancelled = False
            raise
        finally:
            self._background.spawn(self._leave(caller, admitting, is_cancelled and not unless()))

    async def _leave(self, caller: Caller, admitting: asyncio.Task[Admitted], abort: bool) -> None:
        await asyncio.wait([admitting])
        if admitting.exception():  # The caller has been told.
            return
        with admitting.result() as turn:
            if abort and not turn.trees.is_closed:
                reason = "the stream was cancelled, and had abort_on_cancel"
                await outlasting_trouble(
                    lambda: self.interrupt(caller, turn.session_id, turn.turn_id, reason)
                )

    async def _apply_once(
        self, caller: Caller, session_id: str, digest: bytes, rule: Rule[str]
    ) -> tuple[str, v1.Session]:
        """For a rule whose outcome is a turn's id, or empty."""
        if not caller.request_id:
            return await self.apply(caller, session_id, rule)

        async def first() -> tuple[str, v1.Session]:
            receipt = partial(Receipt, caller.request_id, digest, session_id)
            return await self.apply(caller, session_id, rule, receipt)

        async def repeat(receipt: Receipt) -> tuple[str, v1.Session]:
            require_same(receipt, receipt.digest == digest)
            async with self._engine.opened(caller.owner, session_id) as live:
                await self._endings.wait(live)
                return receipt.turn_id, self._views.of(live, session_id)

        return await once(self._store, caller, first, repeat)
