"""Turns that an agent CLI does: what it cannot do, and how what it reports is recorded."""

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.base.errors import Refusal, invalid
from turnkeep_server.core.log.state import SessionState, Turn
from turnkeep_server.core.rules import calls, endings, parking, spend
from turnkeep_server.core.rules.change import Change
from turnkeep_server.stored.v1.record_pb2 import CliCall, Control, Wait

CLI_CAPACITY, WORKSPACE, RESTART = "cli_capacity", "workspace", "restart"
# While one of these is a consult's stored `wait_reason`, no CLI runs for it.
NOT_RUNNING = (CLI_CAPACITY, WORKSPACE, RESTART)
_NEVER_BEGAN = (v1.ERROR_REASON_BACKEND_UNAVAILABLE, v1.ERROR_REASON_BACKEND_AUTHENTICATION)


def unsupported(what: str, field: str = "") -> Refusal:
    return Refusal(v1.ERROR_REASON_BACKEND_UNSUPPORTED, f"an agent CLI {what}", field=field)


def check_fixed(before: v1.AgentConfig, after: v1.AgentConfig, *, has_folder: bool = False) -> None:
    if (before.backend, before.workspace) == (after.backend, after.workspace):
        return
    if before.backend or after.backend:
        text = "a session's backend and workspace are fixed by its first turn; start a new session"
        raise Refusal(v1.ERROR_REASON_BACKEND_UNSUPPORTED, text, field="config")
    if has_folder:
        text = "it cannot change once the session has a folder; start a new session"
        raise invalid("config.workspace", text)


def report(change: Change, session: SessionState, turn: Turn, given: v1.BackendEvent) -> None:
    event = v1.BackendEvent(channel=given.channel, item_id=given.item_id[: limits.IDENTIFIER_BYTES])
    event.text, event.text_blob_id = change.store_text(session, given.text)
    event.raw_json, event.raw_blob_id = change.store_json(
        session, given.raw_json, limits.INLINE_FIELD_BYTES
    )
    change.emit(session, turn.id, v1.Event(backend_event=event))


def note(change: Change, session: SessionState, turn: Turn, control: Control) -> None:
    change.announce(session, control=control)
    spend.count(change, turn, control.usage.cost_micros)


def start(change: Change, session: SessionState, _turn: Turn) -> None:
    change.announce(session, control=Control(cli_starts=True), wait_reason="")


def end_message(change: Change, session: SessionState, turn: Turn) -> None:
    draft = change.circumstances.draft(session.id, turn.message_id)
    if draft is not None and any(draft):
        endings.keep_draft(change, session, turn, draft, v1.STOP_REASON_END_TURN, partial=False)


def ask(
    change: Change, session: SessionState, turn: Turn, given: v1.ToolCall, asked: CliCall
) -> None:
    call = v1.ToolCall(id=given.id, name=given.name[: limits.TOOL_NAME_CHARACTERS])
    room = limits.INLINE_ARGUMENTS_BYTES - sum(each.call.ByteSize() for each in turn.calls.values())
    call.arguments_json, call.arguments_blob_id = change.store_json(
        session, given.arguments_json, room
    )
    action = given.action if given.HasField("action") else None
    calls.request_approval(change, session, turn, call, action)
    change.announce(session, control=Control(cli_asked=asked))


def withdraw(change: Change, session: SessionState, turn: Turn, call_id: str) -> None:
    if call_id in turn.calls:
        calls.abandon(change, session, turn, turn.calls[call_id], "the CLI withdrew its request")


def lost() -> v1.AgentError:
    text = (
        "the server that ran the CLI stopped, and no transcript says how far it had got; "
        "the question was not put again"
    )
    return v1.AgentError(reason=v1.ERROR_REASON_BACKEND_LOST, message=text, retryable=True)


def park(change: Change, session: SessionState, turn: Turn) -> None:
    """Its CLI has stopped. Another starts once every approval is decided and a server has room."""
    if turn.ending is not None:
        conclude(change, session, turn, v1.AgentResult())
        return
    spend.settle_unreported(change, session, turn)
    if any(change.circumstances.draft(session.id, turn.message_id) or ()):
        reason = "the CLI was stopped, and will go on from its transcript"
        discarded = v1.DraftDiscarded(message_id=turn.message_id, reason=reason)
        change.emit(session, turn.id, v1.Event(draft_discarded=discarded))
    parking.park(change, session, turn, "" if turn.calls else RESTART, Wait())


def conclude(change: Change, session: SessionState, turn: Turn, outcome: v1.AgentResult) -> None:
    """A request to end the turn outweighs `outcome`."""
    result = v1.AgentResult()
    result.CopyFrom(endings.outcome_of(turn.ending) if turn.ending else outcome)
    if outcome.error.reason in _NEVER_BEGAN:
        spend.settle(change, session, turn, 0)
    endings.finish(change, session, turn, result)
