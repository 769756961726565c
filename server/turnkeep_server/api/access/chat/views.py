"""What an end user is shown: the conversation, and the names of running tools."""

from collections.abc import Callable
from typing import Any

from google.protobuf.message import Message

from turnkeep import v1
from turnkeep_server.api.access.chat.errors import error_for_user
from turnkeep_server.api.access.chat.keys import key_prefix
from turnkeep_server.core.log.said import is_said_to_the_agent

View = Callable[[Any], Any]  # Gives a copy with only what may be shown, or None for nothing.


def showing(whole: str = "", **parts: View) -> View:
    """Shows the fields named in `whole` as they are, and each of `parts` through its own view."""
    names = frozenset(whole.split())

    def view(message: Message) -> Message:
        shown = {}
        for field, value in message.ListFields():
            if field.name in names:
                shown[field.name] = value
            elif (part := parts.get(field.name)) and field.is_repeated:
                shown[field.name] = [each for each in map(part, value) if each is not None]
            elif part:
                shown[field.name] = part(value)
        return type(message)(**shown)

    return view


def when(holds: Callable[[Any], object], view: View, otherwise: View = lambda _: None) -> View:
    return lambda message: view(message) if holds(message) else otherwise(message)


_ATTACHMENT = showing("media_type name blob_id")
_CITATION = showing("url title quote start_offset end_offset")
_NAMED_CALL = showing("id name background")
_OWN_CALL = showing(
    "id name background for_user question arguments_json arguments_blob_id expire_time"
)
_PENDING_CALL = when(lambda call: call.for_user, _OWN_CALL)
_OF_A_CALL = showing(call=_NAMED_CALL)
_OUTCOME = showing("tool_call_id name outcome")
_MESSAGE = showing("role text text_blob_id", attachments=_ATTACHMENT, tool_calls=_NAMED_CALL)
_CONFIG = showing("agent_id")

_RESULT = showing(
    "session_id turn_id state done stop_reason last_sequence blocked_by_turn_id truncated "
    "output output_blob_id output_json output_json_blob_id",
    # A user message here does not say whom it is from. Its event does.
    messages=when(lambda message: message.role == v1.ROLE_ASSISTANT, _MESSAGE),
    tool_calls=_NAMED_CALL,
    tool_results=_OUTCOME,
    pending_tool_calls=_PENDING_CALL,
    pending_approvals=_NAMED_CALL,
    citations=_CITATION,
    error=error_for_user,
)

_ANY_EVENT = showing(
    "session_id turn_id sequence time",
    session_created=showing(config=_CONFIG),
    config_changed=showing(config=_CONFIG),
    session_updated=showing("title"),
    message_imported=showing(
        message=when(
            lambda m: m.role in (v1.ROLE_USER, v1.ROLE_ASSISTANT), _MESSAGE, showing("role")
        )
    ),
    user_message=when(
        is_said_to_the_agent,
        showing("text text_blob_id on_busy origin from_user tool_call_id", attachments=_ATTACHMENT),
        showing("origin start_time retry_of_turn_id"),
    ),
    turn_queued=showing(),
    turn_started=showing(),
    iteration_started=showing("iteration"),
    iteration_finished=showing("iteration will_continue"),
    delta=when(
        lambda delta: delta.channel == v1.DELTA_CHANNEL_TEXT,
        showing("message_id channel offset text"),
    ),
    draft_discarded=showing("message_id"),
    assistant_message=showing(
        "message_id text text_blob_id stop_reason partial",
        tool_calls=_NAMED_CALL,
        citations=_CITATION,
    ),
    approval_requested=_OF_A_CALL,
    approval_decided=showing("allow", call=_NAMED_CALL),
    tool_requested=when(lambda asked: asked.call.for_user, showing(call=_OWN_CALL)),
    tool_queued=_OF_A_CALL,
    tool_started=_OF_A_CALL,
    tool_backgrounded=_OF_A_CALL,
    tool_finished=showing(result=_OUTCOME),
    state_changed=showing("state pause_requested"),
    turn_finished=showing(result=_RESULT),
    heartbeat=showing(),
)


def event_for_user(event: v1.Event) -> v1.Event | None:
    """A stored event that is hidden keeps its place, with no kind, so that cursors have no gaps."""
    shown: v1.Event = _ANY_EVENT(event)
    return shown if shown.sequence or shown.WhichOneof("kind") else None


_SESSION_BUT_KEY = showing(
    "session_id user_id title state state_time turn_id last_sequence pause_requested queued_turns "
    "background_calls create_time update_time expire_time",
    pending_tool_calls=_PENDING_CALL,
    pending_approvals=_NAMED_CALL,
    delayed_turns=showing("turn_id start_time origin"),
    config=_CONFIG,
    error=error_for_user,
)


def _session(session: v1.Session) -> v1.Session:
    shown: v1.Session = _SESSION_BUT_KEY(session)
    if session.session_key.startswith(prefix := key_prefix(session.user_id)):
        shown.session_key = session.session_key.removeprefix(prefix)
    return shown


_OF_A_SESSION = showing(session=_session)
_OF_A_STREAM = when(
    # A stored event moves the cursor, even if it is hidden.
    lambda response: any(
        event.sequence or event_for_user(event) for event in response.events or [response.event]
    ),
    showing("cursor", event=event_for_user, events=event_for_user),
)

RESPONSES: dict[type[Message], View] = {
    v1.RunResponse: showing(result=_RESULT),
    v1.RunStreamResponse: _OF_A_STREAM,
    v1.StartResponse: showing("session_id turn_id"),
    v1.SendMessageResponse: showing("session_id turn_id"),
    v1.CreateSessionResponse: _OF_A_SESSION,
    v1.UpdateSessionResponse: _OF_A_SESSION,
    v1.SubmitToolResultResponse: _OF_A_SESSION,
    v1.InterruptResponse: showing("interrupted"),
    v1.ReleaseSessionResponse: showing("released"),
    v1.StatusResponse: _OF_A_SESSION,
    v1.WaitResponse: showing(result=_RESULT),
    v1.WatchResponse: _OF_A_STREAM,
    v1.ListEventsResponse: showing("has_more", events=event_for_user),
    v1.ReadBlobResponse: showing("data"),
    v1.ListSessionsResponse: showing("next_page_token incomplete", sessions=_session),
    v1.ListAgentsResponse: showing(agents=showing("agent_id description")),
}
