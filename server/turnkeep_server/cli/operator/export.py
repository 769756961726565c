"""`turnkeep export`: a session, its subagents and all their blobs, as JSON lines."""

import base64
from collections.abc import Iterator

from google.protobuf.message import Message

from turnkeep import v1
from turnkeep_server.cli.operator.reading import Log, Sessions
from turnkeep_server.cli.output.text import fields_of, json_line


def exported(sessions: Sessions, session: v1.Session) -> Iterator[str]:
    """It ends where `session` says that the log does, however the turn goes on meanwhile."""
    session_id = session.session_id
    yield json_line({"session": fields_of(session)})
    blobs: dict[str, None] = {}
    children: dict[str, None] = {}
    for event in Log(sessions, session_id, with_configs=True).through(session.last_sequence):
        yield json_line({"event": fields_of(event)})
        blobs |= dict.fromkeys(_blob_ids(event))
        if child_id := event.tool_started.call.child_session_id:
            children[child_id] = None
    for blob_id in blobs:
        data = base64.b64encode(sessions.client.read_blob(session_id, blob_id)).decode()
        yield json_line({"blob": {"session_id": session_id, "blob_id": blob_id, "data": data}})
    for child_id in children:
        if child := sessions.subagent(session_id, child_id):
            yield from exported(sessions, child)


def _blob_ids(message: Message) -> Iterator[str]:
    for field, value in message.ListFields():
        if field.name.endswith("blob_id"):
            yield value
        elif field.message_type is not None:
            for inner in value if field.is_repeated else [value]:
                if isinstance(inner, Message):  # Iterating over a map gives its keys.
                    yield from _blob_ids(inner)
