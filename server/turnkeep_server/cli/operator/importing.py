"""Reads what `turnkeep export` wrote, and `turnkeep import`, which makes a session out of it."""

import base64
import json
import sys
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from google.protobuf.json_format import ParseDict, ParseError

from turnkeep import v1
from turnkeep_server.base.errors import SetupError, quoted
from turnkeep_server.cli.operator.conversation import (
    Conversation,
    config_to_request,
    whole_messages,
)
from turnkeep_server.cli.operator.reading import Sessions
from turnkeep_server.cli.output.text import Page, brief, print_json

# The new session compacts and recalls for itself, so it is given every message and no memory.
_LEFT_OUT = ("compacted", "memories_recalled")
_NO_OVERRIDES = (
    "this export does not say what its requests laid over their agent, so the agent is used alone; "
    "to keep that, export the session again"
)


@dataclass
class Exported:
    path: Path
    session: v1.Session
    events: list[v1.Event] = field(default_factory=list)
    blobs: dict[str, bytes] = field(default_factory=dict)

    def read_blob(self, blob_id: str) -> bytes:
        if blob_id not in self.blobs:
            raise SetupError(f"{self.path}: the export is cut short: it lacks the blob {blob_id}")
        return self.blobs[blob_id]


def read_export(path: Path) -> Iterator[Exported]:
    """The root sessions of one export, or of several that were joined."""
    for each in _sessions_in(path):
        last = each.session.last_sequence
        if len(each.events) != last or any(e.sequence != n for n, e in enumerate(each.events, 1)):
            problem = f"{each.session.session_id} needs its {last:,} events, in order"
            raise SetupError(f"{path}: the export is cut short or was edited: {problem}")
        if not each.session.parent_session_id:
            if each.session.config.agent_id and not each.events[0].HasField("requested_config"):
                Page(sys.stderr).line(f"{path}: {_NO_OVERRIDES}")
            yield each


def _sessions_in(path: Path) -> Iterator[Exported]:
    current = None
    for number, line in _lines(path):
        try:
            match json.loads(line):
                case {"session": dict(fields)}:
                    if current:
                        yield current
                    current = Exported(path, _parsed(fields, v1.Session()))
                case {"event": dict(fields)} if current:
                    current.events.append(_parsed(fields, v1.Event()))
                case {"blob": {"blob_id": str(blob_id), "data": str(data)}} if current:
                    current.blobs[blob_id] = base64.b64decode(data, validate=True)
                case _:
                    raise ValueError("expected a session, and then its events and blobs")
        except (ValueError, RecursionError, ParseError) as error:
            problem = f"line {number:,} is not a line of an export: {brief(str(error))}"
            raise SetupError(f"{path}: {problem}") from None
    if current is None:
        raise SetupError(f"{path}: the file is empty")
    yield current


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield from ((number, line) for number, line in enumerate(file, 1) if line.strip())
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SetupError(f"{path}: not UTF-8 text; write it with `export --output`") from None


def _parsed(fields: dict[str, Any], message: Any) -> Any:
    return ParseDict(fields, message, ignore_unknown_fields=True)  # A newer server's are unknown.


def import_session(sessions: Sessions, flags: Namespace) -> None:
    found = list(read_export(flags.file))
    if len(found) != 1:
        raise SetupError(f"{flags.file}: it must hold one root session, and holds {len(found):,}")
    source = found[0].session
    if source.config.backend:
        raise SetupError(f"{flags.file}: an agent CLI's conversation cannot be taken over")
    key = source.session_key if flags.key is None else flags.key
    if key and sessions.with_key(key):
        raise SetupError(f"a session has the key {quoted(key)} already; give another with --key")
    conversation = _conversation(found[0])
    config = config_to_request(source.config, conversation.requested.config)
    request = v1.CreateSessionRequest(
        session_key=key,
        config=v1.AgentConfig(agent_id=flags.agent) if flags.agent else config,
        labels=source.labels,
        user_id=source.user_id,
        messages=whole_messages(conversation.so_far(), found[0].read_blob),
    )
    session = sessions.call(sessions.stub.CreateSession, request).session
    if source.title:
        update = v1.UpdateSessionRequest(session_id=session.session_id, title=source.title)
        session = sessions.call(sessions.stub.UpdateSession, update).session
    if flags.json:
        print_json([session])
    else:
        Page(sys.stdout).line(f"{session.session_id}: imported {len(request.messages):,} messages")


def _conversation(exported: Exported) -> Conversation:
    conversation = Conversation()
    for event in exported.events:
        if event.WhichOneof("kind") not in _LEFT_OUT:
            conversation.read(event)
    conversation.close_calls()
    return conversation
