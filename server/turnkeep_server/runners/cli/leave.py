"""Answers an agent CLI's requests for leave, so that no approval is used twice.

Each answer is in the log before the CLI has it. A later process of the same turn therefore knows
which calls may have run, and which were decided while no CLI was there to hear it.
"""

import asyncio
import hashlib
import itertools
from collections.abc import Awaitable, Callable
from functools import partial

from turnkeep import v1
from turnkeep_server.backends.backend import Decision
from turnkeep_server.core.log.state import Turn
from turnkeep_server.core.rules import consults
from turnkeep_server.engine.blobs import whole_blob
from turnkeep_server.engine.job import Job
from turnkeep_server.runners.cli.batches import Batches
from turnkeep_server.stored.v1.record_pb2 import CliCall, Control

_SUMMARY_CHARACTERS = 2000
_REPEAT = Decision(False, "this call had started before the restart, so check what it did first")


class Leave:
    """For one process. `checkpoint` stores the session's folder, before the turn waits."""

    def __init__(
        self, job: Job, batches: Batches, turn: Turn, checkpoint: Callable[[], Awaitable[None]]
    ) -> None:
        self._job = job
        self._batches = batches
        self._checkpoint = checkpoint
        self._ids = (f"call_{turn.id[-16:]}_{turn.batch}_{n}" for n in itertools.count(1))
        self._decided = [each for each in turn.cli.unanswered.values() if each.id in turn.decisions]
        self._cut_off = {each.digest for each in turn.cli.allowed}
        self._in_order = asyncio.Lock()

    async def answer(self, call: v1.ToolCall, *, is_automatic: bool) -> Decision:
        asked = _described(call)
        if earlier := next((each for each in self._decided if each.digest == asked.digest), None):
            self._decided.remove(earlier)
            asked.id = earlier.id
        elif asked.digest in self._cut_off:
            self._cut_off.remove(asked.digest)  # To ask yet again is no accident.
            return _REPEAT
        elif not is_automatic:
            call.id = asked.id = next(self._ids)
            await self._ask(call, asked)
        decision = await self._decision(asked.id) if asked.id else Decision(True)
        if self._batches.is_parking:
            await asyncio.Future()  # The answer is kept for the next process.
        answered = CliCall(id=asked.id, digest=asked.digest, summary=asked.summary)
        answered.allowed = decision.allow
        self._batches.add(partial(consults.note, control=Control(cli_answered=answered)))
        await self._batches.flush()
        await self._job.wait_for_lease()
        return decision

    async def _ask(self, call: v1.ToolCall, asked: CliCall) -> None:
        async with self._in_order:
            await self._batches.flush()
            if (turn := self._batches.turn) is not None and not turn.calls:
                await self._checkpoint()
            self._batches.add(partial(consults.ask, given=call, asked=asked))

    async def _decision(self, call_id: str) -> Decision:
        try:
            while (turn := self._batches.turn) is not None and call_id not in turn.decisions:
                await self._job.live.changed()
        except asyncio.CancelledError:
            if not self._batches.is_parking:
                self._batches.add(partial(consults.withdraw, call_id=call_id))
            raise
        if turn is None:
            return Decision(False, "the turn has ended")
        decided = turn.decisions[call_id]
        edit = decided.call.arguments_json if decided.edited else ""
        if decided.edited and (blob_id := decided.call.arguments_blob_id):
            edit = (await whole_blob(self._job, self._batches.session_id, blob_id)).decode()
        return Decision(decided.allow, decided.reason, edit)


def _described(call: v1.ToolCall) -> CliCall:
    """An action leaves out what a model words anew each time, such as a command's description."""
    whole = f"{call.name} {call.arguments_json}"
    same = call.action.SerializeToString(deterministic=True) or whole.encode()
    summary = call.action.command or whole
    if len(summary) > _SUMMARY_CHARACTERS:
        summary = summary[:_SUMMARY_CHARACTERS] + "…"
    return CliCall(digest=hashlib.sha256(same).digest()[:16], summary=summary)
