"""Starts a schedule's request, by the same checks and admission as a caller's `Start`."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from turnkeep import v1
from turnkeep_server.base.errors import Refusal
from turnkeep_server.core.rules.admission import Incoming
from turnkeep_server.engine.engine import Engine
from turnkeep_server.engine.job import STORE_TROUBLE
from turnkeep_server.sessions.intake import Intake, Target
from turnkeep_server.sessions.policy import ConfigPolicy
from turnkeep_server.sessions.request_ids import Caller, fingerprint, once, require_same
from turnkeep_server.store.rows import Receipt
from turnkeep_server.store.store import Store

LABEL = "schedule"
# These say nothing of the request, only that this server cannot deal with it just now.
PASSING = STORE_TROUBLE | {v1.ERROR_REASON_SERVER_DRAINING, v1.ERROR_REASON_SESSION_TOO_NEW}

# Checks the fields of an owner's request.
CheckTask = Callable[[str, v1.StartRequest], Awaitable[tuple[Target, Incoming]]]


class Started(NamedTuple):
    session_id: str
    turn_id: str
    is_new: bool  # An earlier try did not start it.


@dataclass(frozen=True)
class Starter:
    _store: Store
    _engine: Engine
    _intake: Intake
    _policy: ConfigPolicy
    _check_task: CheckTask

    async def check(self, owner: str, schedule: v1.Schedule) -> None:
        """Refuses now what would be refused at every time. Guards may rewrite its request."""
        target, message = await self._task(owner, schedule)
        if target.session_id:
            async with self._engine.opened(owner, target.session_id):
                pass
        config = v1.AgentConfig() if message.config is None else message.config
        agents = await self._policy.agents.reached(owner, config)
        self._policy.check_allowed(owner, config, agents)
        is_partial = message.config is None or message.merge_config
        if not (is_partial and (target.session_id or target.session_key)):
            await self._policy.check_runnable(config, agents)
        passed, request = await self._intake.screened(owner, target, message), schedule.request
        if (passed.text, list(passed.attachments)) != (message.text, list(message.attachments)):
            request.task = passed.text
            del request.attachments[:]
            request.attachments.extend(passed.attachments)

    async def start(
        self, caller: Caller, schedule_id: str, read: Callable[[], Awaitable[v1.Schedule]]
    ) -> Started:
        """A repeat gives the first turn, even if the schedule has been edited or deleted since."""
        digest = fingerprint("schedule", schedule_id)

        async def first() -> Started:
            target, message = await self._task(caller.owner, await read())
            with await self._intake.admit_new(caller, target, message, digest) as turn:
                return Started(turn.session_id, turn.turn_id, is_new=True)

        async def repeat(receipt: Receipt) -> Started:
            require_same(receipt, receipt.digest == digest)
            return Started(receipt.session_id, receipt.turn_id, is_new=False)

        return await once(self._store, caller, first, repeat)

    async def is_running(self, schedule: v1.Schedule) -> bool:
        """Whether its last turn has yet to end."""
        if not (session_id := schedule.last_session_id):
            return False
        try:
            async with self._engine.opened(schedule.owner, session_id) as live:
                span = live.folded(session_id).ledger.turns.get(schedule.last_turn_id)
                return span is not None and not span.last
        except Refusal as refusal:
            if refusal.reason in PASSING:
                raise
            return False  # It was released, or its log is damaged.

    async def _task(self, owner: str, schedule: v1.Schedule) -> tuple[Target, Incoming]:
        request = v1.StartRequest()
        request.CopyFrom(schedule.request)
        request.labels[LABEL] = schedule.schedule_id
        target, message = await self._check_task(owner, request)
        return target, replace(message, origin=v1.MESSAGE_ORIGIN_SCHEDULE)
