"""Starts replays. Each is made idle, like a fork or an import, and then given its one turn."""

import asyncio
from dataclasses import dataclass

from turnkeep import v1
from turnkeep_server.core.rules import replays
from turnkeep_server.core.rules.configs import merging
from turnkeep_server.core.rules.copies import recordings
from turnkeep_server.engine.creating import NewTree
from turnkeep_server.engine.engine import Command, Engine
from turnkeep_server.engine.resident.memory import Claim
from turnkeep_server.engine.resident.pages import stored_records
from turnkeep_server.sessions.creation import Creation, import_into, memory_for
from turnkeep_server.sessions.forking import ForkSource, Survey
from turnkeep_server.sessions.ids import new_id
from turnkeep_server.sessions.intake import Target
from turnkeep_server.sessions.policy import ConfigPolicy
from turnkeep_server.sessions.request_ids import Caller, fingerprint
from turnkeep_server.store.store import Store
from turnkeep_server.stored.v1.record_pb2 import Origin, Replay
from turnkeep_server.telemetry.current import current_span


@dataclass(frozen=True)
class Replays:
    _store: Store
    _engine: Engine
    _creation: Creation
    _policy: ConfigPolicy

    async def start(self, caller: Caller, request: v1.ReplayTurnRequest) -> v1.ReplayTurnResponse:
        """A crash between the two steps leaves an idle replay, which a repeat starts."""

        async def build(tree: NewTree, claim: Claim) -> None:
            fill = self._from_saved if request.HasField("saved") else self._from_log
            await fill(caller.owner, request, tree, claim)

        digest = await asyncio.to_thread(
            lambda: fingerprint("replay", request.SerializeToString(deterministic=True))
        )
        session_id = (await self._creation.make(caller, Target(), digest, build)).session_id
        trace = current_span.get()
        async with self._engine.opened(caller.owner, session_id) as live:
            turn_id = await self._engine.run(live, Command(lambda it: replays.start(it, trace)))
        return v1.ReplayTurnResponse(session_id=session_id, turn_id=turn_id)

    async def _from_log(
        self, owner: str, request: v1.ReplayTurnRequest, tree: NewTree, claim: Claim
    ) -> None:
        async with self._engine.opened(owner, request.session_id) as live:
            folded = live.folded(request.session_id)
            replays.check_not_replay(folded.state, "cannot be replayed")
            span = recordings.span_of(folded.ledger, request.turn_id)
            recorder, survey = recordings.Recorder(tree.change, request.turn_id), Survey()
            async for record, size in stored_records(self._store, request.session_id, span.last):
                recorder.read(record)
                if not recorder.started_at:
                    survey.read(record, size)
            _name_turn(recorder.replay, request)
            config = merging.merged(recorder.requested.config, request.config)
            await self._check(owner, tree, config)
            source = ForkSource(self._store, live, request.session_id, recorder.started_at - 1)
            largest = await source.measure(survey, recorder.copied_blob_ids)
            await claim.take(memory_for(largest))
            await source.copy_into(tree, config, recorder)

    async def _from_saved(
        self, owner: str, request: v1.ReplayTurnRequest, tree: NewTree, claim: Claim
    ) -> None:
        await self._check(owner, tree, request.config)
        origin = Origin(owner=owner, labels={replays.LABEL: "true"}, config=request.config)
        saved = request.saved
        messages, verdicts = await self._creation.screened(tree, claim, origin, saved.messages)
        origin.replay.CopyFrom(recordings.of_saved(tree.change, saved, messages[-1]))
        _name_turn(origin.replay, request)
        await import_into(tree, origin, messages[:-1], verdicts)

    async def _check(self, owner: str, tree: NewTree, config: v1.AgentConfig) -> None:
        tree.use(agents := await self._policy.agents.reached(owner, config))
        self._policy.check_allowed(owner, config, agents)
        replays.check_config(agents.resolve(config))
        await self._policy.check_runnable(config, agents)
        await self._policy.check_affordable(owner, config, agents)


def _name_turn(replay: Replay, request: v1.ReplayTurnRequest) -> None:
    replay.turn_id, replay.message.priority = new_id("turn"), request.priority
