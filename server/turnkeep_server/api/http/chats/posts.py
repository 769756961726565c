"""What a page's request may bring that is new."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from turnkeep import v1

NULL = msgspec.Raw(b"null")


class Message(NamedTuple):
    id: str
    text: str
    attachments: Sequence[v1.Attachment]


@dataclass
class Post:
    """The rest of the request is the page's copy of the log, and is not read."""

    message: Message | None = None
    tools: Sequence[v1.ToolSpec] = ()
    context: str = ""
    results: list[v1.ToolResult] = field(default_factory=list)
    decisions: list[v1.ConfirmToolCallRequest] = field(default_factory=list)


def json_text(value: msgspec.Raw) -> str:
    return "" if value == NULL else bytes(value).decode()


def tool_spec(name: str, description: str, schema: msgspec.Raw) -> v1.ToolSpec:
    return v1.ToolSpec(name=name, description=description, input_schema_json=json_text(schema))
