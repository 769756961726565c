"""Commands for a session that exists. Each returns once its effect is stored."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from turnkeep import v1
from turnkeep_server.base.errors import Refusal
from turnkeep_server.core.log.state import SessionState, is_consulting
from turnkeep_server.core.log.tree import root_of
from turnkeep_server.core.rules import control
from turnkeep_server.core.rules.change import Change
from turnkeep_server.engine.engine import Engine
from turnkeep_server.engine.live import LiveTree
from turnkeep_server.engine.trees import Unreadable
from turnkeep_server.sessions.queries import Reading
from turnkeep_server.sessions.request_ids import Caller, fingerprint, once, require_same
from turnkeep_server.store.rows import Receipt

T = TypeVar("T")
Command = Callable[[Change, SessionState], T]

# How long the server that runs a turn gets to end it, with its partial text, when another asks.
PATIENCE_SECONDS = 2.0
CONSULT_PATIENCE_SECONDS = 60.0  # It has a CLI to stop and a patch to make.


class Controlling:
    def __init__(self, engine: Engine, reading: Reading) -> None:
        self._engine = engine
        self._reading = reading

    async def apply(
        self,
        caller: Caller,
        session_id: str,
        command: Command[T],
        receipt: Callable[[T], Receipt] | None = None,
    ) -> tuple[T, v1.Session]:
        """Runs one of the core's commands. Gives its outcome, and the session afterwards."""
        async with self._reading.opened(caller.owner, session_id, current=False) as live:
            outcome = await self._engine.command(
                live, lambda change: command(change, change.commanded(session_id)), receipt=receipt
            )
            await self._endings_stored(live)
            return outcome, self._reading.view(live, session_id)

    async def resume(self, caller: Caller, session_id: str) -> v1.Session:
        def command(change: Change, session: SessionState) -> str:
            control.resume(change, session)
            return ""

        digest = fingerprint("resume", session_id)
        return (await self._apply_once(caller, session_id, digest, command))[1]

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
            with self._engine.trees.pinned(root_of(session_id)) as live:
                try:
                    await self.apply(caller, session_id, control.stop)
                except Refusal as refusal:
                    # Neither a full disk nor a damaged log may stand in the way of a release.
                    is_damaged = isinstance(refusal, Unreadable) and session_id == live.root_id
                    if not is_damaged and refusal.reason != v1.ERROR_REASON_STORE_FULL:
                        raise
                return await self._engine.delete(live, caller.owner)

        try:
            return await self._engine.background.shielded(stop_and_delete())
        except Refusal as refusal:
            if refusal.reason != v1.ERROR_REASON_SESSION_NOT_FOUND:
                raise
            return False

    def follow_up(self, live: LiveTree) -> asyncio.Task[None] | None:
        """If the server that runs the turn was asked to end it, sees to it that the turn ends."""
        turn = live.tree.root.active
        if turn is None or turn.ending is None:
            return None
        self._engine.trees.pin(live.root_id)
        task = self._engine.background.spawn(self._insist(live, turn.id))
        task.add_done_callback(lambda _: self._engine.trees.unpin(live))
        return task

    async def _endings_stored(self, live: LiveTree) -> None:
        if task := self.follow_up(live):
            await asyncio.wait([task])
            task.result()

    async def _insist(self, live: LiveTree, turn_id: str) -> None:
        def still_open(change: Change) -> None:
            if change.root.open_turn(turn_id) is None:
                raise Refusal(v1.ERROR_REASON_NO_ACTIVE_TURN, "it ended just in time")

        patience: float | None = PATIENCE_SECONDS
        if is_consulting(live.tree.root, live.tree.session):
            patience = None if live.lease else CONSULT_PATIENCE_SECONDS
        try:
            async with asyncio.timeout(patience):
                await self._reading.until(live, lambda: live.tree.root.open_turn(turn_id) is None)
        except TimeoutError:
            try:
                await self._engine.command(live, still_open, revoke_lease=True)
            except Refusal as refusal:
                if refusal.reason != v1.ERROR_REASON_NO_ACTIVE_TURN:
                    raise

    async def _apply_once(
        self, caller: Caller, session_id: str, digest: bytes, command: Command[str]
    ) -> tuple[str, v1.Session]:
        """For a command whose outcome is a turn's id, or empty."""
        if not caller.request_id:
            return await self.apply(caller, session_id, command)

        async def first() -> tuple[str, v1.Session]:
            receipt = partial(Receipt, caller.request_id, digest, session_id)
            return await self.apply(caller, session_id, command, receipt)

        async def repeat(receipt: Receipt) -> tuple[str, v1.Session]:
            require_same(receipt, receipt.digest == digest)
            async with self._reading.opened(caller.owner, session_id) as live:
                await self._endings_stored(live)
                return receipt.turn_id, self._reading.view(live, session_id)

        return await once(self._engine.store, caller, first, repeat)
