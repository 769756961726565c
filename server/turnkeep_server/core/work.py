"""The work that the log says is in flight, and what to record when it comes back or is lost.

An outcome for work that is no longer in flight is ignored, so reporting one twice is harmless.
"""

from dataclasses import dataclass

from turnkeep import v1
from turnkeep_server.core import calls, endings, limits
from turnkeep_server.core.change import Change
from turnkeep_server.core.replies import Reply
from turnkeep_server.core.state import SessionState, Turn
from turnkeep_server.stored.v1.record_pb2 import ProviderData


@dataclass(frozen=True, slots=True)
class ModelCall:
    session_id: str
    turn_id: str
    iteration: int


Work = ModelCall


def in_flight(root: SessionState) -> list[Work]:
    turn = root.active
    if turn is not None and turn.message_id:
        return [ModelCall(root.id, turn.id, turn.iteration)]
    return []


def next_deadline(root: SessionState) -> int | None:
    if root.active is None:
        return None
    return min(
        (each.deadline for each in root.active.calls.values() if each.deadline), default=None
    )


def _calling_turn(session: SessionState, message_id: str) -> Turn | None:
    turn = session.active
    return turn if turn is not None and turn.message_id == message_id else None


def model_replied(change: Change, session: SessionState, message_id: str, reply: Reply) -> None:
    if (turn := _calling_turn(session, message_id)) is None:
        return
    message = v1.AssistantMessage(
        message_id=message_id, model=reply.model, usage=reply.usage, stop_reason=reply.stop_reason
    )
    message.text, message.text_blob_id = change.store_text(session, reply.text)
    message.reasoning, message.reasoning_blob_id = change.store_text(session, reply.reasoning)
    room = limits.INLINE_ARGUMENTS_BYTES
    for index, requested in enumerate(reply.calls):
        call = message.tool_calls.add(
            id=f"call_{message_id.removeprefix('msg_')}_{index}",
            name=requested.name[: limits.TOOL_NAME_CHARACTERS],
        )
        call.arguments_json, call.arguments_blob_id = change.store_json(
            session, requested.arguments, room
        )
        room -= len(call.arguments_json.encode())
    provider = None
    if reply.native or reply.calls:
        call_ids = [requested.provider_id for requested in reply.calls]
        provider = ProviderData(native=reply.native, call_ids=call_ids)
    change.emit(session, turn.id, v1.Event(assistant_message=message), provider=provider)
    change.progressed = True
    for call, requested in zip(message.tool_calls, reply.calls, strict=True):
        if requested.problem:
            calls.abandon(change, session, turn, turn.calls[call.id], requested.problem)


def model_failed(
    change: Change, session: SessionState, message_id: str, error: v1.AgentError
) -> None:
    if turn := _calling_turn(session, message_id):
        endings.fail(change, session, turn, error)


def discard_draft(change: Change, session: SessionState, message_id: str, reason: str) -> None:
    if turn := _calling_turn(session, message_id):
        discarded = v1.DraftDiscarded(message_id=message_id, reason=reason)
        change.emit(session, turn.id, v1.Event(draft_discarded=discarded))


def recover(change: Change, crashes: int) -> None:
    """Picks up after a server that died or gave up its lease with work in flight."""
    session = change.root
    turn = session.active
    if turn is None or turn.ending is not None or not in_flight(session):
        return
    if crashes >= limits.FATAL_CRASHES:
        text = f"the server died {crashes} times in a row while it ran this turn; see its log"
        error = v1.AgentError(reason=v1.ERROR_REASON_RECOVERY_EXHAUSTED, message=text)
        endings.fail(change, session, turn, error)
    else:
        discard_draft(change, session, turn.message_id, "the server that was receiving it stopped")


def broke(change: Change, item: Work) -> None:
    """The work raised an error that nobody foresaw. Its turn must still end."""
    session = change.session(item.session_id)
    if session.active is not None and session.active.id == item.turn_id:
        text = "the turn failed on a fault in the server; its log has the details"
        error = v1.AgentError(reason=v1.ERROR_REASON_INTERNAL, message=text)
        endings.fail(change, session, session.active, error)
