"""Sees to it that a turn ends, once the server or the CLI that runs it has been asked to end it."""

import asyncio
from dataclasses import dataclass

from turnkeep import v1
from turnkeep_server.base.errors import Refusal
from turnkeep_server.core.log.state import is_changing_files
from turnkeep_server.core.rules.change import Change
from turnkeep_server.engine.background import Background
from turnkeep_server.engine.engine import Command, Engine
from turnkeep_server.engine.resident.live import LiveTree
from turnkeep_server.engine.resident.trees import Trees

# How long the server that runs a turn gets to end it, with its partial text, when another asks.
PATIENCE_SECONDS = 2.0
CONSULT_PATIENCE_SECONDS = 60.0  # It has a CLI or a command to stop, and a patch to make.


@dataclass(frozen=True)
class PendingEndings:
    _trees: Trees
    _engine: Engine
    _background: Background

    def follow(self, live: LiveTree) -> asyncio.Task[None] | None:
        """The task that follows the tree's pending ending, if it has one."""
        turn = live.tree.root.active
        if turn is None or turn.ending is None:
            return None
        self._trees.pin(live.root_id)
        task = self._background.spawn(self._insist(live, turn.id))
        task.add_done_callback(lambda _: self._trees.unpin(live))
        return task

    async def wait(self, live: LiveTree) -> None:
        if task := self.follow(live):
            await asyncio.wait([task])
            task.result()

    async def _insist(self, live: LiveTree, turn_id: str) -> None:
        def still_open(change: Change) -> None:
            if change.root.open_turn(turn_id) is None:
                raise Refusal(v1.ERROR_REASON_NO_ACTIVE_TURN, "it ended just in time")

        patience: float | None = PATIENCE_SECONDS
        if is_changing_files(live.tree.root, live.tree.session):
            patience = None if live.lease else CONSULT_PATIENCE_SECONDS
        try:
            async with asyncio.timeout(patience):
                await self._trees.until(live, lambda: live.tree.root.open_turn(turn_id) is None)
        except TimeoutError:
            try:
                await self._engine.run(live, Command(still_open, may_revoke=True))
            except Refusal as refusal:
                if refusal.reason != v1.ERROR_REASON_NO_ACTIVE_TURN:
                    raise
