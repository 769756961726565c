"""What people can read in a log: the conversation, and the notes that only its owner sees."""

from typing import NamedTuple

from turnkeep import v1
from turnkeep_server.stored.v1.record_pb2 import Record

FROM_A_CALLER = (v1.MESSAGE_ORIGIN_UNSPECIFIED, v1.MESSAGE_ORIGIN_CALLER)


class Said(NamedTuple):
    text: str
    blob_id: str = ""  # Holds the whole text, if `text` is only a preview.
    is_note: bool = False  # Its end user is not shown it.


def is_said_to_the_agent(message: v1.UserMessage) -> bool:
    """Anything else is somebody's note to the agent, or may repeat one."""
    is_callers = message.origin in FROM_A_CALLER
    return is_callers and not (message.HasField("start_time") or message.retry_of_turn_id)


def said_in(record: Record, kind: str | None) -> Said | None:
    event = record.event
    match kind:
        case "session_created":
            return Said(record.origin.title)
        case "session_updated":
            return Said(event.session_updated.title)
        case "user_message":
            sent = event.user_message
            return Said(sent.text, sent.text_blob_id, not is_said_to_the_agent(sent))
        case "assistant_message":
            return Said(event.assistant_message.text, event.assistant_message.text_blob_id)
        case "message_imported":
            message = event.message_imported.message
            if message.role in (v1.ROLE_USER, v1.ROLE_ASSISTANT):
                return Said(message.text, message.text_blob_id)
    return None
