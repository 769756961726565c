"""Records what an agent CLI reports, and slows the CLI down if the store is behind."""

from dataclasses import dataclass
from functools import partial

from turnkeep import v1
from turnkeep_server.backends.backend import BackendEvent, Decision
from turnkeep_server.config.providers import Price
from turnkeep_server.core.rules import consults
from turnkeep_server.engine.job import Job
from turnkeep_server.engine.resident.draft import REASONING, TEXT
from turnkeep_server.models.prices import cost_of
from turnkeep_server.runners.cli.batches import Batches
from turnkeep_server.runners.cli.leave import Leave
from turnkeep_server.stored.v1.record_pb2 import Control


@dataclass(frozen=True)
class ConsultLog:
    """The `Receiver` of one process."""

    _job: Job
    _batches: Batches
    _leave: Leave
    _price: Price | None

    async def text(self, delta: str) -> None:
        self._add_to_draft(TEXT, delta)

    async def reasoning(self, delta: str) -> None:
        self._add_to_draft(REASONING, delta)

    async def message_end(self) -> None:
        if not self._batches.is_parking:  # Or a message that was cut short would pass for whole.
            self._batches.add(consults.end_message)
            await self._batches.flush()

    async def event(self, event: BackendEvent) -> None:
        given = v1.BackendEvent(
            channel=v1.BackendChannel.Value(f"BACKEND_CHANNEL_{event.channel.upper()}"),
            item_id=event.item_id,
            text=event.text,
            raw_json=event.raw_json,
        )
        self._batches.add(
            partial(consults.report, given=given), len(event.text) + len(event.raw_json)
        )
        await self._batches.has_room()

    async def session(self, session_id: str) -> None:
        self._batches.add(partial(consults.note, control=Control(backend_session_id=session_id)))

    async def usage(self, usage: v1.Usage) -> None:
        if self._price is not None:
            usage.cost_micros = cost_of(usage, self._price)
        self._batches.add(partial(consults.note, control=Control(usage=usage)))

    async def approve(self, name: str, arguments_json: str, action: v1.Action | None) -> Decision:
        call = v1.ToolCall(name=name, arguments_json=arguments_json, action=action)
        return await self._leave.answer(call, is_automatic=False)

    async def auto_approve(
        self, name: str, arguments_json: str, action: v1.Action | None
    ) -> Decision:
        call = v1.ToolCall(name=name, arguments_json=arguments_json, action=action)
        return await self._leave.answer(call, is_automatic=True)

    def _add_to_draft(self, channel: v1.DeltaChannel.ValueType, delta: str) -> None:
        draft = self._job.live.drafts.get(self._batches.session_id)
        if draft is not None and self._batches.turn is not None and self._job.is_current:
            draft.add_token(channel, delta)
