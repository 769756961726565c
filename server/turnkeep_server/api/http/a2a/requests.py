"""What a client sends, and what its message's parts become."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import msgspec

from turnkeep import v1
from turnkeep_server.api.http.data_urls import attachment_of
from turnkeep_server.api.http.jsonrpc import Fault
from turnkeep_server.base.errors import invalid
from turnkeep_server.base.limits import RESULTS_PER_REQUEST

TASK_NOT_FOUND = -32001
TASK_NOT_CANCELABLE = -32002
NO_PUSH_NOTIFICATIONS = -32003
UNSUPPORTED_OPERATION = -32004
CONTENT_TYPE_NOT_SUPPORTED = -32005
VERSION_NOT_SUPPORTED = -32009

Count = Annotated[int, msgspec.Meta(ge=0)]
Name = Annotated[str, msgspec.Meta(min_length=1)]

_OUTPUT_MODES = {"text", "text/plain", "text/markdown", "text/*", "application/json", "*/*"}


class Part(msgspec.Struct, rename="camel"):
    text: str | None = None
    raw: bytes | None = None
    url: str | None = None
    data: msgspec.Raw = msgspec.Raw()
    filename: str = ""
    media_type: str = ""


class Message(msgspec.Struct, rename="camel"):
    message_id: Name
    role: Literal["ROLE_USER"]
    parts: Annotated[list[Part], msgspec.Meta(min_length=1, max_length=RESULTS_PER_REQUEST)]
    context_id: str = ""
    task_id: str = ""


class Configuration(msgspec.Struct, rename="camel"):
    accepted_output_modes: list[str] = []
    task_push_notification_config: dict[str, Any] | None = None
    history_length: Count | None = None
    return_immediately: bool = False

    def check(self) -> None:
        if self.task_push_notification_config:
            raise no_push_notifications()
        if self.accepted_output_modes and _OUTPUT_MODES.isdisjoint(self.accepted_output_modes):
            raise Fault(CONTENT_TYPE_NOT_SUPPORTED, "an agent answers only in text or JSON")


class Sending(msgspec.Struct):
    message: Message
    configuration: Configuration = msgspec.field(default_factory=Configuration)


class AboutTask(msgspec.Struct, rename="camel"):
    id: Name
    history_length: Count | None = None


class Settlement(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    """A data part that decides an approval, or gives a client tool's result."""

    tool_call_id: str
    allow: bool | None = None
    reason: str = ""
    result: str | None = None
    is_error: bool = False


@dataclass
class Content:
    texts: list[str] = field(default_factory=list)
    attachments: list[v1.Attachment] = field(default_factory=list)
    decisions: list[v1.ConfirmToolCallRequest] = field(default_factory=list)
    results: list[v1.ToolResult] = field(default_factory=list)


def take_content(message: Message) -> Content:
    """Leaves the message without its parts, so that they are not held while its turn runs."""
    content, parts, message.parts = Content(), message.parts, []
    for index, part in enumerate(parts):
        place = f"message.parts[{index}]"
        if part.text is not None:
            content.texts.append(part.text)
        elif part.raw is not None:
            file = v1.Attachment(media_type=part.media_type, name=part.filename, data=part.raw)
            content.attachments.append(file)
        elif part.url is not None:
            content.attachments.append(attachment_of(part.url, f"{place}.url", part.filename))
        elif not part.data:
            raise invalid(place, "needs text, raw, url or data")
        elif message.task_id and _names_a_call(part.data):
            _add_settlement(content, part.data, f"{place}.data")
        else:
            content.texts.append(bytes(part.data).decode())
    return content


def no_push_notifications() -> Fault:
    return Fault(NO_PUSH_NOTIFICATIONS, "this server posts only to its operator's webhooks")


class _AnyObject(msgspec.Struct, rename="camel"):
    tool_call_id: msgspec.Raw = msgspec.Raw()


def _names_a_call(data: msgspec.Raw) -> bool:
    try:
        return bool(msgspec.json.decode(data, type=_AnyObject).tool_call_id)
    except msgspec.ValidationError:
        return False


def _add_settlement(content: Content, data: msgspec.Raw, place: str) -> None:
    try:
        given = msgspec.json.decode(data, type=Settlement)
    except ValueError as error:
        raise invalid(place, str(error)[:300]) from None
    if (given.allow is None) == (given.result is None):
        raise invalid(place, "needs either allow or result, beside its toolCallId")
    call_id = given.tool_call_id
    if given.result is None:
        decision = v1.ConfirmToolCallRequest(
            tool_call_id=call_id, allow=given.allow, reason=given.reason
        )
        content.decisions.append(decision)
    else:
        result = v1.ToolResult(tool_call_id=call_id, content=given.result, is_error=given.is_error)
        content.results.append(result)
