"""A history that a team brings from elsewhere."""

from collections.abc import Iterator, Sequence

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.base.errors import Refusal, quoted
from turnkeep_server.core.log.state import SessionState
from turnkeep_server.core.rules import consults
from turnkeep_server.core.rules.change import Change


def in_checked_order(messages: Sequence[v1.AgentMessage]) -> Iterator[v1.AgentMessage]:
    """Refuses what a provider would. Arguments and attachments are checked elsewhere."""
    unanswered: set[str] = set()
    for index, message in enumerate(messages):
        if problem := _problem(message, unanswered):
            raise bad_history(f"messages[{index}]", problem)
        unanswered.discard(message.tool_call_id)
        unanswered.update(call.id for call in message.tool_calls)
        yield message
    if unanswered:
        raise bad_history("messages", f"no tool message answers call {quoted(min(unanswered))}")


def bad_history(field: str, problem: str) -> Refusal:
    return Refusal(v1.ERROR_REASON_INVALID_HISTORY, problem, field=field)


def _problem(message: v1.AgentMessage, unanswered: set[str]) -> str:
    calls = message.tool_calls
    if message.role not in (v1.ROLE_USER, v1.ROLE_ASSISTANT, v1.ROLE_TOOL):
        return "needs a role: user, assistant or tool; a system prompt goes in the config"
    if message.text_blob_id or any(call.arguments_blob_id for call in calls):
        return "refers to a blob; give the whole text"
    if calls and message.role != v1.ROLE_ASSISTANT:
        return "has tool calls, which only an assistant message may"
    if message.role == v1.ROLE_TOOL:
        if message.tool_call_id not in unanswered:
            return f"answers {quoted(message.tool_call_id)}, which is not an open call before it"
        return ""
    if unanswered:
        return f"comes before call {quoted(min(unanswered))} has its tool message"
    if message.attachments and message.role == v1.ROLE_ASSISTANT:
        return "has attachments, which an assistant message may not"
    if not (message.text.strip() or message.attachments or calls):
        return "is empty"
    if len(calls) > limits.CALLS_PER_REPLY:
        return f"has more than {limits.CALLS_PER_REPLY} tool calls"
    if len({call.id for call in calls if call.id}) < len(calls):
        return "needs a different id for each tool call"
    if not all(0 < len(call.name) <= limits.TOOL_NAME_CHARACTERS for call in calls):
        return f"needs a name of 1 to {limits.TOOL_NAME_CHARACTERS} characters for each tool call"
    return ""


def import_messages(
    change: Change, session: SessionState, messages: Sequence[v1.AgentMessage]
) -> Iterator[None]:
    """Yields after each message, so that its caller can let other work in."""
    if messages and session.config.backend:
        raise consults.unsupported("cannot take over a conversation", "messages")
    minted: dict[str, str] = {}
    for given in messages:
        message = v1.AgentMessage(
            role=given.role,
            tool_call_id=minted[given.tool_call_id] if given.role == v1.ROLE_TOOL else "",
            attachments=change.store_attachments(session, given.attachments),
        )
        message.text, message.text_blob_id = change.store_text(session, given.text)
        message.reasoning, message.reasoning_blob_id = change.store_text(session, given.reasoning)
        room = limits.INLINE_ARGUMENTS_BYTES
        for index, theirs in enumerate(given.tool_calls):
            minted[theirs.id] = f"call_{session.id[-16:]}_{session.sequence + 1}_{index}"
            call = message.tool_calls.add(id=minted[theirs.id], name=theirs.name)
            call.arguments_json, call.arguments_blob_id = change.store_json(
                session, theirs.arguments_json or "{}", room
            )
            room -= len(call.arguments_json.encode())
        change.emit(session, "", v1.Event(message_imported=v1.MessageImported(message=message)))
        yield
